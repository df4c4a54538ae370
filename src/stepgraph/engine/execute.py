"""Running one task: its function, then its edges and routers, under its node's policies."""

from __future__ import annotations

import random
import time
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

from stepgraph._runnable import RunnableCallable, as_action
from stepgraph.constants import END, NO_WRITES, PUSH, RETURN
from stepgraph.engine.caching import (
    CacheEntry,
    cache_entry,
    cached_writes,
    chosen_ids,
    remember_writes,
)
from stepgraph.engine.commands import MIXED_ENGINES, is_langgraph, routes
from stepgraph.engine.context import NodeContext, enter
from stepgraph.engine.copies import copied
from stepgraph.engine.instruments import wrapped
from stepgraph.engine.once import Guard
from stepgraph.engine.plan import PregelNode, Router
from stepgraph.engine.recorder import path_text
from stepgraph.engine.retried import has_new_input
from stepgraph.engine.run import Run
from stepgraph.engine.stored import is_jump
from stepgraph.engine.task import Attempt, Task, task_below
from stepgraph.engine.waits import deliver_early_events
from stepgraph.errors import (
    GraphBubbleUp,
    GraphInterrupt,
    NodeError,
    ParentCommand,
    StrictModeError,
    ThreadConflictError,
    UnsavableValueError,
    is_invalid_resume,
)
from stepgraph.types import Command, RetryPolicy

_now = time.perf_counter
_calls_lock = Lock()  # a node may call `@task`s from several threads


class EarlierError(Exception):
    """What an error handler gets in a later run: only the text of the node's error was stored."""

    def __repr__(self) -> str:
        return str(self)


async def perform(run: Run, task: Task) -> None:
    """Run `task` to its end. It never raises: the result is in `task.writes` or `task.error`."""
    settings, node, started = run.settings, task.node, _now()
    try:
        has_policy = task.timeout or settings.retry_policy or settings.cache_policy
        if run.instruments:
            await _with_instruments(run, task)
        elif has_policy or task.caller or node.name in settings.plan.guarded:
            await _with_policies(run, task)
        else:
            attempt = Attempt(task, node.action)
            try:
                await _attempt(run, attempt, None)
            finally:
                task.answers = attempt.answers
            task.writes, task.previews, task.gotos = attempt.writes, attempt.previews, attempt.gotos
    except GraphInterrupt as pause:
        task.error = pause
        await _take_early_events(run, task)
    except BaseException as error:
        task.error = _explained(run, task, error)
    task.duration = _now() - started


def _with_instruments(run: Run, task: Task) -> Any:
    return wrapped(run.instruments, "task", partial(_with_policies, run, task), task)


async def _take_early_events(run: Run, task: Task) -> None:
    """Run a paused task again for as long as the events that it waits for have come already."""
    while task.interrupts:
        try:
            if not await deliver_early_events(run, task):
                return
            task.error, task.is_resumed = None, True
            await _with_instruments(run, task)
        except BaseException as error:
            task.error = _explained(run, task, error)


def _explained(run: Run, task: Task, error: BaseException) -> BaseException:
    if isinstance(error, ParentCommand):
        if error.args[0].graph == Command.PARENT and task.caller is None:
            ns = [*run.parent.task.lineage()][-1].ns if run.parent else ""
            error.args = (replace(error.args[0], graph=ns),)
    elif isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
        if is_langgraph(error) or (type(error) is KeyError and "__pregel_" in str(error)):
            error.add_note(MIXED_ENGINES.strip())
        error.add_note(f"In node {task.node.name!r} (task {task.id}).")
    return error


async def _attempt(run: Run, attempt: Attempt, entry: CacheEntry | None) -> Any:
    """Call the node once, follow its edges, and return its output."""
    task, action, observer = attempt.task, attempt.action, run.observer
    node, result = task.node, task.input
    if action is not None:
        if observer is not None:
            observer.task_called(task)
        enter(run, attempt)
        try:
            if node.at_most_once:
                result = await _call_once(run, attempt, action)
            else:
                result = await run.driver.call(action, result, attempt)
            if type(result) is not dict and action._defers_to(result):
                result = await run.driver.call(as_action(result), task.input, attempt)
        except ParentCommand as bubble:
            if task.caller is not None or bubble.args[0].graph not in (task.ns, node.name):
                raise
            result = replace(bubble.args[0], graph=None)
            observer = None  # As in LangGraph, a handoff's messages are not streamed.
        except BaseException as error:
            await _join_calls(attempt, error)
            raise
        if attempt.lane is not None or attempt.open_questions:
            await _join_calls(attempt, None)
            _warn_of_swallowed_pause(run, attempt)
    chosen = None if entry is None else chosen_ids(task.input, result)
    node.collect(result, attempt, run)
    if observer is not None:
        observer.task_returned(task, result)
    if entry is not None and chosen is not None:
        await remember_writes(run, attempt, entry, chosen)
    attempt.writes += node.edges
    if node.routers:
        await follow_routers(run, attempt)
    # These refer back to the attempt, which would then need the garbage collector to be freed.
    attempt.context = attempt.ambient = attempt.config = attempt.runtime = None
    return result


