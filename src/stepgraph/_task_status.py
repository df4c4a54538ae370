"""How a stored task ended. The command line and the studio both show this."""

from typing import Literal, NamedTuple

from stepgraph.checkpoint import TaskInfo
from stepgraph.constants import ERROR_SOURCE, INTERRUPT, RESUME

Status = Literal["finished", "paused", "failed", "cancelled"]


class TaskStatus(NamedTuple):
    """One run of a node, as its stored writes tell it.

    Attributes:
        duration: In seconds. It is unknown for an edit, and in an imported thread.
        error: What it last failed with. A finished task has one if an earlier run of it failed.
        was_handled: Whether it failed and its error handler ran in its place.
    """

    node: str
    status: Status
    duration: float | None
    error: str | None
    id: str
    was_handled: bool


def task_status(task: TaskInfo) -> TaskStatus:
    """Tell how a task ended."""
    written = {channel for channel, _ in task.writes}
    error = repr(task.error) if isinstance(task.error, BaseException) else task.error
    status: Status = "paused" if error is None else "failed"
    # Errors are stored as their repr. A task is cancelled with its run, or when a sibling fails.
    if str(error).startswith("CancelledError("):
        status, error = "cancelled", None
    status = "finished" if written - {INTERRUPT, RESUME, ERROR_SOURCE} else status
    return TaskStatus(task.node, status, task.duration, error, task.id, ERROR_SOURCE in written)
