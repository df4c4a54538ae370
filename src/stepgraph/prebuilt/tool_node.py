"""The node that runs the tool calls in a model's message."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from pydantic import ValidationError

from stepgraph import _telemetry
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
    TOOL_EXECUTION_ERROR_TEMPLATE,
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
    "TOOL_EXECUTION_ERROR_TEMPLATE",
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

_InputType: TypeAlias = Literal["list", "dict", "tool_calls"]
_Runtime: TypeAlias = ToolRuntime[Any, Any]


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
        calls, input_type = self._parse_input(input)

        def run(call: ToolCall, config: RunnableConfig) -> Reply:
            return self._run_one(call, input_type, self._runtime_for(call, input, config, runtime))

        return combine_replies(run_calls(calls, config, run), self._key(input_type))

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        calls, input_type = self._parse_input(input)

        def run(call: ToolCall, config: RunnableConfig) -> Awaitable[Reply]:
            return self._arun_one(call, input_type, self._runtime_for(call, input, config, runtime))

        return combine_replies(await arun_calls(calls, config, run), self._key(input_type))

    # The next six methods have LangGraph's names and parameters. Libraries call and override them,
    # and monitoring agents wrap them, some in order to block a call. Every call must pass through.

    def _parse_input(self, input: Any) -> tuple[Sequence[ToolCall], _InputType]:
        if _has_context(input):
            return [input["tool_call"]], "tool_calls"
        messages = messages_in(input, self._messages_key, "ToolNode")
        if _is_list_of_calls(input):
            return input, "tool_calls"
        for message in reversed(messages):
            if isinstance(message, AIMessage):
                return message.tool_calls, "list" if isinstance(input, list) else "dict"
        raise ValueError("ToolNode runs the calls of the last AIMessage, but was given none.")

    def _run_one(self, call: ToolCall, input_type: _InputType, tool_runtime: _Runtime) -> Reply:
        return self._run_wrapped(self._request(call, tool_runtime), input_type)

    async def _arun_one(
        self, call: ToolCall, input_type: _InputType, tool_runtime: _Runtime
    ) -> Reply:
        request, config = self._request(call, tool_runtime), tool_runtime.config
        if self._awrap_tool_call is None:
            if self._wrap_tool_call is not None:
                return await in_thread(partial(self._run_wrapped, request, input_type))
            return await self._execute_tool_async(request, input_type, config)
        execute: Any = partial(self._execute_tool_async, input_type=input_type, config=config)
        try:
            return await self._awrap_tool_call(request, execute)
        except Exception as error:
            return self._wrapper_failed(request.tool_call, error)

    def _execute_tool_sync(
        self, request: ToolCallRequest, input_type: _InputType, config: RunnableConfig
    ) -> Reply:
        call = request.tool_call
        if request.tool is None:
            return self._unknown_tool(call)
        bound = self._bind(request.tool)
        arguments = self._inject_tool_args(call, request.runtime, request.tool)["args"]
        try:
            with _telemetry.tool_call(call, config) as noted:
                output = noted(bound.call(call, arguments, config))
            return validate_output(output, call, self._key(input_type))
        except Exception as error:
            return self._tool_failed(bound, call, error)

    async def _execute_tool_async(
        self, request: ToolCallRequest, input_type: _InputType, config: RunnableConfig
    ) -> Reply:
        call = request.tool_call
        if request.tool is None:
            return self._unknown_tool(call)
        bound = self._bind(request.tool)
        arguments = self._inject_tool_args(call, request.runtime, request.tool)["args"]
        try:
            with _telemetry.tool_call(call, config) as noted:
                output = noted(await bound.acall(call, arguments, config))
            return validate_output(output, call, self._key(input_type))
        except Exception as error:
            return self._tool_failed(bound, call, error)

    def _inject_tool_args(
        self, tool_call: ToolCall, tool_runtime: _Runtime, tool: BaseTool | None = None
    ) -> ToolCall:
        """Return a copy of the call that also has the arguments which the graph fills in."""
        if not isinstance(tool, BaseTool):
            tool = self.tools_by_name.get(tool_call["name"])
        if tool is None:
            return tool_call
        injection = self._bind(tool).injection
        arguments = injection.arguments(tool_call["args"], tool_runtime, self._messages_key)
        return {**tool_call, "args": arguments}

    def _run_wrapped(self, request: ToolCallRequest, input_type: _InputType) -> Reply:
        config = request.runtime.config
        if self._wrap_tool_call is None:
            return self._execute_tool_sync(request, input_type, config)
        execute: Any = partial(self._execute_tool_sync, input_type=input_type, config=config)
        try:
            return self._wrap_tool_call(request, execute)
        except Exception as error:
            return self._wrapper_failed(request.tool_call, error)

    def _key(self, input_type: _InputType) -> str | None:
        """Return the state's key for messages, or `None` if the state is itself the list."""
        return None if input_type == "list" else self._messages_key

    def _runtime_for(
        self, call: ToolCall, input: Any, config: RunnableConfig, runtime: Runtime[Any]
    ) -> _Runtime:
        config = ensure_config(config)
        config["metadata"]["lc_tool_call_id"] = call["id"]
        state = input["state"] if _has_context(input) else input
        if _is_list_of_calls(input):  # A `Send` that leaves the state out.
            task = task_of(config)
            state = {} if task is None else task.read_state()
        return ToolRuntime(
            state=state,
            context=runtime.context,
            config=config,
            stream_writer=runtime.stream_writer,
            tool_call_id=call["id"],
            store=runtime.store,
            tools=list(self.tools_by_name.values()),
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )

    def _request(self, call: ToolCall, runtime: _Runtime) -> ToolCallRequest:
        return ToolCallRequest(call, self.tools_by_name.get(call["name"]), runtime.state, runtime)

    def _bind(self, tool: BaseTool) -> BoundTool:
        bound = self._bound.get(tool.name)
        if bound is None or not bound.is_current(tool):
            bound = BoundTool(tool)
            if self.tools_by_name.get(tool.name) is tool:
                self._bound[tool.name] = bound
        return bound

    def _unknown_tool(self, call: ToolCall) -> ToolMessage:
        if call["name"] in self.tools_by_name:
            raise TypeError(
                f"The request for {call['name']!r} has no tool. A wrapper that renames a call "
                "must pass tool= to request.override() as well."
            )
        return unknown_tool_reply(call, self.tools_by_name)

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


def _has_context(input: Any) -> bool:
    return isinstance(input, dict) and input.get("__type") == "tool_call_with_context"


def _is_list_of_calls(input: Any) -> bool:
    last = input[-1] if isinstance(input, list) else None
    return isinstance(last, dict) and last.get("type") == "tool_call"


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
