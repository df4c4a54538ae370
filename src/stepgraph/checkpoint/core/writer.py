"""One run's queue of writes to a thread, and the rule that detects conflicts.

A run reads the thread's head once. Each commit is a compare-and-swap: it succeeds only if the
head's stamp is still the one that this run read or last wrote. A commit that adds a root checkpoint
or a claim *moves* the head, which gives it a new stamp, so every other run's next commit fails.

Invariants:
- Queues are committed in the order they were filled, as only the holder of `_flushing` takes one.
- `head` only ever names a head that is durable.
- After one flush fails, all later ones raise the same error. Later rows may refer to the segments
  that were lost, so storing them would corrupt the thread.
"""

from __future__ import annotations

import json
from asyncio import wrap_future
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from random import Random
from threading import Lock
from time import time_ns
from typing import Any, Final

from stepgraph._db.group_commit import GroupCommit
from stepgraph._db.sqlite import Sqlite
from stepgraph._forking import after_fork
from stepgraph.checkpoint.core.format import seal_segment
from stepgraph.checkpoint.core.storage import CHECKPOINT_SLOT, Batch, Fence, Head, Storage
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.errors import ThreadConflictError

_CHECKPOINT_ONLY_METADATA: Final = frozenset({"source", "step", "parents"})

# Our own generator, so that `random.seed` in a user's program cannot make stamps repeat.
_random = Random()
after_fork(_random.seed)


def random_id() -> int:
    """Return a number that fits any database's integers, with room to count up from it."""
    return _random.getrandbits(62)


class Queue(Batch):
    """What the next flush stores, and what it does to the head.

    Attributes:
        namespaces: For each that has rows here, the journal that queued its last row, if that row
            is a checkpoint.
    """

    __slots__ = ("awaited", "checkpoint_id", "metadata", "moves", "namespaces", "status")

    def __init__(self) -> None:
        self.rows = {}
        self.segments = {}
        self.run_ids = []
        self.delivered = {}
        self.namespaces: dict[str, Any] = {}
        self.moves = False
        self.checkpoint_id: str | None = None
        self.status: ThreadStatus | None = None
        self.awaited: str | None = None  # Counts only along with a status.
        self.metadata: Mapping[str, Any] | None = None


