"""Storing the work of early tasks, whose own checkpoint does not exist yet.

Whatever would be recorded about an early task, or about a call below it, is wrapped and stored on
the current checkpoint. Each new checkpoint takes those records along in a hidden channel, so the
newest one alone is enough to go on from. When the task's step begins, they are stored once more,
unwrapped, where they belong.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from threading import RLock
from typing import Any

import msgspec

from stepgraph.checkpoint.journal import TaskRecord
from stepgraph.constants import EARLY_RECORD_PREFIX, EARLY_WORK, RESUME
from stepgraph.engine.copies import copied
from stepgraph.engine.outcomes import Outcome, read_outcomes
from stepgraph.engine.position import Position
from stepgraph.engine.recorder import Recorder, path_text
from stepgraph.engine.task import Task, task_id
from stepgraph.errors import GraphInterrupt


def wrapped_records(outcomes: Mapping[str, Outcome]) -> list[Any]:
    """Return what early tasks left on a checkpoint."""
    return [each.resume for id, each in outcomes.items() if id.startswith(EARLY_RECORD_PREFIX)]


class EarlyRecords:
    """Takes the records of a region's tasks from the `Recorder`, and decides where they go.

    Attributes:
        lock: Held while the checkpoint changes, since calls below a task end in other threads.
    """

    def __init__(self, position: Position, recorder: Recorder | None, anchor: str) -> None:
        self.lock = RLock()
        self._position, self._recorder, self._anchor = position, recorder, anchor
        self._paths: dict[str, str] = {}  # of the current step's tasks, by id
        self._kept: dict[str, list[Any]] = {}  # the rows of each unmerged task that started early
        carried = (position.state.hidden(EARLY_WORK) or {}).get("records", {})
        found = [(id, place, row) for id in carried for place, row in enumerate(carried[id])]
        found += [tuple(each) for each in wrapped_records(position.outcomes)]
        for id, _, row in sorted(found, key=lambda each: each[:2]):
            self._kept.setdefault(id, []).append(row)

    def add(self, task: Task, record: TaskRecord) -> None:
        """Store a record about `task`."""
        *_, top = task.lineage()
        if task.must_wait and isinstance(task.error, GraphInterrupt):
            return  # it will run again, and nobody is to answer this pause
        with self.lock:
            if top.id not in self._paths:
                self.keep(top.id, record)
                return
            self._store(record)
            if top.is_early:  # it may yet be postponed, and its next worker must find this
                self._kept.setdefault(top.id, []).append(_as_row(record))

    def keep(self, owner: str, record: TaskRecord) -> None:
        """Store something for the task `owner`, which is found again until its step is merged."""
        with self.lock:
            row, place = _as_row(record), len(self._kept.get(owner, ()))
            name = task_id(self._anchor, f"{owner} {place}")[len(EARLY_RECORD_PREFIX) :]
            self._store(
                TaskRecord(EARLY_RECORD_PREFIX + name, "", "", [(RESUME, [owner, place, row])])
            )
            self._kept.setdefault(owner, []).append(row)

    def _store(self, record: TaskRecord) -> None:
        if self._recorder is not None:
            record.path = self._paths.get(record.id, record.path)
            self._recorder.add_record(str(self._position.checkpoint_id), record)

    def kept(self, owner: str) -> list[TaskRecord]:
        """Return the records of a task from before its step."""
        return [_from_row(row) for row in self._kept.get(owner, ())]

    def outcomes(self, owner: str) -> dict[str, Outcome]:
        """Return what a task and the calls below it did before its step."""
        return read_outcomes(
            (each.id, *write) for each in self.kept(owner) for write in each.writes
        )

    def begin_step(self, tasks: Iterable[Task]) -> None:
        """Move the early work of `tasks` to the current checkpoint, as their later work will be."""
        with self.lock:
            self._paths = {task.id: path_text(task.path) for task in tasks}
            for id in self._paths:
                # An earlier run may have moved them already, and gone further.
                for record in self.kept(id):
                    if record.id not in self._position.outcomes:
                        self._store(record)

    def end_step(self, *others: str) -> dict[str, Any]:
        """Forget the step's tasks and `others`, and return the record for the next checkpoint."""
        for id in (*self._paths, *others):
            self._kept.pop(id, None)
        self._paths = {}
        return {"anchor": self._anchor, "records": {k: list(v) for k, v in self._kept.items()}}


def _as_row(record: TaskRecord) -> list[Any]:
    writes = [[key, copied(value)] for key, value in record.writes]
    return list(msgspec.structs.astuple(msgspec.structs.replace(record, writes=writes)))


def _from_row(row: list[Any]) -> TaskRecord:
    record = TaskRecord(*row)
    record.writes = [(key, copied(value)) for key, value in record.writes]
    return record
