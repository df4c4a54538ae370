"""A thread's history as the page shows it: the tasks behind each checkpoint, and its changes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Final

from langchain_core.runnables import RunnableConfig

from stepgraph import analysis
from stepgraph.checkpoint import CheckpointHeader, Saver, TaskInfo
from stepgraph.constants import CONF, ERROR_SOURCE, INTERRUPT, PUSH, RESUME
from stepgraph.server.errors import not_found

BRANCH_LENGTH: Final = 200

_NO_RESULT: Final = {INTERRUPT, RESUME, ERROR_SOURCE}


class Steps:
    """Reads one namespace of a thread, for one request."""

    def __init__(self, saver: Saver, thread_id: str, namespace: str) -> None:
        self._saver, self._thread_id, self._namespace = saver, thread_id, namespace
        # A checkpoint's tasks are wanted for it and for its child, which is usually beside it.
        self._tasks_from = lru_cache(maxsize=2)(lambda id: saver.get_tasks(self.config(id)))

    def config(self, checkpoint_id: str | None) -> RunnableConfig:
        """Return the config of a checkpoint, or of the whole namespace."""
        place = {"thread_id": self._thread_id, "checkpoint_ns": self._namespace}
        return {CONF: {**place, "checkpoint_id": checkpoint_id}}

    def page(self, before: str | None, limit: int) -> list[dict[str, Any]]:
        """Describe the checkpoints of all branches, newest first."""
        start = self.config(before) if before else None
        headers = self._saver.list_headers(self.config(None), before=start, limit=limit)
        return [self._describe(header) for header in headers]

    def branch(self, checkpoint_id: str | None, *, to_input: bool) -> list[dict[str, Any]]:
        """Describe a checkpoint, or the latest, after its nearest ancestors."""
        steps: list[dict[str, Any]] = []
        wanted = checkpoint_id
        while len(steps) < BRANCH_LENGTH:
            header = self._header(wanted)
            if header is None:  # A parent may have been pruned.
                break
            steps.append(self._describe(header))
            wanted = header.parent_id
            if wanted is None or (to_input and header.metadata.get("source") == "input"):
                break
        if checkpoint_id and not steps:
            raise not_found("checkpoint", checkpoint_id)
        return steps[::-1]

    def diff(self, before: str | None, after: str) -> list[analysis.Change] | None:
        """Compare two checkpoints, or one with its parent: `None` if that is not stored."""
        if before is None and (header := self._header(after)):
            before = header.parent_id
            if not (self._header(before) if before else header.metadata.get("source") == "input"):
                return None
        return analysis.diff(self._saver, self._thread_id, before, after, namespace=self._namespace)

    def blame(self, checkpoint_id: str | None) -> dict[str, Any]:
        """Give each key's authors, without the value that the page has already."""
        keys = analysis.blame(
            self._saver, self._thread_id, checkpoint_id=checkpoint_id, namespace=self._namespace
        )
        return {key: {"author": each.author, "items": each.items} for key, each in keys.items()}

    def stand_ins(self, checkpoint_id: str) -> list[str]:
        """Name the nodes that an edit here must be written as, if the engine cannot infer them.

        It infers one node, never one that a `Send` started, and so would lose or repeat work.
        """
        tasks = self._makers(header) if (header := self._header(checkpoint_id)) else []
        is_inferred = len(tasks) == 1 and not tasks[0].path.startswith(f"~{PUSH}")
        return [] if is_inferred else list(dict.fromkeys(task.node for task in tasks))

    def _header(self, checkpoint_id: str | None) -> CheckpointHeader | None:
        return next(iter(self._saver.list_headers(self.config(checkpoint_id), limit=1)), None)

    def _makers(self, header: CheckpointHeader) -> list[TaskInfo]:
        source = header.metadata.get("source")
        if not header.parent_id or source not in ("loop", "update"):
            return []
        finished = (task for task in self._tasks_from(header.parent_id) if _has_result(task))
        return [task for task in finished if task.node and (source == "loop" or _is_edit(task))]

    def _describe(self, header: CheckpointHeader) -> dict[str, Any]:
        begun = [task for task in self._tasks_from(header.id) if task.node and not _is_edit(task)]
        stopped = [] if all(map(_has_result, begun)) else begun
        return {
            "id": header.id,
            "parent_id": header.parent_id,
            "created_at": header.created_at,
            "step": header.metadata.get("step"),
            "source": header.metadata.get("source"),
            "tasks": [_task(task) for task in self._makers(header)],
            "stopped": [_task(task) for task in stopped],
        }


def _has_result(task: TaskInfo) -> bool:
    return any(channel not in _NO_RESULT for channel, _ in task.writes)


def _is_edit(task: TaskInfo) -> bool:
    """An edit is stored beside the tasks that really ran, as a task that took no time."""
    return task.duration is None and _has_result(task)


def _task(task: TaskInfo) -> dict[str, Any]:
    error = repr(task.error) if isinstance(task.error, BaseException) else task.error
    status = "paused" if error is None else "failed"
    if _has_result(task):
        status = "finished"
    elif str(error).startswith("CancelledError("):  # With its run, or because a sibling failed.
        status = "cancelled"
    shown = {"id": task.id, "node": task.node, "status": status, "duration": task.duration}
    return shown | {"error": error if status == "failed" else None}
