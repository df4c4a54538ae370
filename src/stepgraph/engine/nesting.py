"""Finding the graph that a node runs, for drawings and snapshots. Running needs none of it."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence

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
        elif isinstance(each, RunnableCallable | RunnableLambda):
            for side in ("func", "afunc"):
                candidates += _named_by(inspect.unwrap(getattr(each, side, None)))  # type: ignore[arg-type]
    return []


def _named_by(func: Any) -> Iterator[Any]:
    """Yield what a function's global and enclosed names stand for, with any attributes looked up.

    For `agents.child.invoke(state)`, that is `agents.child`, the method's owner. The names
    come from the compiled code, so this needs no source file and does no IO.
    """
    if not hasattr(func, "__code__"):
        return
    enclosed = closure_of(func)
    codes, value = [func.__code__], None
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)  # nested functions and comprehensions
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                owner, value = value, None
                with suppress(Exception):  # a property may raise anything
                    value = getattr(owner, step.argval)
            elif step.opname != "EXTENDED_ARG":
                yield value.__self__ if inspect.ismethod(value) else value
                scope = {"LOAD_GLOBAL": func.__globals__, "LOAD_DEREF": enclosed}.get(step.opname)
                value = None if scope is None else scope.get(step.argval)


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the variables that a function has from the functions around it."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            found[name] = cell.cell_contents
    return found
