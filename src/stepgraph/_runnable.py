"""A user's function as a Runnable that is given `config`, `runtime` and the like by name."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables import base as runnables
from langchain_core.runnables.config import ensure_config, run_in_executor

from stepgraph._task import plain_config, task_of
from stepgraph.runtime import runtime_of

# Parameter name -> text that its annotation, if it has one, must contain.
_INJECTED: dict[str, str | tuple[str, ...]] = {
    "config": "RunnableConfig",
    "writer": ("StreamWriter", "Callable"),
    "store": "Store",
    "error": "NodeError",
    "runtime": "",
    "previous": "",
}


class RunnableCallable(Runnable[Any, Any]):
    """Wraps a function, a coroutine function, or one of each.

    Args:
        trace: Whether a call is a run of its own in traces.
        recurse: Whether a Runnable that the function returns is invoked on the same input.
        explode_args: Whether the input is a pair `(args, kwargs)` to call the function with.
        kwargs: Passed to the function on every call.
    """

    def __init__(
        self,
        func: Callable[..., Any] | None,
        afunc: Callable[..., Awaitable[Any]] | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        trace: bool = True,
        recurse: bool = True,
        explode_args: bool = False,
        **kwargs: Any,
    ) -> None:
        either = func or afunc
        if either is None:
            raise ValueError("RunnableCallable needs func, afunc or both.")
        own_name = getattr(either, "__name__", None)
        self.name = name or (None if own_name == "<lambda>" else own_name)
        self.func = func
        self.afunc = afunc
        self.tags = tags
        self.trace = trace
        self.recurse = recurse
        self.explode_args = explode_args
        self.kwargs = kwargs
        self.wants = _injected_parameters(either, skip_first=not explode_args)
        self.is_blocking = False  # whether `afunc` only hands sync code to an executor
        self.takes_only_input = not (self.wants or kwargs or explode_args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.get_name()})"

    def _arguments(
        self, input: Any, config: Mapping[str, Any], given: Mapping[str, Any] | None = None
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return the positional and keyword arguments for one call."""
        args, own = input if self.explode_args else ((input,), {})
        kwargs = {**self.kwargs, **own, **(given or {})}
        for name, position in self.wants.items():
            if name not in kwargs and position >= len(args):
                kwargs[name] = _injected(name, config)
        return args, kwargs

    def _named_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of a call by name, for a trace."""
        try:
            signature = inspect.signature(cast(Any, self.func or self.afunc))
            return dict(signature.bind_partial(*args, **kwargs).arguments)
        except (TypeError, ValueError):  # the call itself will say what is wrong
            return {"args": args, **kwargs}

    def _sync_function(self) -> Callable[..., Any]:
        """Return the function, or explain that there is only a coroutine function."""
        if self.func is None:
            raise TypeError(
                f"No synchronous function for {self.get_name()!r}: it is async, so run the graph "
                "with ainvoke() or astream()."
            )
        return self.func

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Call the function."""
        func = self._sync_function()

        def call(input: Any) -> Any:  # As in LangGraph, it gets the caller's config, not a child.
            args, named = self._arguments(input, config or {}, kwargs)
            return func(*args, **named)

        config = config or ensure_config()
        if self.trace:
            result = self._call_with_config(cast(Any, call), input, self._tagged(config))
        else:
            result = call(input)
        return result.invoke(input, config) if self._defers_to(result) else result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Await the coroutine function, or else call the function in a thread."""
        afunc = self.afunc
        if afunc is None:
            return await run_in_executor(config, self.invoke, input, config, **kwargs)

        async def call(input: Any) -> Any:
            args, named = self._arguments(input, config or {}, kwargs)
            return await afunc(*args, **named)

        config = config or ensure_config()
        if self.trace:
            result = await self._acall_with_config(cast(Any, call), input, self._tagged(config))
        else:
            result = await call(input)
        return await result.ainvoke(input, config) if self._defers_to(result) else result

    def _defers_to(self, result: Any) -> bool:
        """Tell whether `result` is a Runnable to invoke in this one's place."""
        return self.recurse and isinstance(result, Runnable)

    def _tagged(self, config: RunnableConfig) -> RunnableConfig:
        return {**config, "tags": [*config.get("tags", ()), *(self.tags or ())]}


def _injected(name: str, config: Mapping[str, Any]) -> Any:
    if name == "config":
        return plain_config(config)
    if name == "error":
        return task.handled_error() if (task := task_of(config)) else None
    runtime = runtime_of(config)
    if name == "runtime":
        return runtime
    return runtime.stream_writer if name == "writer" else getattr(runtime, name)


def _injected_parameters(func: Callable[..., Any], *, skip_first: bool) -> dict[str, float]:
    """Return the parameters that we supply, each with its position (infinite if keyword-only)."""
    if type(func) is FunctionType and not func.__dict__:
        code = func.__code__  # `inspect.signature` would be most of the cost of adding a node
        if _INJECTED.keys().isdisjoint(
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        ):
            return {}
    try:
        parameters = list(inspect.signature(func).parameters.values())
    except ValueError:  # a builtin
        return {}
    already_bound = func.keywords if isinstance(func, partial) else ()
    return {
        parameter.name: float("inf") if parameter.kind is parameter.KEYWORD_ONLY else position
        for position, parameter in enumerate(parameters)
        if position >= skip_first
        and parameter.name in _INJECTED
        and parameter.name not in already_bound
        and _asks_for_injection(parameter, must_be_given=skip_first)
    }


def _asks_for_injection(parameter: inspect.Parameter, *, must_be_given: bool) -> bool:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    if parameter.annotation is parameter.empty:
        return True
    if must_be_given and parameter.default is parameter.empty:
        return True
    expected = _INJECTED[parameter.name]
    words = (expected,) if isinstance(expected, str) else expected
    return any(word in str(parameter.annotation) for word in words)


def is_async_callable(thing: Any) -> bool:
    """Tell whether calling `thing` gives a coroutine."""
    return inspect.iscoroutinefunction(thing) or inspect.iscoroutinefunction(type(thing).__call__)


def coerce_to_runnable(thing: Any, *, name: str | None, trace: bool) -> Runnable[Any, Any]:
    """Return `thing`, which is a Runnable, a callable or a dict of them, as a Runnable."""
    if type(thing) is not FunctionType and isinstance(thing, Runnable):
        return thing
    if inspect.isgeneratorfunction(thing) or inspect.isasyncgenfunction(thing):
        return RunnableLambda(thing, name=name)
    if not callable(thing):
        return cast("Runnable[Any, Any]", runnables.coerce_to_runnable(thing))
    if is_async_callable(thing):
        return RunnableCallable(None, thing, name=name, trace=trace)
    return RunnableCallable(thing, name=name, trace=trace)


def as_action(runnable: Runnable[Any, Any]) -> RunnableCallable:
    """Return what the engine calls to run `runnable`, bypassing `invoke` where that is the same."""
    kind = type(runnable)
    unchanged = kind.invoke is RunnableCallable.invoke and kind.ainvoke is RunnableCallable.ainvoke
    if unchanged and not cast(RunnableCallable, runnable).trace:
        return cast(RunnableCallable, runnable)
    action = RunnableCallable(
        lambda input, **given: runnable.invoke(input, given["config"]),
        lambda input, **given: runnable.ainvoke(input, given["config"]),
        name=runnable.get_name(),
        trace=False,
        recurse=False,
    )
    action.wants, action.takes_only_input = {"config": 1}, False
    action.is_blocking = kind is RunnableLambda and not hasattr(runnable, "afunc")
    return action
