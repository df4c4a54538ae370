"""Undoes one run of a thread.

A run adds checkpoints, which carry its id. One that continues a thread also writes answers, edits
and results over the tasks of the checkpoints it starts from, so those are saved before it begins.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Iterable
from functools import partial
from typing import Any, Final, TypedDict

from stepgraph._db.dialect import Query
from stepgraph.checkpoint.core import maintenance
from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.reader import CheckpointReader, Slot, retry_if_pruned, slots_of
from stepgraph.checkpoint.core.storage import Head, Storage
from stepgraph.errors import CorruptDataError

_TASKS: Final = "SELECT r.namespace, r.checkpoint_id, r.slot, r.body FROM"
_AT_ONE_PLACE: Final = f"""{_TASKS} @rows r
    WHERE key = ? AND namespace = ? AND checkpoint_id = ? AND slot <> ''"""
_AT_SUBGRAPH_ENDS: Final = f"""{_TASKS} (
    SELECT namespace, max(checkpoint_id) AS id FROM @rows
    WHERE key = ? AND namespace > '' AND slot = '' GROUP BY namespace
    ) AS ends CROSS JOIN @rows r
    WHERE r.key = ? AND r.namespace = ends.namespace AND r.checkpoint_id = ends.id
        AND r.slot <> ''"""


class Savepoint(TypedDict):
    """A thread before a run, as JSON.

    Attributes:
        head: The fields of its `Head`.
        places: The namespace and id of each checkpoint that the run may continue from, besides
            each subgraph's latest. Empty for a run that has input, and so continues from none.
        tasks: The key and the body, in base64, of every task row at all of those.
    """

    head: list[Any]
    places: list[list[str]]
    tasks: list[list[str]]


def savepoint(query: Query, head: Head, places: Iterable[tuple[str, str]]) -> Savepoint:
    """Note what a run may overwrite. `query` is of a transaction on the saver's SQL database."""
    starts = [list(place) for place in sorted(set(places))]
    rows = [row for place in starts for row in query(_AT_ONE_PLACE, head.key, *place)]
    if starts:
        rows += query(_AT_SUBGRAPH_ENDS, head.key, head.key)
    tasks = {tuple(key): b64encode(body).decode() for *key, body in rows}
    return Savepoint(head=list(head), places=starts, tasks=[[*k, v] for k, v in tasks.items()])


class _RolledBack(maintenance.ThreadCopy):
    """A thread without a run's checkpoints, and with the tasks that it had before that run."""

    def __init__(
        self, storage: Storage, codec: Codec, run_id: str, before: Savepoint | None, head: Head
    ) -> None:
        self._before = before
        super().__init__(storage, codec, partial(maintenance.not_of_runs, codec, {run_id}), head)

    def _former_head(self) -> Head | None:
        """Return the head to go back to, unless someone else has moved the thread on."""
        head = self._before and Head(*self._before["head"])
        return head if head and head.checkpoint_id == self.head_id else None

    def is_changed(self) -> bool:
        return super().is_changed() or self._former_head() is not None

    def new_head(self, head: Head) -> Head:
        new, former = super().new_head(head), self._former_head()
        return former._replace(key=new.key, stamp=new.stamp) if former else new

    def _tasks(
        self, reader: CheckpointReader, namespace: str, oldest: str, newest: str
    ) -> dict[str, list[Slot]]:
        tasks, before = super()._tasks(reader, namespace, oldest, newest), self._before
        if before and before["places"] and self._former_head():
            starts = [each for name, each in before["places"] if name == namespace]
            saved = slots_of(
                (checkpoint_id, slot, b64decode(body))
                for name, checkpoint_id, slot, body in before["tasks"]
                if name == namespace
            )
            for checkpoint_id in [*starts, newest] if namespace else starts:
                tasks[checkpoint_id] = saved[checkpoint_id]
        return tasks


def roll_back(
    storage: Storage, codec: Codec, thread_id: str, run_id: str, before: Savepoint | None
) -> None:
    """Put a thread back as it was before a run, atomically. Repeating it does no harm."""

    def read() -> tuple[Head | None, maintenance.ThreadCopy | None]:
        undone = partial(_RolledBack, storage, codec, run_id)
        try:
            return retry_if_pruned(
                storage, thread_id, storage.head(thread_id), partial(undone, before)
            )
        except CorruptDataError:
            if before is None:
                raise
            # A prune has deleted values that the saved tasks refer to, so those will run again.
            bare = Savepoint(head=before["head"], places=before["places"], tasks=[])
            return retry_if_pruned(
                storage, thread_id, storage.head(thread_id), partial(undone, bare)
            )

    maintenance.rewrite(storage, thread_id, read)
