"""What a tool, and a wrapper around it, is told about one call."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _DirectlyInjectedToolArg
from pydantic_core import core_schema
from typing_extensions import TypedDict, TypeVar

from stepgraph.observers.tools import emit_output_delta
from stepgraph.runtime import ExecutionInfo, ServerInfo
from stepgraph.types import Command, StreamWriter

if TYPE_CHECKING:
    from stepgraph.store.base import BaseStore
else:
    BaseStore = Any  # pydantic resolves these annotations when a tool takes a runtime

ContextT = TypeVar("ContextT", default=None)
StateT = TypeVar("StateT", default=dict[str, Any])


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """Given to a tool parameter of this type. The model neither sees nor fills that parameter.

    Attributes:
        state: The graph's state when the call began.
        context: The run's `context=` argument.
        stream_writer: Sends a chunk to `stream_mode="custom"`.
        tools: Every tool of the node.
    """

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None

    def emit_output_delta(self, delta: Any) -> None:
        """Send part of the tool's output to `stream_mode="tools"`, if anyone is listening."""
        emit_output_delta(delta)

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        # LangChain validates and dumps a tool's arguments. Neither should walk the whole state.
        unread = core_schema.plain_serializer_function_ser_schema(lambda _runtime: None)
        return core_schema.any_schema(serialization=unread)


@dataclass
class ToolCallRequest:
    """One call, as `wrap_tool_call` receives it. `tool` is `None` if the node has no such tool."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]

    def override(self, **overrides: Any) -> ToolCallRequest:
        """Return a copy with some fields changed. A new `state` reaches the tool too."""
        runtime = overrides.get("runtime", self.runtime)
        if "state" in overrides and isinstance(runtime, ToolRuntime):
            overrides["runtime"] = replace(runtime, state=overrides["state"])
        return replace(self, **overrides)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            advice = f"Assigning to request.{name} is deprecated; use request.override({name}=...)."
            warnings.warn(advice, DeprecationWarning, stacklevel=2)
        self.__dict__[name] = value


# The functional form, because a class body would mangle the name `__type`.
ToolCallWithContext = TypedDict(
    "ToolCallWithContext",
    {"__type": Literal["tool_call_with_context"], "tool_call": ToolCall, "state": Any},
)
"""A `Send` argument for `ToolNode`: one call, and the state that the tool is to see."""

_Reply: TypeAlias = ToolMessage | Command[Any]
ToolCallWrapper: TypeAlias = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], _Reply]], _Reply
]
AsyncToolCallWrapper: TypeAlias = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], Awaitable[_Reply]]], Awaitable[_Reply]
]
