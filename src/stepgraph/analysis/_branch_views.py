"""Gives the tasks of a replay the state of their branch, as `run_ahead=True` does in a run."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

from stepgraph.engine.ahead.ancestry import Ancestry, Visit
from stepgraph.engine.ahead.schedule import Schedule
from stepgraph.engine.plan import Write
from stepgraph.engine.position import Position
from stepgraph.engine.task import Task


class BranchViews:
    """The steps from a split until its branches have all met. No task starts early here."""

    def __init__(self, position: Position, tasks: Sequence[Task]) -> None:
        self._ancestry = Ancestry(position.state, None)
        self._schedule = Schedule(position.settings, self._ancestry, tasks[0].checkpoint_id)
        self._visits = self._schedule.begin(tasks, position.state, None)

    def go_on(self, tasks: Sequence[Task], update: Sequence[Write]) -> bool:
        """Move to the next step, and tell whether its branches are still apart.

        Args:
            update: What a caller wrote before the step. All of its tasks see that.
        """
        step = tasks[0].step
        self._visits = self._schedule.visits_of(tasks, step)
        if all(map(self._ancestry.is_all_behind, self._visits)):
            return False
        if update:
            given = Visit(f"update {step}", "", step, (), (), True, update)
            self._ancestry.merge([given])
            for visit in self._visits:
                visit.predecessors = [*visit.predecessors, given]
        return True

    def enter(self, place: int, task: Task) -> None:
        """Let the step's task at `place` see only its branch."""
        task.position = copy(task.position)
        task.position.state = self._ancestry.view(self._visits[place])

    def leave(self, place: int, task: Task, writes: Sequence[Write]) -> None:
        """Note what the task wrote, and where it leads."""
        task.previews = None  # They are of the branch's state, so the step must not adopt them.
        self._schedule.finish(self._visits[place], writes)
