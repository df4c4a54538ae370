"""One run's queue of writes to a thread, and the conflict rule."""

from __future__ import annotations

import json
from asyncio import wrap_future
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from random import Random
from threading import Lock
from time import time_ns
from typing import Any, Final, TypeAlias

from stepgraph._forking import after_fork
from stepgraph.checkpoint.core.format import seal_segment
from stepgraph.checkpoint.core.storage import CHECKPOINT_SLOT, Batch, Head, Storage
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.errors import ThreadConflictError

Transaction: TypeAlias = Callable[[Callable[[Any], None]], None]

_NOT_OF_THE_THREAD: Final = frozenset({"source", "step", "parents"})

# Our own generator, so that `random.seed` in a user's program cannot make stamps repeat.
_random = Random()
after_fork(_random.seed)


def random_id() -> int:
    """Return a number that fits any database's integers, with room to count up from it."""
    return _random.getrandbits(62)


class Queue(Batch):
    """What the next flush stores, and what it does to the head."""

    __slots__ = ("checkpoint_id", "metadata", "moves", "namespaces", "status")

    def __init__(self) -> None:
        self.rows = {}
        self.segments = {}
        self.run_ids = []
        self.namespaces: set[str] = set()
        self.moves = False
        self.checkpoint_id: str | None = None
        self.status: ThreadStatus | None = None
        self.metadata: Mapping[str, Any] | None = None


