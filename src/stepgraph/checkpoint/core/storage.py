"""The port between the shared saver logic and one kind of database.

A database keeps opaque bytes in three places: a *head* for each thread, *rows* sorted by
namespace, checkpoint id and slot, and *segments* by id. Rows and segments are stored under the
head's `key`. Pruning a thread, or deleting and recreating it, gives it a new key, so a run that
still refers to the old data fails its next commit rather than refer to bytes that are gone.

A thread also has an *inbox* of events. It is stored under the thread's id, apart from the head, so
that sending an event never conflicts with a run.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec

from stepgraph._db.base import Database
from stepgraph.checkpoint.journal import Awaited
from stepgraph.errors import CorruptDataError

RowKey: TypeAlias = tuple[str, str, str]  # namespace, checkpoint id, slot
Position: TypeAlias = tuple[int, str]  # `Head.created`, thread id

CHECKPOINT_SLOT = ""


class Head(NamedTuple):
    """The one part of a thread that changes.

    Attributes:
        key: The number under which the thread's rows and segments are stored.
        stamp: A random number that changes whenever the head moves. A commit is a compare-and-swap
            on it, which is how conflicts are detected without locks.
        metadata: A JSON object.
        created: In nanoseconds since 1970, as is `updated`, which rises with every commit.
        awaited: An `Awaited` as JSON, if the thread has stopped at a wait.
    """

    key: int
    stamp: int
    checkpoint_id: str | None
    status: str
    metadata: str
    created: int
    updated: int
    awaited: str | None = None

    def described(self, thread_id: str) -> dict[str, Any]:
        """Return `metadata`, decoded."""
        try:
            return {**json.loads(self.metadata)}
        except (TypeError, ValueError):
            raise CorruptDataError(
                f"Thread {thread_id!r} is damaged: its metadata cannot be read."
            ) from None


def awaited_in(text: str | None) -> Awaited | None:
    """Decode a head's `awaited`."""
    return msgspec.json.decode(text, type=Awaited) if text else None


class StoredEvent(NamedTuple):
    """An event, with its payload encoded and under a checksum."""

    id: str
    name: str
    body: bytes


class Added(IntEnum):
    """What became of an event that was sent."""

    STORED = 0
    REPEAT = 1  # The thread has had an event with this id.
    FULL = 2


class Batch:
    """What one commit stores. A row replaces any stored one; a segment never changes.

    Attributes:
        delivered: The events that leave the inbox: the taking run's id, or `""`, by event id.
    """

    __slots__ = ("delivered", "rows", "run_ids", "segments")

    def __init__(self) -> None:
        self.rows: dict[RowKey, bytes] = {}
        self.segments: dict[int, bytes] = {}
        self.run_ids: list[str] = []
        self.delivered: Mapping[str, str] = {}

    def concerns_waits(self, old: Head | None, new: Head) -> bool:
        """Tell whether committing this must update the inbox or the index of due threads."""
        return bool(new.awaited or self.delivered or (old and old.awaited))


class Fence(NamedTuple):
    """A further condition for a commit, which a SQL database tests in the same transaction.

    Attributes:
        condition: A SQL expression, with a `?` for each of `parameters`.
        refusal: The message of the `ThreadConflictError` that is raised if it is false.
    """

    condition: str
    parameters: Sequence[Any]
    refusal: str


