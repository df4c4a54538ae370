"""A thread's history as the page shows it: the tasks behind each checkpoint, and its changes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, Final

from langchain_core.runnables import RunnableConfig

from stepgraph import analysis
from stepgraph._task_status import task_status
from stepgraph.checkpoint import CheckpointHeader, Saver, TaskInfo
from stepgraph.constants import CLAIM_TASK_ID, CONF
from stepgraph.engine.answers import Answers
from stepgraph.engine.outcomes import read_outcomes
from stepgraph.server.errors import not_found
from stepgraph.server.studio.forms.showing import shown
from stepgraph.types import Wait

BRANCH_LENGTH: Final = 200

# The key of a checkpoint's metadata under which the studio notes the node that an edit was written
# as. It is empty for an edit that goes on as the checkpoint before it would.
EDITED_AS: Final = "edited_as"
# The key under which it notes the arrows that an edit took, as JSON, if it stood for several nodes.
# An edit of a past checkpoint stores no writes that would tell.
EDIT_ARROWS: Final = "edit_arrows"


class History:
    """Reads one namespace of a thread, for one request. Its methods block."""

    def __init__(self, saver: Saver, thread_id: str, namespace: str = "") -> None:
        self.saver, self.thread_id, self.namespace = saver, thread_id, namespace
        # A checkpoint's tasks are wanted for it and for its child, which is usually beside it.
        self.tasks_from = lru_cache(maxsize=2)(lambda id: saver.get_tasks(self.config(id)))

    def config(self, checkpoint_id: str | None) -> RunnableConfig:
        """Return the config of a checkpoint, or of the whole namespace."""
        place = {"thread_id": self.thread_id, "checkpoint_ns": self.namespace}
        return {CONF: place | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}

    @property
    def prefix(self) -> str:
        """What comes before a node's name in its path."""
        return "".join(f"{part.partition(':')[0]}:" for part in self.namespace.split("|") if part)

    def inside(self, node: str, task_id: str) -> History:
        """Return the history of the subgraph that a task called. It is empty if there was none."""
        outer = self.namespace and f"{self.namespace}|"
        call = History(self.saver, self.thread_id, f"{outer}{node}:{task_id}")
        # A subgraph that keeps its state between calls has one namespace for all of them.
        names = [part.partition(":")[0] for part in call.namespace.split("|")]
        return call if call.header(None) else History(self.saver, self.thread_id, "|".join(names))

    def header(self, checkpoint_id: str | None) -> CheckpointHeader | None:
        """Describe a checkpoint, or the latest, if it is stored."""
        return next(iter(self.saver.list_headers(self.config(checkpoint_id), limit=1)), None)

    def channels(self, checkpoint_id: str) -> dict[str, Any]:
        """Return a checkpoint's stored values, without those of tasks that finished after it."""
        if (saved := self.saver.get_tuple(self.config(checkpoint_id))) is None:
            raise not_found("checkpoint", checkpoint_id)
        return saved.checkpoint["channel_values"]

    def lineage(self, checkpoint_id: str | None) -> Iterator[CheckpointHeader]:
        """Yield a checkpoint, or the latest, and then its ancestors until one was pruned."""
        header = self.header(checkpoint_id)
        if header is None and checkpoint_id:
            raise not_found("checkpoint", checkpoint_id)
        while header is not None:
            yield header
            header = self.header(header.parent_id) if header.parent_id else None

    def turn(self, checkpoint_id: str | None) -> list[CheckpointHeader]:
        """Return a checkpoint after its ancestors since the last input, or the nearest of them."""
        headers = []
        for header in islice(self.lineage(checkpoint_id), BRANCH_LENGTH):
            headers.append(header)
            if header.metadata.get("source") == "input":
                break
        return headers[::-1]

    def page(self, before: str | None, limit: int) -> list[dict[str, Any]]:
        """Describe the checkpoints of all branches, newest first."""
        start = self.config(before) if before else None
        headers = self.saver.list_headers(self.config(None), before=start, limit=limit)
        return [self._describe(header) for header in headers]

    def branch(self, checkpoint_id: str | None, *, to_input: bool) -> list[dict[str, Any]]:
        """Describe a checkpoint, or the latest, after its nearest ancestors."""
        nearest = islice(self.lineage(checkpoint_id), BRANCH_LENGTH)
        headers = self.turn(checkpoint_id) if to_input else [*nearest][::-1]
        return [self._describe(header) for header in headers]

    def diff(self, before: str | None, after: str) -> list[analysis.Change] | None:
        """Compare two checkpoints, or one with its parent: `None` if that is not stored."""
        if before is None and (header := self.header(after)):
            before = header.parent_id
            if not (self.header(before) if before else header.metadata.get("source") == "input"):
                return None
        changes = analysis.diff(self.saver, self.thread_id, before, after, namespace=self.namespace)
        return [replace(it, before=shown(it.before), after=shown(it.after)) for it in changes]

    def blame(self, checkpoint_id: str | None) -> dict[str, Any]:
        """Give each key's authors, without the value that the page has already."""
        keys = analysis.blame(
            self.saver, self.thread_id, checkpoint_id=checkpoint_id, namespace=self.namespace
        )
        return {key: {"author": each.author, "items": each.items} for key, each in keys.items()}

    def producers(self, header: CheckpointHeader) -> list[TaskInfo]:
        """Return the tasks whose writes made a checkpoint, and those whose handlers' writes did."""
        source = header.metadata.get("source")
        if not header.parent_id or source not in ("loop", "update") or EDITED_AS in header.metadata:
            return []
        done = [task for task in self.tasks_from(header.parent_id) if task.node and is_done(task)]
        ran = [task for task in done if not _is_edit(task)]
        # An imported task has no duration either, so it looks like an edit.
        return (ran or done) if source == "loop" else [task for task in done if _is_edit(task)]

    def begun(self, header: CheckpointHeader) -> list[TaskInfo]:
        """Return the tasks that began from a checkpoint, however they ended."""
        return [task for task in self.tasks_from(header.id) if task.node and not _is_edit(task)]

    def stops(self, checkpoint_id: str | None) -> Iterator[tuple[str, TaskInfo]]:
        """Yield each unfinished task with its path, and after it those in the subgraph it called.

        A path is the names of the nodes from the root down, joined by colons.
        """
        header = self.header(checkpoint_id)
        for task in self.begun(header) if header else ():
            if not is_done(task):
                yield task.node, task
                for path, inner in self.inside(task.node, task.id).stops(None):
                    yield f"{task.node}:{path}", inner

    def ended_waits(self, checkpoint_id: str) -> list[Wait]:
        """Return the waits that ended while the thread stood at a checkpoint."""
        claims = (task for task in self.tasks_from(checkpoint_id) if task.id == CLAIM_TASK_ID)
        writes = [(task.id, *write) for task in claims for write in task.writes]
        return [wait for _, wait in Answers(read_outcomes(writes)).ended.values()]

    def _describe(self, header: CheckpointHeader) -> dict[str, Any]:
        begun, waits = self.begun(header), self.ended_waits(header.id)
        tasks = self.producers(header)
        return {
            "id": header.id,
            "parent_id": header.parent_id,
            "created_at": header.created_at,
            "step": header.metadata.get("step"),
            "source": header.metadata.get("source"),
            "edited_as": header.metadata.get(EDITED_AS),
            "tasks": [task_status(task) for task in tasks],
            "stopped": [] if all(map(is_done, begun)) else [task_status(task) for task in begun],
            "waits": [shown_wait(each) for each in waits],
        }


def shown_wait(wait: Wait) -> dict[str, Any]:
    """Return what a wait is for and how it ended, as the page gets it."""
    fields = ("kind", "due", "event", "outcome", "ended_at")
    return {name: shown(getattr(wait, name)) for name in fields}


def is_done(task: TaskInfo) -> bool:
    """Tell whether a task's step can end without running it again."""
    return (status := task_status(task)).status == "finished" or status.was_handled


def _is_edit(task: TaskInfo) -> bool:
    """An edit is stored beside the tasks that really ran, as a finished task with no duration."""
    return task.duration is None and task_status(task).status == "finished"
