"""The superstep loop: run the due tasks, merge their writes, save, and repeat."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from stepgraph.channels import NamedBarrierValue
from stepgraph.constants import INTERRUPT
from stepgraph.engine.commands import merged
from stepgraph.engine.execute import perform, settle
from stepgraph.engine.parallel import reuse_finished, run_together
from stepgraph.engine.rivals import delist, enlist, is_superseded
from stepgraph.engine.run import DEFAULT_RECURSION_LIMIT, Run
from stepgraph.engine.start import start
from stepgraph.engine.task import Task
from stepgraph.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    ParentCommand,
    StorageError,
    ThreadConflictError,
)


class _Breakpoint(GraphInterrupt):
    def __init__(self, status: str) -> None:
        super().__init__()
        self.status = status


async def execute(run: Run, input: Any) -> None:
    """Run until no task is left. A root run that pauses returns; a subgraph raises the pause."""
    if run.ledger is None or run.parent is not None:
        return await _execute(run, input)
    enlist(run)
    try:
        await _execute(run, input)
    finally:
        if not run.stragglers:
            delist(run)


async def _execute(run: Run, input: Any) -> None:
    output = run.output_keys
    shown = {output} if isinstance(output, str) else set(output)
    run.output_expires = not shown.isdisjoint(run.plan.expiring)
    tasks = await start(run, input)
    try:
        await _reach(run, tasks)
        is_inline = run.step_timeout is None and not (run.observer and run.observer.is_live)
        if run.driver.is_async and run.saver is not None:
            is_inline = False  # a cancel must reach a task through its job, which may refuse it
        while tasks:
            if run.step > run.stop or run.interrupt_before or run.control is not None:
                _check_before(run, tasks)
            task = tasks[0]
            if run.observer is None and is_inline and len(tasks) == 1 and not run.outcomes:
                await perform(task)
                if run.ledger is not None:
                    settle(task)
                if task.error is not None:
                    raise task.error
            else:
                await _run_step(run, tasks, is_inline)
            ran, tasks = tasks, ()
            tasks = _end_step(run, ran, shown)
            if run.ledger is not None or run.observer is not None:
                await _reach(run, tasks)
            if run.interrupt_after and _hits(run.interrupt_after, ran):
                raise _Breakpoint("interrupt_after")
        if run.step > run.stop:
            raise _out_of_steps(run)
        if run.state.objects:
            _check_joins(run)
    except GraphInterrupt as pause:
        await _pause(run, tasks, pause)
    except BaseException as error:
        await _fail(run, tasks, error)
        raise
    else:
        if run.ledger is not None:
            await run.ledger.close(None if run.ledger.saves_each_step else "finished")


def _check_before(run: Run, tasks: Sequence[Task]) -> None:
    if run.step > run.stop:
        raise _out_of_steps(run)
    if not run.is_passing and _hits(run.interrupt_before, tasks):
        raise _Breakpoint("interrupt_before")
    # A subgraph that does not save as it goes runs to its end, and its parent stops instead.
    can_stop = run.parent is None or (run.ledger is not None and run.ledger.saves_each_step)
    if run.control is not None and (reason := run.control.drain_reason) is not None and can_stop:
        raise GraphDrained(reason)


def _hits(breakpoints: Collection[str], tasks: Sequence[Task]) -> bool:
    if breakpoints == "*":
        return not all(task.node.is_hidden for task in tasks)
    return any(task.node.name in breakpoints for task in tasks)


def _out_of_steps(run: Run) -> GraphRecursionError:
    limit = run.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
    return GraphRecursionError(
        f"Recursion limit of {limit} reached: the graph took that many steps and did not stop. "
        'Look for a loop with no way out, or raise the limit with {"recursion_limit": N}.'
    )


async def _run_step(run: Run, tasks: Sequence[Task], is_inline: bool) -> None:
    observer = run.observer
    due = reuse_finished(run, tasks) if run.outcomes else tasks
    if observer is not None:
        for task in tasks:
            observer.task_planned(task)
        for task in tasks:
            if task.is_reused:
                observer.task_ended(task)
        await observer.deliver()
    if len(due) == 1 and (is_inline or due[0].node.action is None):
        await perform(due[0])
        settle(due[0])
    elif due:
        await run_together(run, due)
    if errors := [task.error for task in due if task.error is not None]:
        raise _weightiest(errors)


def _weightiest(errors: Sequence[BaseException]) -> BaseException:
    """Return what a step with several endings raises: a failure, else a handoff, else a pause."""
    if failure := next((each for each in errors if not isinstance(each, GraphBubbleUp)), None):
        return failure
    if handoffs := [each.args[0] for each in errors if isinstance(each, ParentCommand)]:
        return ParentCommand(merged([each for each in handoffs if each.graph == handoffs[0].graph]))
    if pauses := [each for each in errors if isinstance(each, GraphInterrupt)]:
        return GraphInterrupt(tuple(question for each in pauses for question in each.args[0]))
    return errors[0]


def _end_step(run: Run, ran: Sequence[Task], shown: set[str]) -> list[Task]:
    """The barrier: apply the writes, make the checkpoint, and return the next tasks."""
    state, ledger = run.state, run.ledger
    if ledger is None:
        state.advance(ran)
        run.step += 1
        if run.outcomes:
            run.outcomes = {}
    else:
        ledger.end_step(ran)
    if run.is_passing or run.answers is not None:
        run.is_passing, run.answers = False, None
    if not shown.isdisjoint(state.updated):
        run.note_output()
    return run.plan_tasks(state.woken())


async def _reach(run: Run, tasks: Sequence[Task]) -> None:
    """Save the new checkpoint, and only then tell the caller of it."""
    ledger, observer = run.ledger, run.observer
    if ledger is not None:
        if observer is not None:
            observer.checkpoint(tasks)
        if not tasks and ledger.saves_each_step:
            ledger.set_status("finished")
        # Taking the input runs no user code, so it can share the next step's transaction.
        only_input = len(tasks) == 1 and tasks[0].node.action is None and not tasks[0].node.routers
        if not (only_input and ledger.journal.captures) or (observer and observer.has_chunks):
            await ledger.save()
    if observer is not None:
        await observer.deliver()


def _check_joins(run: Run) -> None:
    for name, channel in run.state.objects.items():
        if isinstance(channel, NamedBarrierValue) and channel.seen and name.startswith("join:"):
            waiting = run.plan.woken_by[name][0]
            run.complain(
                name,
                f"The run ended with node {waiting!r} still waiting for "
                f"{sorted(channel.names - channel.seen)}; {sorted(channel.seen)} had arrived. "
                "Join only branches that always run, or use separate edges and defer=True.",
                run.plan.nodes[waiting],
            )


async def _pause(run: Run, tasks: Sequence[Task], pause: GraphInterrupt) -> None:
    if run.ledger is not None:
        await run.ledger.close("paused")
    run.interrupts = pause.args[0]
    observer, is_root = run.observer, run.parent is None
    if observer is not None:
        observer.paused([task for task in tasks if task.interrupts])
    if run.parent is not None:
        run.parent.open_questions += tuple(run.interrupts)  # in case its code catches the pause
    else:
        if run.tracer is not None:
            await run.tracer.interrupted(getattr(pause, "status", "pending"), run.interrupts)
        if observer is not None:
            await observer.deliver()  # the questions stand even if the siblings' writes clash
        _show_finished_siblings(run, tasks)
    if observer is not None:
        if is_root and not run.interrupts:
            observer.emit("updates", {INTERRUPT: ()})  # a breakpoint
        await observer.deliver()
    if not is_root:
        raise GraphInterrupt(run.interrupts) from None


def _show_finished_siblings(run: Run, tasks: Sequence[Task]) -> None:
    """Let the output of a paused run include the tasks of its step that did finish."""
    finished = [task for task in tasks if task.error is None and task.writes]
    keys = run.output_keys
    shown = (keys,) if isinstance(keys, str) else keys
    if any(key in shown for task in finished for key, _ in task.writes):
        run.state.advance(finished)
        run.note_output()
    elif run.interrupts:
        run.has_output, run.output = True, run.state.read(keys)


async def _fail(run: Run, tasks: Sequence[Task], error: BaseException) -> None:
    """Save what finished. The run's own error matters more than a failure to do so."""
    # asyncio closes a stream that was left only later, when the caller's next turn may have begun.
    run.has_ended = True
    is_left_behind = not isinstance(error, Exception) and not run.parent and is_superseded(run)
    if run.ledger is not None and (run.ledger.saves_each_step or not is_left_behind):
        is_orderly = isinstance(error, GraphBubbleUp)
        status: Any = "paused" if is_orderly else "failed" if isinstance(error, Exception) else None
        with suppress(*() if is_orderly else (StorageError, ThreadConflictError)):
            await run.ledger.close(status)
    is_saved = not isinstance(error, StorageError | ThreadConflictError)
    if run.observer is not None and isinstance(error, Exception) and is_saved:
        run.observer.paused([task for task in tasks if task.interrupts])
        await run.observer.deliver()