class ThreadCatalog:
    """Records about threads that someone else keeps in the database. This base class has none."""

    def metadata(self, thread_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return the metadata that is recorded for any of these threads."""
        return {}

    def has_unfinished_run(self, thread_id: str) -> bool:
        """Tell whether a run is waiting or running on a thread."""
        return False

    def wakes(self, thread_id: str) -> bool:
        """Tell whether a server will continue a thread when its wait ends."""
        return False

    def deletions(self) -> list[str]:
        """Return the statements that delete a thread's records. Each takes the thread's id."""
        return []


class Importer(Protocol):
    """Brings in threads that are stored in LangGraph's tables."""

    def import_one(self, thread_id: str) -> bool:
        """Import a thread that is not stored, if there is one to import."""

    def import_all(self) -> None:
        """Import every thread that is not stored."""


class Storage(ABC):
    """Blocking, thread-safe access to stored threads. Text sorts by code point.

    Attributes:
        database: `None` if calls never wait, so that async callers may make them directly.
        importer: Set by `setup` if the database has LangGraph's tables too.
    """

    database: Database | None = None
    catalog = ThreadCatalog()
    importer: Importer | None = None

    def find(self, thread_id: str) -> Head | None:
        """Return a thread's head, first importing the thread if only LangGraph's tables have it."""
        head = self.head(thread_id)
        if head is None and self.importer is not None:
            self.importer.import_one(thread_id)
            return self.head(thread_id)
        return head

    def was_deleted(self, thread_id: str) -> bool:
        """Tell whether a thread was ever deleted while the database had LangGraph's tables."""
        return False

    def import_all(self) -> None:  # noqa: B027
        """Import the threads that a search of all threads would otherwise miss."""

    def setup(self) -> None:  # noqa: B027
        """Create or upgrade the tables. Any other method does so on first use."""

    def vacuum(self) -> None:  # noqa: B027
        """Give back the space of deleted data."""

    @abstractmethod
    def head(self, thread_id: str) -> Head | None:
        """Return a thread's head, if it is stored."""

    @abstractmethod
    def commit(
        self, thread_id: str, old: Head | None, new: Head, batch: Batch, fence: Fence | None = None
    ) -> bool:
        """Store `new` and `batch` atomically if the head still has `old`'s stamp, or is absent.

        If `new` has another key, the head must have `old`'s `updated` too, and all that is under
        the old key is deleted. Repeating a commit that took effect must do no harm.

        Only a server passes a `fence`, so only SQL databases are ever given one.
        """

    @abstractmethod
    def delete(self, thread_id: str) -> None:
        """Delete a thread atomically."""

    @abstractmethod
    def row(self, key: int, row: RowKey) -> bytes | None:
        """Return one row."""

    @abstractmethod
    def checkpoints(
        self, key: int, namespace: str, newest: str | None, limit: int
    ) -> list[tuple[str, bytes]]:
        """Return the ids and rows of checkpoints, going back from `newest` or from the end."""

    @abstractmethod
    def tasks(
        self, key: int, namespace: str, oldest: str, newest: str
    ) -> list[tuple[str, str, bytes]]:
        """Return the checkpoint id, slot and row of every task in a closed range of checkpoints."""

    @abstractmethod
    def segments(self, key: int, ids: Collection[int]) -> dict[int, bytes]:
        """Return those of the segments that exist."""

    @abstractmethod
    def namespaces(self, key: int) -> list[tuple[str, str]]:
        """Return each namespace that has checkpoints, with its latest checkpoint's id."""

    @abstractmethod
    def threads(
        self, status: str | None, after: Position | None, newest_first: bool, limit: int
    ) -> list[tuple[str, Head]]:
        """Return the threads that follow `after`, in order of position. Fewer means no more."""

    @abstractmethod
    def threads_of_run(self, run_id: str) -> list[str]:
        """Return the threads that were committed with this run id."""

    @abstractmethod
    def add_event(self, thread_id: str, event: StoredEvent, limit: int) -> Added:
        """Append an event to an inbox with fewer than `limit`. A thread that awaits it is due."""

    @abstractmethod
    def events(self, thread_id: str, name: str | None, limit: int) -> list[StoredEvent]:
        """Return the oldest undelivered events, of one name or of all."""

    @abstractmethod
    def due_threads(self, now: int) -> list[tuple[str, str]]:
        """Return the id and `awaited` of each thread that is due by `now`, earliest first."""
