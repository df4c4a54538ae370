"""Static breakpoints: `interrupt_before` and `interrupt_after`.

A breakpoint is tested between two steps, when the checkpoint is already saved, and leaves no record
of its own. A call that continues the thread passes the breakpoint that it starts at.

A server that recovers a crashed run sets `CONFIG_KEY_RECOVERING`. That run may have reached a
breakpoint and died before it could say so. Nobody has approved the next step then, so at a
checkpoint that the run made itself, the breakpoints are tested again.

A deadline or an event approves nothing either. So a call that wakes a thread tests the breakpoints
of every graph whose step had not begun, such as a subgraph beside the node that waits.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.constants import CONF, CONFIG_KEY_RECOVERING, CONFIG_KEY_WAKE
from stepgraph.engine.position import Position
from stepgraph.engine.recovery import restore_step_limit
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task, due_tasks
from stepgraph.errors import GraphInterrupt


class Breakpoint(GraphInterrupt):
    """A pause with no question. `status` names the option that caused it."""

    def __init__(self, status: str) -> None:
        super().__init__()
        self.status = status


def hits(breakpoints: Collection[str], tasks: Iterable[Task]) -> bool:
    """Tell whether one of `tasks` has a breakpoint. `"*"` stands for every visible node."""
    if breakpoints == "*":
        return not all(task.node.is_hidden for task in tasks)
    return any(task.node.name in breakpoints for task in tasks)


async def restore_breakpoints(run: Run, saved: CheckpointTuple) -> None:
    """Make a recovered or woken run stop at the checkpoint it loaded, if it would have before."""
    settings, position, metadata = run.settings, run.position, saved.metadata
    is_own = metadata.get("run_id") == settings.config.get("metadata", {}).get("run_id")
    if settings.config[CONF].get(CONFIG_KEY_RECOVERING) and is_own:
        await restore_step_limit(run, saved)
        position.is_passing = metadata.get("source") != "loop"
    elif settings.config[CONF].get(CONFIG_KEY_WAKE):
        tasks = due_tasks(position)
        position.is_passing = not tasks or any(task.outcome for task in tasks)
    if not position.is_passing and settings.interrupt_after and saved.parent_config:
        saver, before = settings.saver, Position(settings)
        before.take(await run.driver.io(saver.get_tuple, saver.aget_tuple, saved.parent_config))
        is_previous = before.step == position.step - 1  # pruning may have left a gap
        position.is_held = is_previous and hits(settings.interrupt_after, due_tasks(before))