class Writer:
    """Shared by the journals of a run.

    Attributes:
        lock: Held while adding to `queue`.
        head: The head that this run noted or last wrote.
        branching: Whether the next flush takes the head from whoever has it.
        guarded: If not, as for a plain `put`, no flush tests the head or moves it to a lower id.
    """

    def __init__(self, storage: Storage, thread_id: str, guarded: bool = True) -> None:
        self.guarded = guarded
        self.storage = storage
        self.thread_id = thread_id
        self.lock = Lock()
        self.queue = Queue()
        self.head: Head | None = None
        self.noted = False
        self.branching = False
        self._flushing = Lock()
        self._scheduled = False
        self._failure: BaseException | None = None
        self._segment_id = 0

    def note_head(self) -> Head | None:
        """Read the head, unless this run has one already."""
        if not self.noted:
            self.head = self.storage.find(self.thread_id)
            self.noted = True
        return self.head

    def add_segment(self, payload: bytes) -> int:
        """Queue a segment and return its id. The caller holds the lock."""
        self._segment_id = segment_id = (self._segment_id or random_id()) + 1
        self.queue.segments[segment_id] = seal_segment(segment_id, payload)
        return segment_id

    def is_behind(self, namespace: str) -> bool:
        """Tell whether storage may lack something that was added to a namespace."""
        return namespace in self.queue.namespaces or self._flushing.locked()

    def flush(self) -> None:
        """Store the queue."""
        with self._flushing:
            if self._failure is not None:
                raise self._failure
            try:
                if queue := self._take_queue():
                    self._commit(queue)
            except BaseException as error:
                self._failure = error
                raise

    async def aflush(self) -> None:
        """Store the queue from a worker thread."""
        database, convoy, queue = self.storage.database, self.storage.convoy, self.queue
        if database is None or not (
            queue.rows or queue.moves or queue.status or self._flushing.locked()
        ):
            self.flush()
        elif convoy is None:
            await database.offload(self.flush)
        else:
            await wrap_future(convoy.join(self))
            if self._failure is not None:
                raise self._failure

    def flush_later(self) -> None:
        """Have a worker thread store the queue, and whatever joins it before that starts."""
        if self.storage.database is None:
            self._flush_quietly()
        elif self.storage.convoy is not None:
            self.storage.convoy.join(self)
        elif not self._scheduled:
            self._scheduled = True
            self.storage.database.workers.submit(self._flush_quietly)

    def _flush_quietly(self) -> None:
        self._scheduled = False
        with suppress(Exception):  # Kept in `_failure` for the next flush to raise.
            self.flush()

    @staticmethod
    def flush_together(transaction: Transaction, writers: Collection[Writer]) -> None:
        """Store the queues of many writers in one transaction. Each keeps its own failure."""
        with ExitStack() as flushing:
            for writer in writers:
                flushing.enter_context(writer._flushing)
            queues = {
                w: queue for w in writers if w._failure is None and (queue := w._take_queue())
            }
            if len(queues) > 1 and Writer._commit_all(transaction, queues):
                return
            for writer, queue in queues.items():
                try:
                    writer._commit(queue)
                except BaseException as error:
                    writer._failure = error

    @staticmethod
    def _commit_all(transaction: Transaction, queues: dict[Writer, Queue]) -> bool:
        """Commit each queue or record its conflict. After any other error, change nothing."""
        before = {writer: (writer.head, writer.noted, writer.branching) for writer in queues}

        def commit_each(_cursor: object) -> None:
            for writer, queue in queues.items():
                try:
                    writer._commit(queue)
                except ThreadConflictError as conflict:  # It has written nothing.
                    writer._failure = conflict

        try:
            transaction(commit_each)
        except BaseException:
            for writer, state in before.items():
                writer.head, writer.noted, writer.branching = state
                writer._failure = None
            return False
        return True

    def _take_queue(self) -> Queue | None:
        with self.lock:
            queue = self.queue
            if not (queue.rows or queue.moves or queue.status):
                return None
            self.queue = Queue()
            return queue

    def _commit(self, queue: Queue) -> None:
        old = self.head if self.noted else self.note_head()
        queue.moves |= self.branching
        while True:
            if not self.guarded and old and (queue.checkpoint_id or "") < (old.checkpoint_id or ""):
                queue.checkpoint_id = None
            new = _advanced(self.thread_id, old, queue)
            if self.storage.commit(self.thread_id, old, new, queue):
                break
            now = self.storage.head(self.thread_id)
            if now is not None and now.key == new.key and self._has_landed(now, new, queue):
                break
            if now is None or (old is not None and now.key != old.key):
                raise self._conflict("was pruned or deleted")
            if self.guarded and not self.branching:
                raise self._conflict("was changed by another run or edit")
            old = now
        self.head = new
        self.branching = False

    def _has_landed(self, now: Head, new: Head, queue: Queue) -> bool:
        """Tell whether the refused commit was the repeat of one whose reply was lost."""
        if now.stamp == new.stamp:
            return True
        last = next((row for row in reversed(queue.rows) if row[2] == CHECKPOINT_SLOT), None)
        return last is not None and self.storage.row(new.key, last) == queue.rows[last]

    def _conflict(self, what: str) -> ThreadConflictError:
        return ThreadConflictError(
            f"Thread {self.thread_id!r} {what} after this call read it, so this call's latest "
            "step was not saved. Read the thread's state, and call again if it is still needed.",
            self.thread_id,
        )


def merged_metadata(thread: dict[str, Any], run: Mapping[str, Any]) -> str:
    """Return a head's `metadata`, with the strings and numbers of a run's added."""
    scalars = {
        name: value
        for name, value in run.items()
        if name not in _NOT_OF_THE_THREAD and isinstance(value, str | int | float)
    }
    return json.dumps(thread | scalars, separators=(",", ":"))


def _advanced(thread_id: str, old: Head | None, queue: Queue) -> Head:
    now = time_ns()
    key, stamp, checkpoint_id, status, metadata, created, updated = old or Head(
        random_id(), random_id(), None, "finished", "{}", now, 0
    )
    if queue.metadata:
        metadata = merged_metadata(old.described(thread_id) if old else {}, queue.metadata)
    return Head(
        key,
        _random.getrandbits(62) if queue.moves else stamp,
        queue.checkpoint_id or checkpoint_id,
        queue.status or status,
        metadata,
        created,
        now if now > updated else updated + 1,
    )
