"""Finding work that a thread still has to do, and that today's graph can no longer run.

Tasks are planned from the graph's nodes, so work for a node that a deploy removed would silently
drop out, and the run would end as a success.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepgraph.checkpoint.journal import Journal
from stepgraph.constants import JOIN_PREFIX
from stepgraph.engine.answers import Answers
from stepgraph.engine.run import Run
from stepgraph.engine.stored import arrivals, awaited_in, join_of, without_task_ids
from stepgraph.engine.task import Task
from stepgraph.errors import StrandedThreadError, suggest


async def refuse_stranded(run: Run, journal: Journal | None) -> None:
    """Raise `StrandedThreadError` if the run's checkpoint has work that its graph cannot do.

    With a journal, the subgraphs of unfinished tasks are checked too, before anything is stored.
    """
    tasks = run.due_tasks()
    is_paused = journal is not None and run.ledger is not None and journal.status == "paused"
    if problem := next(_problems(run, tasks, is_paused), None):
        where = f", in subgraph {without_task_ids(run.ns)!r}," if run.ns else ""
        raise StrandedThreadError(
            f"Thread {run.thread_id!r}{where} cannot go on: {problem} Nothing was changed. Raise "
            "the graph's version and add a migration, as in compile(version=2, migrations="
            "{2: Migration(renamed_nodes={'old': 'new'})}). New input drops the unfinished work."
        )
    if journal is None:
        return
    for task in tasks:
        for graph in () if task.outcome and task.outcome.writes else task.node.subgraphs:
            if hasattr(graph, "_plan"):
                await _check_subgraph(task, graph, journal)


async def _check_subgraph(task: Task, graph: object, journal: Journal) -> None:
    run = task.run
    child = Run(graph._plan, run.driver, run.config)  # type: ignore[attr-defined]
    child.saver = run.saver
    child.ns = without_task_ids(task.ns) if getattr(graph, "checkpointer", None) else task.ns
    below = journal.child(child.ns)
    if (saved := await run.driver.io(below.load, below.aload)) is not None:
        child.restore(saved)
        await refuse_stranded(child, journal)


def _problems(run: Run, tasks: Sequence[Task], is_paused: bool) -> Iterator[str]:
    assert run.state.versions is not None
    stored, plan = run.state.versions.stored, run.plan
    for name in awaited_in(stored):
        if name not in plan.nodes:
            hint = suggest(name, plan.jumps)
            yield f"it was to run node {name!r}, which the graph no longer has.{hint}"
    for key, value in stored.items():
        if key.startswith(JOIN_PREFIX) and key not in plan.channels and arrivals(value):
            sources, node = join_of(key)
            yield f"it waits at the join of {sources} to {node!r}, which the graph no longer has."
    # A task's id depends on its node's name and joins. If those changed, no task owns the question.
    if is_paused and not any(task.outcome for task in tasks):
        answers = Answers(run.outcomes)
        for outcome in run.outcomes.values():
            for question in answers.pending(outcome):
                yield f"the node that asked {question.value!r:.100} was renamed or has other joins."
