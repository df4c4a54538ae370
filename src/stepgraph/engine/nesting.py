"""Finding the graph that a node runs, which may mean reading the node's source."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence
from langchain_core.runnables.utils import get_function_nonlocals

from stepgraph._runnable import RunnableCallable


def graphs_in(runnable: Any) -> list[Any]:
    """Return the first graph that `runnable` is or names, among those that keep checkpoints."""
    candidates, seen = [runnable], set()
    for each in candidates:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, Runnable) and hasattr(type(each), "get_state_history"):
            if getattr(each, "checkpointer", None) is not False:
                return [each]
        elif isinstance(each, RunnableSequence):
            candidates += each.steps
        elif isinstance(each, RunnableLambda):
            candidates += each.deps
        elif isinstance(each, RunnableCallable):
            for func in filter(None, (each.func, each.afunc)):
                # A name such as `child.invoke` gives the method, whose owner is the graph.
                candidates += [getattr(v, "__self__", v) for v in get_function_nonlocals(func)]
    return []