def _call_once(run: Run, attempt: Attempt, action: RunnableCallable) -> Awaitable[Any]:
    guard = Guard(run, attempt, "", {"name": attempt.task.node.name})
    work = partial(run.driver.call, action, attempt.task.input, attempt)
    return guard.arun(work, lambda given: given)


async def follow_routers(run: Run, attempt: Attempt) -> None:
    """Add the writes that the node's routers choose, given the attempt's writes so far."""
    task, plan = attempt.task, run.settings.plan
    if attempt.context is None:
        enter(run, attempt)
    for router in task.node.routers:
        state = task.position.state.preview(attempt, router.channels)
        if plan.managed:
            state = task.with_managed(router.channels, state)
        if router.mapper is not None:
            state = router.mapper(state)
        if run.instruments:
            work = partial(_call_router, run, attempt, router, state)
            choice = await wrapped(run.instruments, "route", work, attempt, router, state)
        else:
            choice = await run.driver.call(router.action, state, attempt)
        if type(choice) is str:  # the usual case, without building a list
            target = choice if router.ends is None else router.ends.get(choice)
            if target in plan.jumps:
                attempt.writes.append(plan.jumps[target])
                continue
            if target == END:
                continue
        attempt.writes += routes(plan, router, choice, task.node.name)


async def _call_router(run: Run, attempt: Attempt, router: Router, state: Any) -> Any:
    enter(run, attempt)  # an instrument may have changed the callbacks
    return await run.driver.call(router.action, state, attempt)


def _warn_of_swallowed_pause(run: Run, attempt: Attempt) -> None:
    if attempt.open_questions:
        name = attempt.task.node.name
        run.settings.warn(
            f"swallowed interrupt {name}",
            f"Node {name!r} called interrupt() but did not pause: an `except` caught it. Let "
            "GraphBubbleUp through, with `except GraphBubbleUp: raise` before `except Exception`.",
            attempt.task.node,
        )


async def _join_calls(attempt: Attempt, error: BaseException | None) -> None:
    """Wait for the attempt's `@task` calls, and pause on all the questions that they asked."""
    if attempt.lane is None:
        return
    if error is not None and not isinstance(error, Exception):
        attempt.lane.cancel()
    await attempt.lane.join()
    paused = [call for call in attempt.calls if isinstance(call.error, GraphInterrupt)]
    if paused and (error is None or isinstance(error, GraphInterrupt)):
        asked = [each for call in paused for each in call.interrupts]
        by_id = {each.id: each for each in (*asked, *(error.args[0] if error else ()))}
        raise GraphInterrupt(tuple(by_id.values()))


async def _with_policies(run: Run, task: Task) -> None:
    """From the outside in: the cache, the error handler, retries, the timeout, instruments."""
    node, outcome = task.node, task.outcome
    if outcome is not None and outcome.was_handled and node.error_handler_node:
        await _hand_to_handler(run, task, EarlierError(outcome.error))
        return
    task.input  # noqa: B018 (invalid state is not the node's failure, to retry or to handle)
    entry = cache_entry(run, task)
    if entry is not None and (writes := await cached_writes(run, entry)) is not None:
        if run.observer is not None:
            run.observer.task_called(task)
            run.observer.task_returned(task, Command(update=writes))
        attempt = Attempt(task, writes=[*writes, *node.edges])
        await follow_routers(run, attempt)
        task.writes, task.previews, task.is_reused = attempt.writes, attempt.previews, True
        task.gotos = sum(is_jump(key) for key, _ in writes)
        return
    try:
        await _with_retries(run, task, entry)
    except Exception as error:
        if node.error_handler_node is None or task.caller or not _is_failure(error):
            raise
        await _hand_to_handler(run, task, error)


def _is_failure(error: Exception) -> bool:
    """Tell the node's own failure from control flow, a bad answer, a lost race and a mistake."""
    is_other = isinstance(error, GraphBubbleUp | ThreadConflictError | StrictModeError)
    return not is_other and not is_invalid_resume(error)


