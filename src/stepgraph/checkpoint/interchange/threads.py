"""A thread as either side shows it, and which of two copies of a thread is the further along."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.reader import CheckpointReader, FetchedCheckpoint, written_nodes
from stepgraph.checkpoint.core.storage import Head, Storage
from stepgraph.checkpoint.journal import TaskRecord
from stepgraph.constants import CLAIM_TASK_ID, NULL_TASK_ID, RESUME, START_RECORD_PREFIX
from stepgraph.errors import ThreadConflictError

Index: TypeAlias = dict[str, list[str]]
"""Each namespace's checkpoint ids, oldest first."""


@dataclass
class Saved:
    """A checkpoint with all that is stored about it. Its tasks are in the order they apply."""

    namespace: str
    parent_id: str | None
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    tasks: list[TaskRecord]

    @property
    def id(self) -> str:
        """The checkpoint's id."""
        return str(self.checkpoint["id"])

    @property
    def values(self) -> dict[str, Any]:
        """The channels' values."""
        values: dict[str, Any] = self.checkpoint["channel_values"]
        return values

    def progress(self) -> set[tuple[str, str, int]]:
        """Return marks for what its tasks have done, which only ever gain members."""
        return {
            (task.id, channel, position)
            for task in self.tasks
            if task.id not in (CLAIM_TASK_ID, NULL_TASK_ID)
            if not task.id.startswith(START_RECORD_PREFIX)
            for channel, value in task.writes
            for position in range(len(value) if channel == RESUME and type(value) is list else 1)
        }


class Thread(ABC):
    """One side's copy of a thread, which may be empty."""

    id: str
    index: Index

    @abstractmethod
    def read(self, namespace: str, checkpoint_ids: Sequence[str]) -> Iterator[Saved]:
        """Yield checkpoints, given oldest first. They may share values: change none."""

    def latest(self, namespace: str) -> Saved:
        """Return a namespace's last checkpoint."""
        return next(self.read(namespace, self.index[namespace][-1:]))

    def was_pruned_past(self, checkpoint_id: str) -> bool:
        """Tell whether the thread's history has been cut off at some point after a checkpoint."""
        roots = self.index.get("", [])[:1]
        return any(each.id > checkpoint_id and each.parent_id for each in self.read("", roots))

    @cached_property
    def ids(self) -> set[str]:
        """The ids of all its checkpoints. They sort by time."""
        return {each for ids in self.index.values() for each in ids}


def additions(source: Index, target: Index) -> Index:
    """Return what is new in a source that is ahead: all from the target's last root checkpoint."""
    since = target.get("", [""])[-1]
    recent = {namespace: ids[bisect_left(ids, since) :] for namespace, ids in source.items()}
    return {namespace: ids for namespace, ids in recent.items() if ids}


def is_ahead(source: Thread, target: Thread) -> bool:
    """Tell whether `source` went on from where `target` is. Raise if each went its own way."""
    if not source.index or not target.index:
        return bool(source.index)
    if max(source.ids) == max(target.ids):
        shared = additions(source.index, target.index).keys() & target.index.keys()
        return any(source.latest(ns).progress() - target.latest(ns).progress() for ns in shared)
    behind, ahead = sorted((source, target), key=lambda thread: max(thread.ids))
    last = max(behind.ids)
    if last not in ahead.ids and not ahead.was_pruned_past(last):
        raise ThreadConflictError(
            f"Thread {source.id!r} was continued both in LangGraph and here, so each has turns "
            "that the other lacks. Neither was changed; overwrite=True replaces the copy.",
            source.id,
        )
    return ahead is source


class OurThread(Thread):
    """A thread in one of our savers."""

    def __init__(self, storage: Storage, codec: Codec, thread_id: str) -> None:
        self.id = thread_id
        self.head: Head | None = storage.head(thread_id)
        self._storage = storage
        self._codec = codec
        namespaces = storage.namespaces(self.head.key) if self.head else []
        self.index = {name: self._reader(name).all_ids()[::-1] for name, _ in namespaces}

    def _reader(self, namespace: str) -> CheckpointReader:
        assert self.head is not None
        return CheckpointReader(self._storage, self.head.key, namespace)

    def read(self, namespace: str, checkpoint_ids: Sequence[str]) -> Iterator[Saved]:
        if not checkpoint_ids:
            return
        reader, codec = self._reader(namespace), self._codec
        slots = reader.tasks(checkpoint_ids[0], checkpoint_ids[-1])
        for checkpoint_id in checkpoint_ids:
            row, own = reader.keyframe(checkpoint_id), slots[checkpoint_id]
            reader.segments.gather([*row.values.values(), *written_nodes(own)])
            found = FetchedCheckpoint(self.id, namespace, checkpoint_id, row, [], reader.segments)
            _, checkpoint, metadata, *_ = found.as_tuple(codec)
            tasks: dict[str, TaskRecord] = {}
            for slot in own:
                task = TaskRecord(slot.task_id, slot.row.node, slot.path, [])
                task = tasks.setdefault(task.id, task)
                written = ((name, reader.segments.value(n, codec)) for name, n in slot.row.writes)
                task.writes = [*task.writes, *written]
            yield Saved(namespace, row.parent_id, {**checkpoint}, {**metadata}, [*tasks.values()])
