"""Running one task: its function, then its edges and routers, under its node's policies."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stepgraph._runnable import as_action
from stepgraph.constants import END, NO_WRITES, PUSH, RETURN
from stepgraph.engine.caching import cached_writes, remember_writes
from stepgraph.engine.commands import MIXED_ENGINES, is_langgraph, routes
from stepgraph.engine.copies import copied
from stepgraph.engine.ledger import path_text
from stepgraph.engine.plan import PregelNode
from stepgraph.engine.stored import is_jump
from stepgraph.engine.task import Task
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


async def perform(task: Task) -> None:
    """Run `task` to its end. It never raises: the result is in `task.writes` or `task.error`."""
    run, started = task.run, _now()
    try:
        has_policy = task.caller or task.timeout or run.retry_policy or run.cache_policy
        if has_policy or run.tracer is not None or task.node.name in run.plan.guarded:
            await _with_policies(task)
        else:
            await _attempt(task)
    except BaseException as error:
        task.error = _explained(task, error)
    task.duration = _now() - started


def _explained(task: Task, error: BaseException) -> BaseException:
    if isinstance(error, ParentCommand):
        above = task.run.parent
        if error.args[0].graph == Command.PARENT and task.caller is None:
            while above is not None and above.caller is not None:
                above = above.caller
            error.args = (replace(error.args[0], graph=above.ns if above else ""),)
    elif isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
        if is_langgraph(error) or (type(error) is KeyError and "__pregel_" in str(error)):
            error.add_note(MIXED_ENGINES.strip())
        error.add_note(f"In node {task.node.name!r} (task {task.id}).")
    return error


async def _attempt(task: Task) -> Any:
    """Call the node once, follow its edges, and return its output."""
    run, node = task.run, task.node
    action, observer, result = node.action, run.observer, task.input
    if action is not None:
        if observer is not None:
            observer.task_called(task)
        try:
            if run.tracer is None:
                task.enter()
                result = await run.driver.call(action, result, task)
            else:
                result = await run.tracer.call(task, action, result)
            if type(result) is not dict and action._defers_to(result):
                result = await run.driver.call(as_action(result), task.input, task)
        except ParentCommand as bubble:
            if task.caller is not None or bubble.args[0].graph not in (task.ns, node.name):
                raise
            result = replace(bubble.args[0], graph=None)
        except BaseException as error:
            if task.lane is not None:
                await _join_calls(task, error)
            raise
        if task.lane is not None or task.open_questions:
            await _wind_up(task)
    elif node.routers:
        task.enter()
    node.collect(result, task)
    if observer is not None:
        observer.task_returned(task, result)
    if task.cache_entry is not None:
        await remember_writes(task)
    task.writes += node.edges
    if node.routers:
        await follow_routers(task)
    task.leave()
    return result


async def follow_routers(task: Task) -> None:
    """Add the writes that the node's routers choose, given the task's writes so far."""
    run, node = task.run, task.node
    for position, router in enumerate(node.routers):
        state = task.read(router.channels, fresh=True)
        if router.mapper is not None:
            state = router.mapper(state)
        if task.span is None or run.tracer is None:
            choice = await run.driver.route(router, state, task)
        else:
            choice = await run.tracer.route(task, position, state)
        if type(choice) is str:  # the usual case, without building a list
            target = choice if router.ends is None else router.ends.get(choice)
            if target in run.plan.jumps:
                task.writes.append(run.plan.jumps[target])
                continue
            if target == END:
                continue
        task.writes += routes(run.plan, router, choice, node.name)


async def _wind_up(task: Task) -> None:
    """Deal with what a function left behind when it returned."""
    if task.lane is not None:
        await _join_calls(task, None)
    if task.open_questions:
        name = task.node.name
        task.run.complain(
            f"swallowed interrupt {name}",
            f"Node {name!r} called interrupt() but did not pause: an `except` caught it. Let "
            "GraphBubbleUp through, with `except GraphBubbleUp: raise` before `except Exception`.",
            task.node,
        )


async def _join_calls(task: Task, error: BaseException | None) -> None:
    """Wait for the task's `@task` calls, and pause on all the questions that they asked."""
    assert task.lane is not None
    if error is not None and not isinstance(error, Exception):
        task.lane.cancel()
    await task.lane.join()
    paused = [call for call in task.calls if isinstance(call.error, GraphInterrupt)]
    if paused and (error is None or isinstance(error, GraphInterrupt)):
        asked = [each for call in paused for each in call.interrupts]
        by_id = {each.id: each for each in (*asked, *(error.args[0] if error else ()))}
        raise GraphInterrupt(tuple(by_id.values()))