async def _with_retries(run: Run, task: Task, entry: CacheEntry | None) -> None:
    policies = task.node.retry_policy or run.settings.retry_policy
    task.timeout = task.timeout or task.node.timeout
    task.first_attempt_time, number = time.time(), 1
    while True:
        attempt = Attempt(task, task.node.action, number, callbacks=task.callbacks)
        work = partial(_attempt, run, attempt, entry)
        job = partial(wrapped, run.instruments, "attempt", work, attempt)
        try:
            await (job() if task.timeout is None else run.driver.limit(job, attempt))
        except Exception as error:
            delay = _delay_before_retry(policies, error, number) if _is_failure(error) else None
            if delay is None:
                raise
        else:
            task.writes, task.previews, task.gotos = attempt.writes, attempt.previews, attempt.gotos
            return
        finally:
            task.answers = attempt.answers
        await run.driver.sleep(delay)
        number += 1


def _delay_before_retry(
    policies: Sequence[RetryPolicy], error: Exception, attempts: int
) -> float | None:
    policy = next((each for each in policies if _covers(each, error)), None)
    if policy is None or attempts >= policy.max_attempts:
        return None
    delay = policy.initial_interval * policy.backoff_factor ** min(attempts - 1, 64)
    return min(policy.max_interval, delay + (random.uniform(0, 1) if policy.jitter else 0))


def _covers(policy: RetryPolicy, error: Exception) -> bool:
    retry_on = policy.retry_on
    if isinstance(retry_on, Sequence):
        return isinstance(error, tuple(retry_on))
    if isinstance(retry_on, type):
        return isinstance(error, retry_on)
    return retry_on(error)


async def _hand_to_handler(run: Run, task: Task, error: Exception) -> None:
    node = run.settings.plan.nodes[task.node.error_handler_node or ""]
    path = (*task.path, "node_error_handler", False)
    handler = task_below(task, node, task.input, path, f"node_error_handler{task.id}")
    handler.handling = NodeError(task.node.name, error)
    task.handler, task.error = handler, error
    if run.observer is not None:
        if not isinstance(error, EarlierError):
            run.observer.task_ended(task)
        elif not (handler.outcome and handler.outcome.writes):
            run.observer.task_planned(handler)  # As in LangGraph, only a later run announces it.
    await _settle_at_once(run, task)  # after a crash, the handler runs again and the node does not
    task.error = None
    await _perform_below(run, handler)
    task.writes = handler.writes


def call(caller: NodeContext, node: PregelNode, arguments: Any, callbacks: Any = None) -> Any:
    """Start a `@task` function from a node's code, and return a future of its result."""
    run, attempt, task = caller.run, caller.attempt, caller.attempt.task
    place = attempt.count("call")
    path = (PUSH, task.path[:3], place, True)
    child = task_below(task, node, arguments, path, f"{path_text(task.path)}{place}")
    child.callbacks, child.is_resumed = callbacks or attempt.callbacks, attempt.is_resumed
    with _calls_lock:
        if has_new_input(run, task, child.id, arguments):
            task.position.outcomes.pop(child.id, None)
        limit = run.settings.config.get("max_concurrency")
        attempt.lane = attempt.lane or run.driver.lane(limit, child.depth)
        attempt.calls.append(child)
    attempt.show_progress()
    if run.observer is not None:
        run.observer.task_planned(child)

    async def job() -> Any:
        await _perform_below(run, child)
        caller.send([write for write in child.writes if write[0] not in (RETURN, NO_WRITES)])
        result = dict(child.writes).get(RETURN)
        # A retry of the caller gets the same result again, so this attempt must not change it.
        may_retry = run.settings.retry_policy or any(t.node.retry_policy for t in task.lineage())
        return copied(result) if may_retry else result

    return attempt.lane.spawn(job, child)


async def _perform_below(run: Run, task: Task) -> None:
    """Run a task that another started, unless it finished before, and raise its error."""
    outcome = task.outcome
    if outcome is not None and outcome.writes:
        task.writes = outcome.writes
        return
    await perform(run, task)
    await _settle_at_once(run, task)
    if task.error is not None:
        raise task.error


async def _settle_at_once(run: Run, task: Task) -> None:
    settle(run, task)
    if run.recorder is not None:
        await run.recorder.save()


def settle(run: Run, task: Task) -> None:
    """Record and report a task that has ended. A pause is reported once the run is saved."""
    try:
        run.record(task)
    except UnsavableValueError as error:
        task.error = error
        run.record(task)
    if run.observer is not None and task.handler is None:  # else it was reported when it failed
        has_failed = isinstance(task.error, Exception) and not isinstance(task.error, GraphBubbleUp)
        if has_failed or task.error is None:
            run.observer.task_ended(task)
