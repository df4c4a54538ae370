"""The loop of steps: run the due tasks, merge their writes, save, and repeat."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from stepgraph.channels import NamedBarrierValue
from stepgraph.constants import INTERRUPT, JOIN_PREFIX
from stepgraph.engine import live
from stepgraph.engine.ahead.region import Region, is_in_region
from stepgraph.engine.breakpoints import Breakpoint, hits
from stepgraph.engine.budget import take_budget_answer
from stepgraph.engine.execute import perform, settle
from stepgraph.engine.instruments import wrapped
from stepgraph.engine.parallel import run_step
from stepgraph.engine.recorder import Recorder
from stepgraph.engine.run import Run
from stepgraph.engine.start import start
from stepgraph.engine.task import Task, plan_tasks
from stepgraph.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    StorageError,
    ThreadConflictError,
)

# Async nodes that never really wait would otherwise keep the event loop to themselves.
_STEPS_PER_TURN = 100


async def execute(run: Run, input: Any) -> None:
    """Run until no task is left. A root run that pauses returns; a subgraph raises the pause."""
    if run.recorder is None or run.parent is not None:
        return await _execute(run, input)
    live.add(run)
    try:
        await _execute(run, input)
    finally:
        live.discard(run)


async def _execute(run: Run, input: Any) -> None:
    settings, position, recorder, observer = run.settings, run.position, run.recorder, run.observer
    output, is_async = settings.output_keys, run.driver.is_async
    shown = {output} if isinstance(output, str) else set(output)
    run.output_expires = not shown.isdisjoint(settings.plan.expiring)
    # A lone task runs inline, unless the loop must stay free to stream, to time the step, or to
    # be cancelled without losing the task's result.
    is_live = observer is not None and observer.is_live
    is_inline = not (is_live or (is_async and settings.saver)) and settings.step_timeout is None
    is_plain = is_inline and observer is None and not run.instruments
    tasks = await start(run, input)
    region = Region(run, tasks) if recorder and tasks and is_in_region(position) else None
    try:
        await _publish(run, tasks)
        if position.is_held:
            raise Breakpoint("interrupt_after")
        if run.parent is None and run.root.answers is not None:
            take_budget_answer(run, run.root.answers, tasks)
        while tasks:
            if position.step > position.stop or settings.interrupt_before or settings.control:
                _check_before(run, tasks)
            if is_plain and len(tasks) == 1 and not position.outcomes and region is None:
                task = tasks[0]  # what `run_step` would do, with less overhead
                await perform(run, task)
                if recorder is not None:
                    settle(run, task)
                if task.error is not None:
                    raise task.error
            else:
                if region is None and settings.run_ahead and len(tasks) > 1:
                    region = Region(run, tasks)
                step = partial(run_step, run, tasks, is_inline)
                step = step if region is None else partial(region.run_step, tasks)
                await wrapped(run.instruments, "step", step, tasks)
            ran, tasks = tasks, ()  # if the merge fails, no task is pending
            tasks = _end_step(run, ran, shown, region)
            if region is not None and region.has_ended:
                region = None
            if recorder is not None or observer is not None:
                await _publish(run, tasks)
            if settings.interrupt_after and hits(settings.interrupt_after, ran):
                raise Breakpoint("interrupt_after")
            if is_async and not position.step % _STEPS_PER_TURN:
                await run.driver.sleep(0)
        if position.step > position.stop:
            raise _out_of_steps(run)
        if position.state.objects:
            _check_joins(run)
    except GraphInterrupt as pause:
        await _pause(run, tasks, pause, region)
    except BaseException as error:
        await _fail(run, tasks, error, region)
        raise
    else:
        if recorder is not None:
            await _finish(run, recorder)


async def _finish(run: Run, recorder: Recorder) -> None:
    above = run.outer and run.outer.recorder
    if recorder.saves_each_step:
        await recorder.close(None)
    elif run.parent and above and not (above.saves_each_step or run.settings.is_stateful):
        above.hold_subgraph(run.parent.task, recorder)
    else:
        await recorder.close("finished")


def _check_before(run: Run, tasks: Sequence[Task]) -> None:
    position, control = run.position, run.settings.control
    if position.step > position.stop:
        raise _out_of_steps(run)
    if not position.is_passing and hits(run.settings.interrupt_before, tasks):
        raise Breakpoint("interrupt_before")
    # A subgraph that does not save as it goes runs to its end, and its parent stops instead.
    can_stop = run.parent is None or (run.recorder is not None and run.recorder.saves_each_step)
    if control is not None and (reason := control.drain_reason) is not None and can_stop:
        raise GraphDrained(reason)


def _out_of_steps(run: Run) -> GraphRecursionError:
    limit = run.settings.recursion_limit
    return GraphRecursionError(
        f"Recursion limit of {limit} reached: the graph took that many steps and did not stop. "
        'Look for a loop with no way out, or raise the limit with {"recursion_limit": N}.'
    )


def _end_step(run: Run, ran: Sequence[Task], shown: set[str], region: Region | None) -> list[Task]:
    """Merge the step's writes, make the checkpoint, and return the next tasks."""
    position, state = run.position, run.position.state
    if region is not None:
        region.end_step(ran)
    elif run.recorder is None:
        state.advance(ran)
        position.step += 1
        if position.outcomes:
            position.outcomes = {}
    else:
        run.recorder.end_step(ran)
        position.is_passing = False
    if run.parent is None:
        run.root.answers = None
    is_wanted = not run.has_output or run.observer is not None or run.output_expires
    if is_wanted and not shown.isdisjoint(state.updated):
        run.note_output()
    return plan_tasks(position, state.woken()) if region is None else region.next_tasks


