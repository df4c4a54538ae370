"""The arguments of a tool that the graph fills in, rather than the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import (
    _DirectlyInjectedToolArg,
    _is_injected_arg_type,
    get_all_basemodel_annotations,
)
from langchain_core.utils.pydantic import get_fields

from stepgraph.prebuilt._request import ToolRuntime

_ABSENT = object()


class InjectedState(InjectedToolArg):
    """`Annotated[T, InjectedState]` gives a tool the state; `InjectedState("key")`, one key."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` gives a tool the graph's store."""


def _markers(annotation: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Return the subclasses and instances of `kind` that `annotation` is made of."""
    return [
        part
        for part in _parts(annotation)
        if (issubclass(part, kind) if isinstance(part, type) else isinstance(part, kind))
    ]


def _parts(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        for argument in get_args(annotation):
            yield from _parts(argument)
    else:
        yield origin or annotation


def type_hints(function: Callable[..., Any] | None) -> dict[str, Any] | None:
    """Return the hints of a function's parameters, or `None` if they cannot be resolved."""
    try:
        hints = get_type_hints(function, include_extras=True)
    except (NameError, TypeError):
        return None
    hints.pop("return", None)
    return hints


def refuse_langgraph_object(value: Any, role: str) -> None:
    """Raise if `value`, a class or instance, belongs to the real LangGraph."""
    kind = value if isinstance(value, type) else type(value)
    if kind.__module__.startswith("langgraph."):
        raise TypeError(
            f"{role} LangGraph's {kind.__name__}, but this ToolNode is stepgraph's: the two "
            "engines are mixed. Import the name from stepgraph, or call "
            "stepgraph.compat.install() before anything imports langgraph or langchain."
        )


class Injection:
    """Which of one tool's parameters receive the state, the store and the runtime."""

    def __init__(self, tool: BaseTool) -> None:
        schema = tool.get_input_schema()
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        annotations = (type_hints(function) or {}) | get_all_basemodel_annotations(schema)
        self._tool = tool.name
        self._state: dict[str, str | None] = {}
        self._store: list[str] = []
        self._runtime: list[str] = []
        self._hidden: set[str] = set()
        self._optional = {name for name, info in get_fields(schema).items() if _has_default(info)}
        for name, annotation in annotations.items():
            self._classify(name, annotation)
        self.filled = frozenset((*self._state, *self._store, *self._runtime))

    def _classify(self, name: str, annotation: Any) -> None:
        for marker in _markers(annotation, (InjectedToolArg, _DirectlyInjectedToolArg)):
            refuse_langgraph_object(marker, f"Parameter {name!r} of tool {self._tool!r} uses")
        if _is_injected_arg_type(annotation):
            self._hidden.add(name)
        state, store = _markers(annotation, InjectedState), _markers(annotation, InjectedStore)
        if len(state) > 1 or len(store) > 1:
            raise ValueError(
                f"Parameter {name!r} of tool {self._tool!r} is marked as injected more than once."
            )
        if name == "runtime" or _markers(annotation, ToolRuntime):
            self._runtime.append(name)
        elif store:
            self._store.append(name)
        elif state:
            self._state[name] = getattr(state[0], "field", None)

    def arguments(
        self, given: Mapping[str, Any], runtime: ToolRuntime[Any, Any] | None, messages_key: str
    ) -> dict[str, Any]:
        """Return a call's full arguments. `runtime` is read only if something is `filled`.

        What the model wrote for an injected parameter is dropped: it must not choose those.
        """
        arguments = {name: value for name, value in given.items() if name not in self._hidden}
        if runtime is None or not self.filled:
            return arguments
        if self._state:
            arguments.update(self._from_state(runtime.state, messages_key))
        if self._store and runtime.store is None:
            raise ValueError(
                f"Tool {self._tool!r} takes an InjectedStore, but there is no store. "
                "Pass one to compile(store=...)."
            )
        arguments.update(dict.fromkeys(self._store, runtime.store))
        arguments.update(dict.fromkeys(self._runtime, runtime))
        return arguments

    def _from_state(self, state: Any, messages_key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(state, list):
            if others := sorted({key for key in self._state.values() if key} - {messages_key}):
                raise ValueError(
                    f"Tool {self._tool!r} needs the state keys {others}, but the ToolNode was "
                    "given only a list of messages."
                )
            state = {messages_key: state}
        is_dict = isinstance(state, dict)
        for name, key in self._state.items():
            if not key:
                yield name, state
                continue
            value = state.get(key, _ABSENT) if is_dict else getattr(state, key, _ABSENT)
            if value is not _ABSENT:
                yield name, value
            elif name not in self._optional:
                raise (KeyError if is_dict else AttributeError)(
                    f"Tool {self._tool!r} needs the state key {key!r}, which is not set. "
                    f"Set it, or give the parameter {name!r} a default."
                )


def _has_default(field: Any) -> bool:
    # Pydantic 1 has an attribute where Pydantic 2 has a method.
    return not (field.is_required() if hasattr(field, "is_required") else field.required)
