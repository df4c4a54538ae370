"""Refusing a timeout that could not be kept."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase

from stepgraph._runnable import RunnableCallable


def refuse_sync_timeout(name: str, runnable: Any, kind: str = "Node") -> None:
    """Explain that sync code cannot have a timeout, since a thread cannot be stopped."""
    if _is_sync(runnable):
        raise ValueError(
            f"{kind} {name!r} is sync, and timeouts are only supported for async nodes."
        )


def _is_sync(runnable: Any) -> bool:
    if isinstance(runnable, RunnableCallable | RunnableLambda):
        return getattr(runnable, "afunc", None) is None
    if isinstance(runnable, RunnableSequence):
        return any(map(_is_sync, runnable.steps))
    if isinstance(runnable, RunnableParallel):
        return any(map(_is_sync, runnable.steps__.values()))
    return isinstance(runnable, RunnableBindingBase) and _is_sync(runnable.bound)
