"""The port between the engine and storage.

A run holds one `Journal` for its namespace, and its subgraphs hold children of it. The engine
*adds* records, which captures their values at once and touches no database, and then *flushes*,
which writes all that the journals of the thread have gathered, in order, in one transaction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from stepgraph.checkpoint.base.records import ChannelVersions, CheckpointMetadata, CheckpointTuple

ThreadStatus: TypeAlias = Literal["running", "paused", "failed", "finished"]


class Commit(Struct):
    """A new checkpoint, with its difference from the one the journal last loaded or was given.

    The three maps are the engine's live ones and are whole. Read only what `changed` and `ran`
    name, and keep no reference to them. The checkpoint's time is the one in its id.

    Attributes:
        parent_id: Usually the checkpoint that the difference is from, but a copy is its sibling.
        changed: Channels whose value or version differs. One absent from `values` is now empty.
        ran: Keys of `seen` whose row differs.
        updated: The checkpoint's `updated_channels`, sorted.
    """

    id: str
    parent_id: str | None
    metadata: CheckpointMetadata
    values: dict[str, Any]
    versions: ChannelVersions
    seen: dict[str, ChannelVersions]
    changed: Collection[str]
    ran: Collection[str]
    updated: list[str] | None


class TaskRecord(Struct):
    """What came of one task that ran from a checkpoint.

    A write whose channel is in `WRITES_IDX_MAP` replaces the task's earlier write of that kind.
    The other writes, if there are any, replace all its earlier other writes.

    Attributes:
        path: Sorts the tasks of a step in the order their writes apply.
        duration: In seconds; `None` for writes that no node made, such as a manual edit.
        gotos: How many of the writes that start a node came from the node itself. Those of its
            edges and routers follow them.
    """

    id: str
    node: str
    path: str
    writes: Sequence[tuple[str, Any]]
    duration: float | None = None
    gotos: int = 0


class Awaited(Struct, frozen=True):
    """What would let a stopped thread continue, so that storage can tell when it is due.

    Attributes:
        graph: The name of the graph that ran it.
        due: Its earliest deadline, in microseconds since 1970.
        events: The names of the events that it waits for.
        outline: The nodes and keys of that graph, if it has no name of its own.
    """

    graph: str
    due: int | None
    events: tuple[str, ...]
    outline: tuple[str, ...] = ()


class Event(NamedTuple):
    """An event in a thread's inbox. `sent_at` is in microseconds since 1970."""

    id: str
    sent_at: int
    payload: Any


class Journal(ABC):
    """One run's access to one namespace of a thread. Any thread may add tasks and flush.

    A thread has a *head*: its latest root checkpoint, if any, and a count of claims. The root
    journal notes the head when it first loads. Every flush, a child's too, first tests that the
    head is still the one noted, and otherwise writes nothing and raises `ThreadConflictError`.
    A root checkpoint or a claim moves the head.

    Attributes:
        captures: Whether added values are safe from later changes before they are flushed.
            If not, the engine flushes before any user code runs.
        guarded: Whether flushes test the head.
        head_id: The root checkpoint at the head when the root journal first loaded.
        status: The thread's status at that time, if the saver keeps one.
    """

    captures: bool
    guarded: bool
    head_id: str | None
    status: ThreadStatus | None = None

    @property
    def is_idle(self) -> bool:
        """Whether a flush is sure to have nothing to write or to wait for."""
        return False

    @abstractmethod
    def child(self, namespace: str) -> Journal:
        """Return a journal for another namespace that shares this one's head and its queue."""

    @abstractmethod
    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        """Read a checkpoint, by default the namespace's latest, and take differences from it.

        The caller owns the result and may change it. If a root journal loads a checkpoint other
        than the head, the run is a branch: its first flush takes the head without the test.
        """

    @abstractmethod
    async def aload(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        """`load` without blocking the event loop."""

    @abstractmethod
    def add_checkpoint(self, commit: Commit) -> None:
        """Queue a checkpoint, or raise `UnsavableValueError` naming the key and queue nothing."""

    @abstractmethod
    def add_task(self, checkpoint_id: str, task: TaskRecord) -> None:
        """Queue a task, or raise `UnsavableValueError` naming node and key and queue nothing."""

    @abstractmethod
    def claim(self, delivered: Mapping[str, str] | None = None) -> None:
        """Make the next flush move the head, so that every other run that has loaded loses.

        Args:
            delivered: Events that leave the inbox in that flush: the taking run's id by event id.
        """

    @abstractmethod
    def set_status(self, status: ThreadStatus, awaited: Awaited | None = None) -> None:
        """Store the thread's status, and what it now awaits, with the next flush."""

    @abstractmethod
    def events(self, name: str, limit: int) -> list[Event]:
        """Read the oldest events of one name that no flushed claim has delivered."""

    @abstractmethod
    async def aevents(self, name: str, limit: int) -> list[Event]:
        """`events` without blocking the event loop."""

    @abstractmethod
    def flush(self) -> None:
        """Write what is queued, if anything. On return, all that was added before is stored.

        After a failure, every later flush of these journals raises too.
        """

    @abstractmethod
    async def aflush(self) -> None:
        """`flush` without blocking the event loop. The engine never cancels it."""

    @abstractmethod
    def flush_later(self) -> None:
        """Start a flush and do not wait. The next flush of either kind reports its failure."""
