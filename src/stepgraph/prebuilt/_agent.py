"""The nodes and routers of the tool-calling agent."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig

from stepgraph.constants import END
from stepgraph.prebuilt._models import chat_model_of, field_of
from stepgraph.runtime import Runtime
from stepgraph.types import Send

# Programs recognise this reply by its opening words, so those are LangGraph's.
OUT_OF_STEPS = "Sorry, need more steps than the recursion limit allows."


@dataclass(frozen=True, kw_only=True)
class Agent:
    """An agent's settings. Its methods are the graph's nodes and routers.

    Attributes:
        model: A runnable, or a function of the state and runtime that returns one.
        return_direct: The tools whose reply ends the run.
        entry: The node that begins a turn of the model.
        exit: Where the run goes when the model calls no tool.
        one_task_per_call: Whether each tool call is a task of its own, rather than part of one.
    """

    model: Any
    prompt: Runnable[Any, Any]
    response_format: Any
    name: str | None
    return_direct: frozenset[str]
    entry: str
    exit: str
    one_task_per_call: bool

    def call_model(self, state: Any, runtime: Runtime[Any], config: RunnableConfig) -> Any:
        """Ask the model for its next message."""
        state = self._model_input(state)
        model = self._resolve_model(state, runtime)
        return self._update(state, (self.prompt | model).invoke(state, config))

    async def acall_model(self, state: Any, runtime: Runtime[Any], config: RunnableConfig) -> Any:
        """Async form of `call_model`."""
        state = self._model_input(state)
        model = await self._aresolve_model(state, runtime)
        return self._update(state, await (self.prompt | model).ainvoke(state, config))

    def generate_structured_response(
        self, state: Any, runtime: Runtime[Any], config: RunnableConfig
    ) -> Any:
        """Ask the model to restate the conversation's outcome in the response format."""
        model, messages = self._structured(self._resolve_model(state, runtime), state)
        return {"structured_response": model.invoke(messages, config)}

    async def agenerate_structured_response(
        self, state: Any, runtime: Runtime[Any], config: RunnableConfig
    ) -> Any:
        """Async form of `generate_structured_response`."""
        model, messages = self._structured(await self._aresolve_model(state, runtime), state)
        return {"structured_response": await model.ainvoke(messages, config)}

    def should_continue(self, state: Any) -> str | list[Send]:
        """After the model: to the tools it called, or out."""
        last = field_of(state, "messages")[-1]
        if not isinstance(last, AIMessage) or not last.tool_calls:
            return self.exit
        return _sends(last.tool_calls) if self.one_task_per_call else "tools"

    def post_model_hook_router(self, state: Any) -> str | list[Send]:
        """After the hook, which may have answered some of the calls itself."""
        messages = field_of(state, "messages")
        request, _ = _last_exchange(messages)
        # As in LangGraph, a reply anywhere in the history answers every call with its id.
        answered = {getattr(message, "tool_call_id", None) for message in messages} - {None}
        if pending := [call for call in request if call["id"] not in answered]:
            return _sends(pending)
        return self.entry if isinstance(messages[-1], ToolMessage) else self.exit

    def route_tool_responses(self, state: Any) -> str:
        """After the tools: back to the model, unless one of them has `return_direct`."""
        request, replies = _last_exchange(field_of(state, "messages"))
        used = [call["name"] for call in request] + [reply.name for reply in replies]
        return self.entry if self.return_direct.isdisjoint(used) else END

    def _resolve_model(self, state: Any, runtime: Runtime[Any]) -> Any:
        if inspect.iscoroutinefunction(self.model):
            raise RuntimeError(
                "The agent's model is chosen by an async function: use ainvoke() or astream()."
            )
        return self.model if isinstance(self.model, Runnable) else self.model(state, runtime)

    async def _aresolve_model(self, state: Any, runtime: Runtime[Any]) -> Any:
        model = self.model if isinstance(self.model, Runnable) else self.model(state, runtime)
        return await model if inspect.isawaitable(model) else model

    def _model_input(self, state: Any) -> Any:
        shown = field_of(state, "llm_input_messages") if self.entry != "agent" else None
        _require_replies(shown or field_of(state, "messages"))
        if not shown:
            return state
        if isinstance(state, dict):
            return {**state, "messages": shown}
        state = copy(state)
        state.messages = shown
        return state

    def _update(self, state: Any, response: Any) -> dict[str, Any]:
        response.name = self.name
        calls = response.tool_calls if isinstance(response, AIMessage) else ()
        remaining = field_of(state, "remaining_steps")
        if calls and remaining is not None and remaining < 2:
            response = AIMessage(OUT_OF_STEPS, id=response.id)
        return {"messages": [response]}

    def _structured(self, model: Any, state: Any) -> tuple[Runnable[Any, Any], list[BaseMessage]]:
        schema, messages = self.response_format, list(field_of(state, "messages"))
        if isinstance(schema, tuple):
            instructions, schema = schema
            messages.insert(0, SystemMessage(instructions))
        return chat_model_of(model).with_structured_output(schema), messages


def _sends(calls: Sequence[ToolCall]) -> list[Send]:
    # The state stays out of the `Send`, or every checkpoint would hold a copy of it per call.
    return [Send("tools", [{**call, "type": "tool_call"}]) for call in calls]


def _last_exchange(messages: Sequence[BaseMessage]) -> tuple[list[ToolCall], list[ToolMessage]]:
    """Return the calls of the model's last message, and the replies that follow it."""
    replies: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message.tool_calls, replies
        if isinstance(message, ToolMessage):
            replies.append(message)
    return [], replies


def _require_replies(messages: Sequence[Any] | None) -> None:
    if messages is None:
        raise ValueError("The agent's state has no 'messages' to give the model.")
    asked: list[ToolCall] = []
    answered = set()
    for message in messages:
        # Pydantic makes a failing `isinstance` slow, and this loop covers the whole history.
        kind = getattr(message, "type", None)
        if kind in ("ai", "AIMessageChunk"):
            asked += message.tool_calls
        elif kind in ("tool", "ToolMessageChunk"):
            answered.add(message.tool_call_id)
    if open_calls := [call for call in asked if call["id"] not in answered]:
        raise ValueError(
            f"The history has {len(open_calls)} tool calls with no ToolMessage in reply, which "
            f"models reject: {open_calls[:3]}. Add a reply to each, or remove the call."
        )
