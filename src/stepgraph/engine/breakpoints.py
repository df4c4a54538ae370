"""Static breakpoints: `interrupt_before` and `interrupt_after`.

A breakpoint is tested between two steps, when the checkpoint is already saved, and leaves no record
of its own. A call that continues the thread passes the breakpoint that it starts at.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from stepgraph.engine.task import Task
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
