"""Branching off a checkpoint without changing it.

A task's id, and so the namespace of its subgraphs and the ids of its questions, derive from its
checkpoint. For a task to keep them on a new checkpoint, that checkpoint names its old *scope*.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from stepgraph.checkpoint.base.records import checkpoint_config
from stepgraph.constants import CONF, INTERRUPT, RESUME, TASK_SCOPES
from stepgraph.engine.outcomes import Outcome, read_outcomes

if TYPE_CHECKING:
    from stepgraph.checkpoint.base import CheckpointTuple
    from stepgraph.engine.run import Run
    from stepgraph.engine.task import Task


def fork(run: Run, keeps: Callable[[Task], bool], *, as_paused: bool = False) -> None:
    """Move the run to a copy of its checkpoint, on which every task runs again.

    Args:
        keeps: Picks the tasks that keep their scope.
        as_paused: Whether the copy has the original's questions, and its other tasks' results.
    """
    assert run.ledger is not None
    before = [(task, task.outcome, keeps(task)) for task in run.due_tasks()]
    outcomes: dict[tuple[Any, ...], Outcome] = {}
    for task, outcome, is_kept in before:
        if as_paused and outcome is not None:
            outcomes[task.path] = Outcome([], outcome.interrupts) if is_kept else outcome
    run.ledger.next_checkpoint("fork")
    carry(run, [task for task, _, is_kept in before if is_kept], outcomes)


def carry(run: Run, kept: Iterable[Task], outcomes: dict[tuple[Any, ...], Outcome]) -> None:
    """Store the run's new checkpoint, with the scopes of `kept` and some outcomes, by path."""
    ledger, versions = run.ledger, run.state.versions
    assert ledger is not None and versions is not None
    scopes = {task.path: list(task.scope) for task in kept}
    tasks = run.due_tasks() if scopes or outcomes else ()
    carried = {task.id: scopes[task.path] for task in tasks if task.path in scopes}
    versions.put_hidden(TASK_SCOPES, carried or None)
    ledger.store_checkpoint()
    for task in tasks:
        if (outcome := outcomes.get(task.path)) is not None:
            run.outcomes[task.id] = outcome
            pause = {INTERRUPT: list(outcome.interrupts), RESUME: list(outcome.resume)}
            if writes := outcome.writes or [write for write in pause.items() if write[1]]:
                ledger.add_writes(task.id, writes, task.node.name, task.path)


async def _history(run: Run, **options: Any) -> Sequence[CheckpointTuple]:
    config = {CONF: {"thread_id": str(run.thread_id), "checkpoint_ns": run.ns}}

    async def alist() -> list[CheckpointTuple]:
        return [saved async for saved in run.saver.alist(config, **options)]

    return await run.driver.io(lambda: list(run.saver.list(config, **options)), alist)


async def checkpoint_before(run: Run, checkpoint_id: str) -> str | None:
    """Return the last checkpoint of the run's namespace that is older than `checkpoint_id`."""
    before = checkpoint_config(str(run.thread_id), run.ns, checkpoint_id)
    found = await _history(run, before=before, limit=1)
    return found[0].checkpoint["id"] if found else None


async def checkpoint_that_asked(run: Run, interrupt_ids: Collection[str]) -> str | None:
    """Return the last checkpoint of the run's namespace that paused on one of the questions."""
    for saved in await _history(run):
        if any(each.asks(interrupt_ids) for each in read_outcomes(saved.pending_writes).values()):
            return saved.checkpoint["id"]
    return None
