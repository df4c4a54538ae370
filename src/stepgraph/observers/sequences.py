"""A node that is a chain, `prompt | model | parser`: in a trace, its steps are the node's own."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import patch_config

from stepgraph._runnable import RunnableCallable

Steps = Sequence[Runnable[Any, Any]]


def stepwise(steps: Steps, span: Any, *, is_streamed: bool) -> RunnableCallable:
    """Return what runs `steps` directly below `span`. Streamed, each feeds the next as it goes."""

    def configs(config: RunnableConfig) -> list[RunnableConfig]:
        children = (span.get_child(f"seq:step:{number + 1}") for number in range(len(steps)))
        return [patch_config(config, callbacks=child) for child in children]

    def invoke(input: Any, config: RunnableConfig) -> Any:
        for step, own in zip(steps, configs(config), strict=True):
            input = step.invoke(input, own)
        return input

    async def ainvoke(input: Any, config: RunnableConfig) -> Any:
        (first, first_config), *rest = zip(steps, configs(config), strict=True)
        if is_streamed:
            chunks = first.astream(input, first_config)
            for step, own in rest:
                chunks = step.atransform(chunks, own)
            return await _added_up(chunks)
        for step, own in ((first, first_config), *rest):
            input = await step.ainvoke(input, own)
        return input

    return RunnableCallable(invoke, ainvoke, trace=False, recurse=False)


async def _added_up(chunks: AsyncIterator[Any]) -> Any:
    total = None
    async for chunk in chunks:
        try:
            total = chunk if total is None else total + chunk
        except TypeError:  # each chunk is then the whole so far, as a JSON parser's are
            total = chunk
    return total
