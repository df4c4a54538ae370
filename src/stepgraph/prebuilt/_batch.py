"""Runs the tool calls of one message in parallel. Each call's result is saved separately."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig

from stepgraph._task import Part, task_of
from stepgraph.drivers.threads import Workers
from stepgraph.errors import GraphInterrupt
from stepgraph.types import Wait

T = TypeVar("T")


def run_calls(
    calls: Sequence[ToolCall],
    config: RunnableConfig,
    work: Callable[[ToolCall, RunnableConfig], T],
) -> list[T]:
    """Return `work` of each call, in order. Several calls overlap on threads."""
    if len(calls) <= 1:
        return [work(call, config) for call in calls]
    workers = Workers(config.get("max_concurrency"))
    futures = [
        workers.submit(partial(part.run, config, partial(work, call)))
        for call, part in zip(calls, _parts(calls, config), strict=True)
    ]
    try:
        return _results([future.exception() or future.result() for future in futures])
    finally:
        for future in futures:  # After Ctrl-C, do not start the calls that are still queued.
            future.cancel()


async def arun_calls(
    calls: Sequence[ToolCall],
    config: RunnableConfig,
    work: Callable[[ToolCall, RunnableConfig], Awaitable[T]],
) -> list[T]:
    """Async form of `run_calls`."""
    if len(calls) <= 1:
        return [await work(call, config) for call in calls]
    slots = asyncio.Semaphore(config.get("max_concurrency") or len(calls))

    async def run_limited(call: ToolCall, part: Part) -> T:
        async with slots:
            return await part.arun(config, partial(work, call))

    running = map(run_limited, calls, _parts(calls, config))
    return _results(await asyncio.gather(*running, return_exceptions=True))


def _results(outcomes: list[Any]) -> list[Any]:
    """Return the results, or raise the first error or interrupt in call order, as in LangGraph.

    The waits of later calls join that interrupt, since their time runs from when they are stored.
    """
    raised = [each for each in outcomes if isinstance(each, BaseException)]
    if not raised:
        return outcomes
    first, *later = raised
    asked = (q for each in later if isinstance(each, GraphInterrupt) for q in each.args[0])
    if isinstance(first, GraphInterrupt) and (waits := [q for q in asked if isinstance(q, Wait)]):
        raise GraphInterrupt((*first.args[0], *waits))
    raise first


def _parts(calls: Sequence[ToolCall], config: RunnableConfig) -> Sequence[Part]:
    task = task_of(config)
    if task is None:
        return [_OutsideGraph()] * len(calls)
    return task.parts([_identity(position, call) for position, call in enumerate(calls)])


def _identity(position: int, call: ToolCall) -> str:
    # The key must be the same in another process, so it cannot use an object's `repr`.
    fields = [position, call["name"], call["id"], call["args"]]
    return json.dumps(fields, skipkeys=True, default=lambda value: type(value).__name__)


class _OutsideGraph:
    """A call made outside any graph."""

    def run(self, config: RunnableConfig, work: Callable[[RunnableConfig], T]) -> T:
        return work(config)

    async def arun(
        self, config: RunnableConfig, work: Callable[[RunnableConfig], Awaitable[T]]
    ) -> T:
        return await work(config)
