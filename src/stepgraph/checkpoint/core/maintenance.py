"""Copying, pruning and verifying whole threads. None of it decodes a value, so it needs no key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from functools import partial
from time import time_ns
from typing import Any, TypeAlias

from stepgraph.checkpoint.base.records import WRITES_IDX_MAP
from stepgraph.checkpoint.core.events import MAX_UNDELIVERED
from stepgraph.checkpoint.core.format import CheckpointRow, Codec, seal_row
from stepgraph.checkpoint.core.reader import (
    CheckpointReader,
    Slot,
    retry_if_pruned,
    time_of,
    written_nodes,
)
from stepgraph.checkpoint.core.shapes import Segments
from stepgraph.checkpoint.core.storage import CHECKPOINT_SLOT, Batch, Head, Storage
from stepgraph.checkpoint.core.writer import random_id
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.constants import BRANCH_PREFIX, ERROR, INTERRUPT, NS_END, START, TASK_SCOPES, TASKS
from stepgraph.errors import CorruptDataError, ThreadConflictError

Rows: TypeAlias = dict[str, dict[str, CheckpointRow]]  # By namespace and id, newest first.
Choice: TypeAlias = Callable[[Rows], Rows]

_TRIES = 5


class ThreadCopy:
    """Some or all checkpoints of a thread with their tasks and segments, verified and in memory.

    Attributes:
        dropped: How many checkpoints were not chosen.
        status: The status of a thread whose latest checkpoint is the last chosen one, `head_id`.
    """

    def __init__(self, storage: Storage, codec: Codec, choose: Choice | None, head: Head) -> None:
        self.batch = Batch()
        self.status: ThreadStatus = "finished"
        self._codec = codec
        self._nodes: list[Any] = []
        self._run_ids: set[str] = set()
        readers = {
            name: CheckpointReader(storage, head.key, name)
            for name, _ in storage.namespaces(head.key)
        }
        rows = {
            name: {each: reader.row(each) for each in reader.all_ids()}
            for name, reader in readers.items()
        }
        if head.checkpoint_id is not None and head.checkpoint_id not in rows.get("", ()):
            raise CorruptDataError(f"checkpoint {head.checkpoint_id} is missing")
        kept = choose(rows) if choose else rows
        self.dropped = sum(map(len, rows.values())) - sum(map(len, kept.values()))
        roots = kept.get("", {})
        self.head_id = (
            head.checkpoint_id if head.checkpoint_id in roots else max(roots, default=None)
        )
        if choose and not self.is_changed():
            return
        for name, chosen in kept.items():
            if chosen:
                self._take(readers[name], name, chosen)
        segments = Segments(partial(storage.segments, head.key))
        segments.gather(self._nodes)
        self.batch.segments = segments.sealed
        self.batch.run_ids = sorted(self._run_ids)

    def is_changed(self) -> bool:
        """Tell whether this differs from the stored thread."""
        return self.dropped > 0

    def new_head(self, head: Head) -> Head:
        """Return the head under which this takes the place of the stored thread."""
        new = head._replace(key=random_id(), stamp=random_id(), checkpoint_id=self.head_id)
        if self.head_id == head.checkpoint_id:
            return new
        return new._replace(status=self.status, awaited=None)

    def _tasks(
        self, reader: CheckpointReader, namespace: str, oldest: str, newest: str
    ) -> dict[str, list[Slot]]:
        return reader.tasks(oldest, newest)

    def _take(
        self, reader: CheckpointReader, namespace: str, chosen: dict[str, CheckpointRow]
    ) -> None:
        tasks = self._tasks(reader, namespace, min(chosen), max(chosen))
        for checkpoint_id, row in reversed(chosen.items()):
            if row.base_id is not None and row.base_id not in chosen:
                row = reader.keyframe(checkpoint_id)
            self.batch.rows[namespace, checkpoint_id, CHECKPOINT_SLOT] = seal_row(
                checkpoint_id, row
            )
            self._nodes += (*row.values.values(), *written_nodes(tasks[checkpoint_id]))
            for _, task_id, letter, task in tasks[checkpoint_id]:
                slot = letter + task_id
                self.batch.rows[namespace, checkpoint_id, slot] = seal_row(
                    checkpoint_id + slot, task
                )
            if (run_id := self._codec.decode(row.metadata).get("run_id")) is not None:
                self._run_ids.add(str(run_id))
        if not namespace and self.head_id is not None:
            values = reader.keyframe(self.head_id).values
            self.status = status_at(
                [name for name in values if name != TASKS or type(values[name]) is list],
                [
                    (slot.task_id, name)
                    for slot in tasks[self.head_id]
                    for name, _ in slot.row.writes
                ],
            )


def status_at(channels: Iterable[str], writes: Collection[tuple[str, str]]) -> ThreadStatus:
    """Work out a status from a checkpoint's filled channels, and each write's task and channel."""
    finished = {task_id for task_id, name in writes if name not in WRITES_IDX_MAP}
    unfinished = {name for task_id, name in writes if task_id not in finished}
    if ERROR in unfinished:
        return "failed"
    # A step that never ran may have met a breakpoint or a crash. Both count as paused.
    has_next = any(name.startswith((BRANCH_PREFIX, START, TASKS)) for name in channels)
    return "paused" if has_next or INTERRUPT in unfinished else "finished"


def extract(
    storage: Storage, codec: Codec, thread_id: str, choose: Choice | None = None
) -> tuple[Head | None, ThreadCopy | None]:
    """Read a whole thread, or raise `CorruptDataError`."""
    read = partial(ThreadCopy, storage, codec, choose)
    return retry_if_pruned(storage, thread_id, storage.find(thread_id), read)


def copy_thread(
    source: Storage, source_id: str, target: Storage, target_id: str, codec: Codec
) -> bool:
    """Copy a thread atomically, and then its inbox. Return false if the target exists already."""
    head, taken = extract(source, codec, source_id)
    events = source.events(source_id, None, MAX_UNDELIVERED)
    if head is None or taken is None:
        return True
    now = time_ns()
    new = head._replace(key=random_id(), stamp=random_id(), created=now, updated=now)
    if not _commit(target, target_id, None, new, taken.batch):
        return False
    for event in events:
        target.add_event(target_id, event, MAX_UNDELIVERED)
    return True


def keep_only(storage: Storage, codec: Codec, thread_id: str, choose: Choice) -> int:
    """Store the chosen checkpoints afresh in place of the thread, and count those dropped."""
    return rewrite(storage, thread_id, partial(extract, storage, codec, thread_id, choose))


def rewrite(
    storage: Storage, thread_id: str, read: Callable[[], tuple[Head | None, ThreadCopy | None]]
) -> int:
    """Store what `read` takes from a thread in its place, and count the checkpoints dropped."""
    for _ in range(_TRIES):
        head, taken = read()
        if head is None or taken is None or not taken.is_changed():
            return 0
        if _commit(storage, thread_id, head, taken.new_head(head), taken.batch):
            return taken.dropped
    raise ThreadConflictError(
        f"Thread {thread_id!r} is being written to, so nothing was deleted from it. "
        "Try again when its run is over.",
        thread_id,
    )


def _commit(storage: Storage, thread_id: str, old: Head | None, new: Head, batch: Batch) -> bool:
    if storage.commit(thread_id, old, new, batch):
        return True
    now = storage.head(thread_id)  # After a lost reply, only the retry may have been refused.
    return now is not None and now.key == new.key


def recent_ones(codec: Codec, count: int, since: datetime | None, rows: Rows) -> Rows:
    """Choose each namespace's latest `count` checkpoints, and all that were made after `since`."""

    def is_recent(checkpoint_id: str, row: CheckpointRow) -> bool:
        if since is None:
            return False
        made = datetime.fromisoformat(time_of(checkpoint_id, row, codec))
        return made.replace(tzinfo=made.tzinfo or UTC) > since

    kept = {
        name: {
            checkpoint_id: row
            for place, (checkpoint_id, row) in enumerate(found.items())
            if place < count or is_recent(checkpoint_id, row)
        }
        for name, found in rows.items()
    }
    roots = kept.get("", {})
    # After an edit or a fork, tasks continue subgraphs that older checkpoints called. Finding out
    # which would mean decoding a value, so all are kept.
    if any(TASK_SCOPES in row.values for row in roots.values()):
        return kept

    def is_abandoned(name: str) -> bool:
        """Tell whether a namespace is that of one call, made from a checkpoint that is gone."""
        parents = (codec.decode(row.metadata).get("parents") or {} for row in rows[name].values())
        return NS_END in name and all("" in each and each[""] not in roots for each in parents)

    return {name: found for name, found in kept.items() if not is_abandoned(name)}


def not_of_runs(codec: Codec, run_ids: Collection[str], rows: Rows) -> Rows:
    """Choose the checkpoints that other runs made."""
    return {
        name: {
            checkpoint_id: row
            for checkpoint_id, row in found.items()
            if str(codec.decode(row.metadata).get("run_id")) not in run_ids
        }
        for name, found in rows.items()
    }
