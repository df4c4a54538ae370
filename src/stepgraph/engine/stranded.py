"""Finding work that a thread still has to do, and that today's graph can no longer run.

Tasks are planned from the graph's nodes, so work for a node that a deploy removed would silently
drop out, and the run would end as a success.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from stepgraph._namespace import Namespace
from stepgraph.checkpoint.journal import Journal
from stepgraph.constants import JOIN_PREFIX
from stepgraph.engine.answers import Answers
from stepgraph.engine.position import Position
from stepgraph.engine.run import Run
from stepgraph.engine.stored import arrivals, awaited_in, join_of
from stepgraph.engine.task import Task, due_tasks, subgraph_ns
from stepgraph.engine.upgrade import restore
from stepgraph.errors import StrandedThreadError

_RENAME = "Raise the graph's version, and give it a migration that has {} in renamed_nodes."


class LostWork(NamedTuple):
    """One reason why a thread cannot go on, and how to mend it."""

    kind: Literal["node-gone", "join-changed"]
    message: str
    fix: str


async def refuse_stranded(run: Run, journal: Journal | None) -> None:
    """Raise `StrandedThreadError` if the run's checkpoint has work that its graph cannot do.

    With a journal, the subgraphs of unfinished tasks are checked too, before anything is stored.
    """
    settings, tasks = run.settings, due_tasks(run.position)
    is_paused = journal is not None and not settings.ns and journal.status == "paused"
    for _, message, fix in lost_work(run.position, tasks, is_paused):
        where = f" in subgraph '{Namespace.parse(settings.ns).nodes}'" if settings.ns else ""
        raise StrandedThreadError(
            f"Thread {settings.thread_id!r} cannot go on{where}. {message} Nothing was changed. "
            f"{fix} Or give the thread new input, which drops the unfinished work."
        )
    for task in tasks:
        for graph in () if task.has_finished else task.node.subgraphs:
            if journal is not None and hasattr(graph, "_plan"):
                below = journal.child(ns := subgraph_ns(task, graph))
                if (saved := await run.driver.io(below.load, below.aload)) is not None:
                    child = Run.alone(replace(settings, plan=graph._plan, ns=ns), run.driver)
                    restore(child, saved)
                    await refuse_stranded(child, journal)


def lost_work(position: Position, tasks: Sequence[Task], is_paused: bool) -> Iterator[LostWork]:
    """Yield what a loaded checkpoint waits for that none of `tasks`, its due tasks, will do."""
    assert position.state.versions is not None
    stored, plan = position.state.versions.stored, position.settings.plan
    for name in awaited_in(stored):
        if name not in plan.nodes:
            message = f"It is waiting at node {name!r}, which the graph no longer has."
            yield LostWork("node-gone", message, _RENAME.format(repr(name)))
    keep = "Keep the join as it was until the thread is past it, or add a migration."
    for key, value in stored.items():
        is_lost = key.startswith(JOIN_PREFIX) and key not in plan.channels and arrivals(value)
        if is_lost and (node := join_of(key)[1]) in plan.nodes:
            message = f"{sorted(arrivals(value))} had arrived at a join to {node!r} that is gone."
            yield LostWork("join-changed", message, keep)
    # A task's id depends on its node's name and joins. If those changed, no task owns the question.
    if is_paused and set(awaited_in(stored)) <= plan.nodes.keys():
        answers, has_owner = Answers(position.outcomes), any(task.outcome for task in tasks)
        for outcome in () if has_owner else position.outcomes.values():
            for question in answers.pending(outcome):
                asker = f"The name or the joins of the node that asked {question.value!r:.100}"
                fix = "Raise the graph's version, with a migration if the node was renamed."
                yield LostWork("join-changed", f"{asker} have changed.", fix)