async def _publish(run: Run, tasks: Sequence[Task]) -> None:
    """Save the new checkpoint, and only then tell the caller of it."""
    recorder, observer = run.recorder, run.observer
    if recorder is not None:
        if observer is not None:
            observer.checkpoint(tasks)
        if not tasks and recorder.saves_each_step:
            recorder.set_status("finished")
        # Taking the input runs no user code, so it can share the next step's transaction.
        only_input = len(tasks) == 1 and tasks[0].node.action is None and not tasks[0].node.routers
        if not (only_input and recorder.journal.captures) or (observer and observer.has_chunks):
            await recorder.save()
    if observer is not None:
        await observer.deliver()


def _check_joins(run: Run) -> None:
    plan = run.settings.plan
    for name, channel in run.position.state.objects.items():
        if isinstance(channel, NamedBarrierValue) and channel.seen and name.startswith(JOIN_PREFIX):
            waiting = plan.woken_by[name][0]
            run.settings.warn(
                name,
                f"The run ended with node {waiting!r} still waiting for "
                f"{sorted(channel.names - channel.seen)}; {sorted(channel.seen)} had arrived. "
                "Join only branches that always run, or use separate edges and defer=True.",
                plan.nodes[waiting],
            )


async def _pause(
    run: Run, tasks: Sequence[Task], pause: GraphInterrupt, region: Region | None
) -> None:
    if region is not None:
        try:
            await region.finish_early_tasks()
        except BaseException as error:
            await _fail(run, tasks, error, region)
            raise
    if run.recorder is not None:
        await run.recorder.close("paused")
    run.interrupts, observer = pause.args[0], run.observer
    if observer is not None:
        observer.paused([task for task in tasks if task.interrupts])
    if run.parent is not None:
        run.parent.open_questions += tuple(run.interrupts)  # in case its code catches the pause
        if observer is not None:
            await observer.deliver()
        raise GraphInterrupt(run.interrupts) from None
    for instrument in run.instruments:
        await instrument.paused(getattr(pause, "status", "pending"), run.interrupts)
    if observer is not None:
        await observer.deliver()  # the questions stand even if the siblings' writes clash
    _show_finished_siblings(run, tasks)
    if observer is not None:
        if not run.interrupts:
            observer.emit("updates", {INTERRUPT: ()})  # a breakpoint
        await observer.deliver()


def _show_finished_siblings(run: Run, tasks: Sequence[Task]) -> None:
    """Let the output of a paused run include the tasks of its step that did finish."""
    finished = [task for task in tasks if task.error is None and task.writes]
    state, keys = run.position.state, run.settings.output_keys
    shown = (keys,) if isinstance(keys, str) else keys
    if any(key in shown for task in finished for key, _ in task.writes):
        state.advance(finished)
        run.note_output()
    elif run.interrupts:
        run.has_output, run.output = True, state.read(keys)


async def _fail(
    run: Run, tasks: Sequence[Task], error: BaseException, region: Region | None
) -> None:
    """Save what finished. The run's own error matters more than a failure to do so."""
    if region is not None:
        await region.stop(error)
    is_root, is_cancel = run.parent is None, not isinstance(error, Exception)
    run.root.has_ended |= is_root
    # asyncio closes a stream that was left only later, when the caller's next turn may have begun.
    is_left_behind = is_cancel and is_root and live.is_superseded(run)
    if run.recorder is not None and (run.recorder.saves_each_step or not is_left_behind):
        is_orderly = isinstance(error, GraphBubbleUp)
        status: Any = "paused" if is_orderly else None if is_cancel else "failed"
        with suppress(*() if is_orderly else (StorageError, ThreadConflictError)):
            await run.recorder.close(status, keeps_claim=bool(run.root.stragglers))
    is_saved = not isinstance(error, StorageError | ThreadConflictError)
    if run.observer is not None and not is_cancel and is_saved:
        run.observer.paused([task for task in tasks if task.interrupts])
        await run.observer.deliver()