class Writer:
    """Commits what the journals of one run have queued. They share one writer.

    Attributes:
        lock: Held while adding to `queue`.
        head: The head that this run read or last wrote. Valid only once `noted` is true.
        branching: Whether the run started from a past checkpoint. Its first commit then
            succeeds whatever the head is, and any other run on the thread loses.
        guarded: If not, as for a plain `put`, no flush tests the head or moves it to a lower id.
    """

    def __init__(
        self, storage: Storage, thread_id: str, guarded: bool = True, fence: Fence | None = None
    ) -> None:
        self.guarded = guarded
        self.storage = storage
        self.thread_id = thread_id
        self.lock = Lock()
        self.queue = Queue()
        self.head: Head | None = None
        self.noted = False
        self.branching = False
        self._taskless: Head | None = None
        self._flushing = Lock()
        self._fence = fence
        self._scheduled = False
        self._in_group: Future[Head | None] | None = None
        self._failure: BaseException | None = None
        self._segment_id = 0

    def note_head(self) -> Head | None:
        """Read the head, unless this run has one already."""
        if not self.noted:
            self.head = self.storage.find(self.thread_id)
            self.noted = True
        return self.head

    def taskless_head(self) -> Head | None:
        """Return `head`, if its checkpoint is certain to have no tasks as of that head.

        It is certain if the last commit ended by adding that checkpoint. After any later commit,
        another run may have stored a task in between.
        """
        return self.head if self.head is self._taskless else None

    def add_segment(self, payload: bytes) -> int:
        """Queue a segment and return its id. The caller holds the lock."""
        self._segment_id = segment_id = (self._segment_id or random_id()) + 1
        self.queue.segments[segment_id] = seal_segment(segment_id, payload)
        return segment_id

    def is_behind(self, namespace: str) -> bool:
        """Tell whether storage may lack something that was added to a namespace."""
        return namespace in self.queue.namespaces or self._flushing.locked()

    @property
    def is_idle(self) -> bool:
        """Whether nothing is queued or being stored."""
        queue = self.queue
        return not (queue.rows or queue.moves or queue.status or self._flushing.locked())

    def flush(self) -> None:
        """Store the queue."""
        with self._flushing:
            if self._failure is not None:
                raise self._failure
            try:
                if queue := self._take_queue():
                    self.head, self.noted, self.branching = self._commit(queue), True, False
            except BaseException as error:
                self._failure = error
                raise

    async def aflush(self) -> None:
        """Store the queue from a worker thread."""
        database = self.storage.database
        if database is None or self.is_idle:
            self.flush()
        elif isinstance(database, Sqlite):
            await wrap_future(self._join_group(database.group_commit))
        else:
            await database.offload(self.flush)

    def flush_later(self) -> None:
        """Have a worker thread store the queue, and whatever joins it before that starts."""
        database = self.storage.database
        if database is None:
            self._flush_quietly()
        elif isinstance(database, Sqlite):
            self._join_group(database.group_commit)
        elif not self._scheduled:
            self._scheduled = True
            database.workers.submit(self._flush_quietly)

    def _flush_quietly(self) -> None:
        self._scheduled = False
        with suppress(Exception):  # Kept in `_failure` for the next flush to raise.
            self.flush()

    def _join_group(self, group: GroupCommit) -> Future[Head | None]:
        """Return the future of a flush that has not taken the queue yet, making one if need be."""

        @cache  # If the group's transaction fails, the same queue is committed again.
        def take() -> Queue | None:
            with self.lock:
                self._in_group = None
            return self._take_queue()

        def commit() -> Head | None:
            queue = take()
            if self._failure is not None:
                raise self._failure
            return self._commit(queue) if queue else None

        def settle(done: Future[Head | None]) -> None:
            take()
            self._failure = done.exception()
            if self._failure is None and (head := done.result()):
                self.head, self.noted, self.branching = head, True, False

        with self.lock:
            future = self._in_group or group.submit(commit, lock=self._flushing, on_done=settle)
            self._in_group = future
            return future

    def _take_queue(self) -> Queue | None:
        with self.lock:
            queue = self.queue
            if not (queue.rows or queue.moves or queue.status):
                return None
            self.queue = Queue()
            return queue

    def _commit(self, queue: Queue) -> Head:
        """Store a queue and return the new head. The caller adopts that once it is durable."""
        old = self.head if self.noted else self.storage.find(self.thread_id)
        queue.moves |= self.branching
        while True:
            if not self.guarded and old and (queue.checkpoint_id or "") < (old.checkpoint_id or ""):
                queue.checkpoint_id = None
            new = _advanced(self.thread_id, old, queue)
            if self.storage.commit(self.thread_id, old, new, queue, self._fence):
                if next(reversed(queue.rows), None) == ("", new.checkpoint_id, CHECKPOINT_SLOT):
                    self._taskless = new
                return new
            now = self.storage.head(self.thread_id)
            if now is not None and now.key == new.key and self._was_stored(now, new, queue):
                return new
            if now is None or (old is not None and now.key != old.key):
                raise self._conflict("was pruned or deleted")
            if self.guarded and not self.branching:
                raise self._conflict("was changed by another run or edit")
            old = now

    def _was_stored(self, now: Head, new: Head, queue: Queue) -> bool:
        """Tell whether a refused commit was a retry of one that succeeded but lost its reply."""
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
        if name not in _CHECKPOINT_ONLY_METADATA and isinstance(value, str | int | float)
    }
    return json.dumps(thread | scalars, separators=(",", ":"))


def _advanced(thread_id: str, old: Head | None, queue: Queue) -> Head:
    """Return the head that a thread has once `queue` is committed."""
    now = time_ns()
    key, stamp, checkpoint_id, status, metadata, created, updated, awaited = old or Head(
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
        queue.awaited if queue.status else awaited,
    )