async def _with_policies(task: Task) -> None:
    node, outcome = task.node, task.outcome
    if outcome is not None and outcome.was_handled and node.error_handler_node:
        await _hand_to_handler(task, Exception(outcome.error))
        return
    task.input  # noqa: B018 (invalid state is not the node's failure, to retry or to handle)
    if (writes := await cached_writes(task)) is not None:
        task.writes, task.is_reused = [*writes, *node.edges], True
        task.gotos = sum(is_jump(key) for key, _ in writes)
        task.enter()
        await follow_routers(task)
        return
    try:
        await _with_retries(task)
    except Exception as error:
        if node.error_handler_node is None or task.caller or not _is_failure(error):
            raise
        await _hand_to_handler(task, error)


def _is_failure(error: Exception) -> bool:
    """Tell the node's own failure from control flow, a bad answer, a lost race and a mistake."""
    is_other = isinstance(error, GraphBubbleUp | ThreadConflictError | StrictModeError)
    return not is_other and not is_invalid_resume(error)


async def _with_retries(task: Task) -> None:
    run, policies = task.run, task.node.retry_policy or task.run.retry_policy
    task.timeout = task.timeout or task.node.timeout
    task.first_attempt_time, number = time.time(), 1
    while True:
        attempt = task.next_attempt(number)
        job = (
            partial(run.tracer.trace, attempt, _attempt)
            if run.tracer
            else partial(_attempt, attempt)
        )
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
            task.answers, task.answered_ids = attempt.answers, attempt.answered_ids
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


async def _hand_to_handler(task: Task, error: Exception) -> None:
    run, node = task.run, task.node
    assert node.error_handler_node is not None
    path = (*task.path, "node_error_handler", False)
    origin = f"node_error_handler{task.id}"
    handler = task.below(run.plan.nodes[node.error_handler_node], task.input, path, origin)
    handler.handling = NodeError(node.name, error)
    task.stand_in, task.error = handler, error
    await _settle_at_once(task)
    task.error = None
    await _perform_below(handler)
    task.writes = handler.writes


def call(task: Task, node: PregelNode, arguments: Any, callbacks: Any = None) -> Any:
    """Start a `@task` function from `task`, and return a future of its result."""
    run, position = task.run, task.count("call")
    path = (PUSH, task.path[:3], position, True)
    child = task.below(node, arguments, path, f"{path_text(task.path)}{position}")
    child.callbacks = callbacks or task.callbacks
    task.calls.append(child)
    task.show_progress()
    if run.observer is not None:
        run.observer.task_planned(child)
    limit = run.config.get("max_concurrency")
    lane = vars(task).setdefault("lane", run.driver.lane(limit, child.depth))

    async def job() -> Any:
        await _perform_below(child)
        task.send([write for write in child.writes if write[0] not in (RETURN, NO_WRITES)])
        result = dict(child.writes).get(RETURN)
        return copied(result) if _may_be_retried(task) else result  # a retry gets it again

    return lane.spawn(job, child)


def _may_be_retried(task: Task | None) -> bool:
    while task is not None and not (task.node.retry_policy or task.run.retry_policy):
        task = task.caller
    return task is not None


async def _perform_below(task: Task) -> None:
    """Run a task that another started, unless it finished before, and raise its error."""
    outcome = task.outcome
    if outcome is not None and outcome.writes:
        task.writes = outcome.writes
        return
    await perform(task)
    await _settle_at_once(task)
    if task.error is not None:
        raise task.error


async def _settle_at_once(task: Task) -> None:
    settle(task)
    if task.run.ledger is not None:
        await task.run.ledger.save()


def settle(task: Task) -> None:
    """Record and report a task that has ended. A pause is reported once the run is saved."""
    run = task.run
    try:
        run.record(task)
    except UnsavableValueError as error:
        task.error = error
        run.record(task)
    is_reported = isinstance(task.error, Exception) and not isinstance(task.error, GraphBubbleUp)
    if run.observer is not None and (is_reported or not (task.error or task.stand_in)):
        run.observer.task_ended(task)
