"""The node that runs the tool calls in a model's message."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from pydantic import ValidationError

from stepgraph._runnable import RunnableCallable
from stepgraph._task import task_of
from stepgraph.constants import END
from stepgraph.drivers.asynchronous import in_thread
from stepgraph.prebuilt._batch import arun_calls, run_calls
from stepgraph.prebuilt._binding import BoundTool
from stepgraph.prebuilt._injection import InjectedState, InjectedStore
from stepgraph.prebuilt._replies import Reply, combine_replies, msg_content_output, validate_output
from stepgraph.prebuilt._request import (
    AsyncToolCallWrapper,
    ToolCallRequest,
    ToolCallWithContext,
    ToolCallWrapper,
    ToolRuntime,
)
from stepgraph.prebuilt._tool_errors import (
    INVALID_TOOL_NAME_ERROR_TEMPLATE,
    TOOL_CALL_ERROR_TEMPLATE,
    TOOL_INVOCATION_ERROR_TEMPLATE,
    ErrorHandling,
    ToolInvocationError,
    bad_arguments,
    describe,
    error_reply,
    handled_types,
    is_control_flow,
    report_bad_arguments,
    unknown_tool_reply,
)
from stepgraph.runtime import Runtime

__all__ = [
    "INVALID_TOOL_NAME_ERROR_TEMPLATE",
    "TOOL_CALL_ERROR_TEMPLATE",
    "TOOL_INVOCATION_ERROR_TEMPLATE",
    "AsyncToolCallWrapper",
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolCallWithContext",
    "ToolCallWrapper",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "msg_content_output",
    "tools_condition",
]

_NOT_GIVEN = object()


class _Batch(NamedTuple):
    """One input of the node. `key` is `None` if the state is a bare list of messages."""

    calls: Sequence[ToolCall]
    state: Any
    key: str | None
    runtime: Runtime[Any]


class ToolNode(RunnableCallable):
    """Runs the tool calls of the last `AIMessage` side by side, and returns their replies.

    The input is a state with messages, a list of messages, or a list of tool calls. Each call has
    its own interrupts, and a call that finished is not run again when another one is resumed.

    Args:
        tools: LangChain tools, or functions with docstrings.
        handle_tool_errors: Which exceptions become a message to the model instead of failing the
            run. By default only arguments that do not fit the schema. `True` is all and `False`
            none; a class or tuple picks some; a string is the message for all; a function writes
            the message for the exceptions that its parameter is annotated with.
        messages_key: The state's key for messages.
        wrap_tool_call: `wrap(request, execute)` runs in place of each call. It may change the
            request, call `execute(request)` any number of times, and change the reply.
        awrap_tool_call: Its async form. Without it, async runs use `wrap_tool_call` on a thread.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: ErrorHandling = report_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: ToolCallWrapper | None = None,
        awrap_tool_call: AsyncToolCallWrapper | None = None,
    ) -> None:
        super().__init__(self._func, self._afunc, name=name, tags=tags, trace=False)
        made = [tool if isinstance(tool, BaseTool) else as_tool(tool) for tool in tools]
        self._tools_by_name = {tool.name: tool for tool in made}
        self._bound = {tool.name: BoundTool(tool) for tool in made}
        self._handle_tool_errors = handle_tool_errors
        self._messages_key = messages_key
        self._wrap_tool_call = wrap_tool_call
        self._awrap_tool_call = awrap_tool_call

    @property
    def tools_by_name(self) -> dict[str, BaseTool]:
        """The node's tools."""
        return self._tools_by_name

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        batch = self._read(input, runtime)
        return combine_replies(
            run_calls(batch.calls, config, partial(self._handle_call, batch)), batch.key
        )

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        batch = self._read(input, runtime)
        replies = await arun_calls(batch.calls, config, partial(self._ahandle_call, batch))
        return combine_replies(replies, batch.key)

    def _read(self, input: Any, runtime: Runtime[Any]) -> _Batch:
        key = self._messages_key
        if isinstance(input, dict) and input.get("__type") == "tool_call_with_context":
            return _Batch([input["tool_call"]], input["state"], key, runtime)
        is_list = isinstance(input, list)
        messages = messages_in(input, key, "ToolNode")
        if is_list and isinstance(input[-1], dict) and input[-1].get("type") == "tool_call":
            return _Batch(input, _NOT_GIVEN, key, runtime)
        for message in reversed(messages):
            if isinstance(message, AIMessage):
                return _Batch(message.tool_calls, input, None if is_list else key, runtime)
        raise ValueError("ToolNode runs the calls of the last AIMessage, but was given none.")

    def _handle_call(self, batch: _Batch, call: ToolCall, config: RunnableConfig) -> Reply:
        config = _config_for(call, config)
        if self._wrap_tool_call is None:
            return self._execute(batch, config, self._request(batch, call, config, wrapped=False))
        request = self._request(batch, call, config, wrapped=True)
        execute: Any = partial(self._execute, batch, config)
        try:
            return self._wrap_tool_call(request, execute)
        except Exception as error:
            return self._wrapper_failed(request.tool_call, error)

    async def _ahandle_call(self, batch: _Batch, call: ToolCall, config: RunnableConfig) -> Reply:
        if self._awrap_tool_call is None and self._wrap_tool_call is not None:
            return await in_thread(partial(self._handle_call, batch, call, config))
        config = _config_for(call, config)
        request = self._request(batch, call, config, wrapped=self._awrap_tool_call is not None)
        if self._awrap_tool_call is None:
            return await self._aexecute(batch, config, request)
        execute: Any = partial(self._aexecute, batch, config)
        try:
            return await self._awrap_tool_call(request, execute)
        except Exception as error:
            return self._wrapper_failed(request.tool_call, error)

    def _request(
        self, batch: _Batch, call: ToolCall, config: RunnableConfig, *, wrapped: bool
    ) -> ToolCallRequest:
        tool = self.tools_by_name.get(call["name"])
        if not wrapped and (tool is None or not self._bind(tool).injection.filled):
            # Neither a wrapper nor the tool will read the state or the runtime.
            return ToolCallRequest(call, tool, None, None)  # type: ignore[arg-type]
        state = batch.state
        if state is _NOT_GIVEN:
            task = task_of(config)
            state = {} if task is None else task.read_state()
        runtime = ToolRuntime(
            state=state,
            context=batch.runtime.context,
            config=config,
            stream_writer=batch.runtime.stream_writer,
            tool_call_id=call["id"],
            store=batch.runtime.store,
            tools=list(self.tools_by_name.values()),
            execution_info=batch.runtime.execution_info,
            server_info=batch.runtime.server_info,
        )
        return ToolCallRequest(call, tool, state, runtime)

    def _bind(self, tool: BaseTool) -> BoundTool:
        bound = self._bound.get(tool.name)
        if bound is None or not bound.is_current(tool):
            bound = BoundTool(tool)
            if self.tools_by_name.get(tool.name) is tool:
                self._bound[tool.name] = bound
        return bound

    def _prepare(self, request: ToolCallRequest) -> tuple[BoundTool, dict[str, Any]] | ToolMessage:
        call = request.tool_call
        if request.tool is not None:
            bound = self._bind(request.tool)
            return bound, bound.injection.arguments(
                call["args"], request.runtime, self._messages_key
            )
        if call["name"] in self.tools_by_name:
            raise TypeError(
                f"The request for {call['name']!r} has no tool. A wrapper that renames a call "
                "must pass tool= to request.override() as well."
            )
        return unknown_tool_reply(call, self.tools_by_name)

    def _execute(self, batch: _Batch, config: RunnableConfig, request: ToolCallRequest) -> Reply:
        prepared = self._prepare(request)
        if not isinstance(prepared, tuple):
            return prepared
        (bound, arguments), call = prepared, request.tool_call
        try:
            return validate_output(bound.call(call, arguments, config), call, batch.key)
        except Exception as error:
            return self._tool_failed(bound, call, error)

    async def _aexecute(
        self, batch: _Batch, config: RunnableConfig, request: ToolCallRequest
    ) -> Reply:
        prepared = self._prepare(request)
        if not isinstance(prepared, tuple):
            return prepared
        (bound, arguments), call = prepared, request.tool_call
        try:
            return validate_output(await bound.acall(call, arguments, config), call, batch.key)
        except Exception as error:
            return self._tool_failed(bound, call, error)

    def _tool_failed(self, bound: BoundTool, call: ToolCall, error: Exception) -> ToolMessage:
        if is_control_flow(error):
            raise error
        if isinstance(error, ValidationError):
            error = bad_arguments(call, error, bound.injection.filled)
        if not isinstance(error, handled_types(self._handle_tool_errors)):
            raise error
        return error_reply(call, describe(error, self._handle_tool_errors))

    def _wrapper_failed(self, call: ToolCall, error: Exception) -> ToolMessage:
        # As in LangGraph, the exception classes of `handle_tool_errors` do not narrow this.
        if is_control_flow(error) or not self._handle_tool_errors:
            raise error
        return error_reply(call, describe(error, self._handle_tool_errors))


def _config_for(call: ToolCall, config: RunnableConfig) -> RunnableConfig:
    own = ensure_config(config)
    own["metadata"]["lc_tool_call_id"] = call["id"]
    return own


def messages_in(state: Any, key: str, reader: str) -> Sequence[Any]:
    """Return the messages of a state, which may be a dict, an object or the list itself."""
    if isinstance(state, list):
        messages: Any = state
    else:
        messages = state.get(key) if isinstance(state, dict) else getattr(state, key, None)
    if not messages:
        raise ValueError(f"{reader} found no messages: give it a list, or a state with {key!r}.")
    return messages  # type: ignore[no-any-return]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node `"tools"` if the last message calls any, otherwise to the end."""
    last = messages_in(state, messages_key, "tools_condition")[-1]
    return "tools" if getattr(last, "tool_calls", None) else END
