"""Branching off a checkpoint without changing it.

History never changes, so a replay or an edit first makes a new checkpoint, and runs from that.

A task's id derives from its checkpoint, and the ids of its questions and the namespaces of its
subgraphs derive from its id. On a new checkpoint every task therefore starts from nothing, which is
what a replay wants. But a task that is paused inside a subgraph must find its progress again. For
such a task, the new checkpoint stores the *scope* of the old one: the id, checkpoint and step that
everything below it derives from.

Invariants:

1. A scope always names the first task of a line of copies, so it survives any number of forks.
2. Scopes belong to one checkpoint. `Recorder.next_checkpoint` drops them.
3. Old and new tasks are matched by their path, which does not depend on the checkpoint.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from stepgraph._namespace import Namespace
from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.records import checkpoint_config
from stepgraph.constants import CONF, INTERRUPT, RESUME, TASK_SCOPES
from stepgraph.engine.outcomes import Outcome, read_outcomes
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task, due_tasks


def fork(run: Run, target: Namespace) -> None:
    """Move the run to a copy of its checkpoint, on which every task runs again.

    Args:
        target: The subgraph that the caller named. The task that leads to it keeps its scope.
    """
    tasks = ((task, Namespace.parse(task.ns)) for task in due_tasks(run.position))
    kept = [task for task, ns in tasks if target.is_within(ns) or target.is_within(ns.nodes)]
    carry(run, "fork", kept, {})


def fork_as_paused(run: Run) -> set[str]:
    """Copy a past checkpoint as it was while it waited, and return the ids of its questions."""
    asked = {each.id for outcome in run.position.outcomes.values() for each in outcome.interrupts}
    known = {task: outcome for task in due_tasks(run.position) if (outcome := task.outcome)}
    paused = {task: Outcome([], each.interrupts) for task, each in known.items() if each.interrupts}
    carry(run, "fork", paused, {task.path: each for task, each in (known | paused).items()})
    return asked


def carry(
    run: Run, source: str, kept: Iterable[Task], outcomes: dict[tuple[Any, ...], Outcome]
) -> None:
    """Store the state as a new checkpoint, with the scopes of `kept` and some outcomes, by path."""
    recorder = run.recorder
    assert recorder is not None
    scopes = {task.path: list(task.scope) for task in kept}
    recorder.next_checkpoint(source)
    tasks = due_tasks(run.position) if scopes or outcomes else ()
    carried = {task.id: scopes[task.path] for task in tasks if task.path in scopes}
    run.position.state.put_hidden(TASK_SCOPES, carried or None)
    if recorder.saves_each_step or outcomes:
        recorder.store_checkpoint()
    for task in tasks:
        if (outcome := outcomes.get(task.path)) is not None:
            run.position.outcomes[task.id] = outcome
            pause = {INTERRUPT: list(outcome.interrupts), RESUME: list(outcome.resume)}
            if writes := outcome.writes or [write for write in pause.items() if write[1]]:
                recorder.add_writes(task.id, writes, task.node.name, task.path)


async def _history(run: Run, **options: Any) -> Sequence[CheckpointTuple]:
    config = {CONF: {"thread_id": str(run.settings.thread_id), "checkpoint_ns": run.settings.ns}}

    async def alist() -> list[CheckpointTuple]:
        return [saved async for saved in run.settings.saver.alist(config, **options)]

    return await run.driver.io(lambda: list(run.settings.saver.list(config, **options)), alist)


async def checkpoint_before(run: Run, checkpoint_id: str) -> str | None:
    """Return the last checkpoint of the run's namespace that is older than `checkpoint_id`."""
    before = checkpoint_config(str(run.settings.thread_id), run.settings.ns, checkpoint_id)
    found = await _history(run, before=before, limit=1)
    return found[0].checkpoint["id"] if found else None


async def checkpoint_of_call(run: Run, named: str | None, target_ns: str) -> str | None:
    """Return the checkpoint whose task leads to the subgraph `target_ns`.

    The subgraph names the checkpoint at which its task started, which is an earlier one if the task
    ran ahead.
    """
    if run.settings.run_ahead and named and len(target_ns) > len(run.settings.ns):
        for saved in await _history(run):
            scopes = saved.checkpoint["channel_values"].get(TASK_SCOPES, {}).values()
            if any(scope[3:] and scope[0] in target_ns for scope in scopes):
                return saved.checkpoint["id"]
    return named


async def checkpoint_that_asked(run: Run, interrupt_ids: Collection[str]) -> str | None:
    """Return the last checkpoint of the run's namespace that paused on one of the questions."""
    for saved in await _history(run):
        if any(each.asks(interrupt_ids) for each in read_outcomes(saved.pending_writes).values()):
            return saved.checkpoint["id"]
    return None
