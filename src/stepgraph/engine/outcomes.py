"""What a checkpoint's stored writes say about its tasks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepgraph.checkpoint.base.records import PendingWrite
from stepgraph.constants import ERROR, ERROR_SOURCE, INTERRUPT, RESUME
from stepgraph.engine.plan import Write
from stepgraph.types import Interrupt


@dataclass(slots=True)
class Outcome:
    """How far one task got. Only `writes` mean that it finished.

    Attributes:
        interrupts: The questions that it, or anything below it, last paused on.
        resume: The answers it had by then, in order.
        was_handled: Whether its error was passed to an error handler.
    """

    writes: list[Write] = field(default_factory=list)
    interrupts: Sequence[Interrupt] = ()
    resume: Any = ()
    error: Any = None
    was_handled: bool = False

    def asks(self, interrupt_ids: Iterable[str]) -> bool:
        """Tell whether one of the questions is this task's."""
        return not {each.id for each in self.interrupts}.isdisjoint(interrupt_ids)


def read_outcomes(pending_writes: Iterable[PendingWrite] | None) -> dict[str, Outcome]:
    """Group a checkpoint's writes by task id."""
    outcomes: dict[str, Outcome] = {}
    for task_id, channel, value in pending_writes or ():
        outcome = outcomes.get(task_id) or outcomes.setdefault(task_id, Outcome())
        if channel == INTERRUPT:
            outcome.interrupts = tuple(value) if isinstance(value, list | tuple) else (value,)
        elif channel == RESUME:
            outcome.resume = value
        elif channel == ERROR:
            outcome.error = value
        elif channel == ERROR_SOURCE:
            outcome.was_handled = True
        else:
            outcome.writes.append((channel, value))
    return outcomes
