"""What a stopped thread waits for, in the form that storage indexes, and which graph it is of."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from stepgraph._clock import microseconds
from stepgraph.checkpoint.journal import Awaited
from stepgraph.engine.plan import Plan
from stepgraph.engine.position import Position
from stepgraph.engine.stored import is_state_key
from stepgraph.engine.task import due_tasks
from stepgraph.types import Interrupt, Wait

# The name of every graph that was not given one.
UNNAMED: Final = "LangGraph"


def awaited_at(
    position: Position, asked: Mapping[str, Sequence[Interrupt]], answered: Collection[str]
) -> Awaited | None:
    """Return what the open waits of a root checkpoint wait for, or `None` if it has none.

    Args:
        asked: The questions of the tasks that ended in this run, by task id.
    """
    stored = {key: each.interrupts for key, each in position.outcomes.items() if not each.writes}
    by_task = {
        task_id: [each for each in questions if isinstance(each, Wait) and each.id not in answered]
        for task_id, questions in {**stored, **asked}.items()
    }
    if not any(by_task.values()):
        return None
    waits = [each for task in due_tasks(position) for each in by_task.get(task.id, ())]
    due = min((microseconds(each.due) for each in waits if each.due is not None), default=None)
    events = sorted({each.event for each in waits if each.event is not None})
    if due is None and not events:
        return None
    name, plan = position.settings.name, position.settings.plan
    return Awaited(name, due, tuple(events), tuple(sorted(_outline(name, plan))))


def is_of_graph(awaited: Awaited, name: str, plan: Plan) -> bool:
    """Tell whether a graph may continue a thread: it has the name of the graph that paused it.

    Graphs with no name are told apart by their nodes and keys. A later version may have more.
    """
    return awaited.graph == name and _outline(name, plan).issuperset(awaited.outline)


def _outline(name: str, plan: Plan) -> set[str]:
    return {*plan.nodes, *filter(is_state_key, plan.channels)} if name == UNNAMED else set()
