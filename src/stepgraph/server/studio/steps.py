"""A thread's history as the page shows it: the tasks behind each checkpoint, and its changes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Final

from langchain_core.runnables import RunnableConfig

from stepgraph import analysis
from stepgraph._task_status import task_status
from stepgraph.checkpoint import CheckpointHeader, Saver, TaskInfo
from stepgraph.constants import CONF, PUSH
from stepgraph.server.errors import not_found

BRANCH_LENGTH: Final = 200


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
        # A parent may have been pruned, and then has no header.
        while len(steps) < BRANCH_LENGTH and (header := self._header(wanted)):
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

    def edit_nodes(self, checkpoint_id: str) -> list[str]:
        """Name the nodes that an edit here must be written as, if the engine cannot infer them.

        The engine infers a single node, and never one that a `Send` started. After any other
        step its guess would lose or repeat work.
        """
        tasks = self._producers(header) if (header := self._header(checkpoint_id)) else []
        is_inferred = len(tasks) == 1 and not tasks[0].path.startswith(f"~{PUSH}")
        return [] if is_inferred else list(dict.fromkeys(task.node for task in tasks))

    def _header(self, checkpoint_id: str | None) -> CheckpointHeader | None:
        return next(iter(self._saver.list_headers(self.config(checkpoint_id), limit=1)), None)

    def _producers(self, header: CheckpointHeader) -> list[TaskInfo]:
        """Return the tasks whose writes made a checkpoint, and those whose handlers' did."""
        source = header.metadata.get("source")
        if not header.parent_id or source not in ("loop", "update"):
            return []
        done = (task for task in self._tasks_from(header.parent_id) if _is_done(task))
        return [task for task in done if task.node and (source == "loop" or _is_edit(task))]

    def _describe(self, header: CheckpointHeader) -> dict[str, Any]:
        begun = [task for task in self._tasks_from(header.id) if task.node and not _is_edit(task)]
        return {
            "id": header.id,
            "parent_id": header.parent_id,
            "created_at": header.created_at,
            "step": header.metadata.get("step"),
            "source": header.metadata.get("source"),
            "tasks": [task_status(task) for task in self._producers(header)],
            "stopped": [] if all(map(_is_done, begun)) else [task_status(task) for task in begun],
        }


def _is_done(task: TaskInfo) -> bool:
    return (status := task_status(task)).status == "finished" or status.was_handled


def _is_edit(task: TaskInfo) -> bool:
    """An edit is stored beside the tasks that really ran, as a finished task with no duration."""
    return task.duration is None and _is_done(task)
