"""Check what tools return, and combine it into the node's result."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from langchain_core.messages import (
    BaseMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from stepgraph.graph.message import REMOVE_ALL_MESSAGES
from stepgraph.prebuilt._injection import refuse_langgraph_object
from stepgraph.types import Command, Send

Reply: TypeAlias = ToolMessage | Command[Any] | list[ToolMessage | Command[Any]]


def is_content_block(item: Any) -> bool:
    """Tell whether `item` is a block of text, image or the like that models take from tools."""
    return isinstance(item, dict) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES


def msg_content_output(output: Any) -> str | list[Any]:
    """Return `output` as message content: text and content blocks stay, the rest becomes JSON."""
    if isinstance(output, str) or (isinstance(output, list) and all(map(is_content_block, output))):
        return output
    try:
        return json.dumps(output, ensure_ascii=False)
    except Exception:
        return str(output)


def validate_output(output: Any, call: ToolCall, key: str | None) -> Reply:
    """Return a tool's output, having made sure that it answers `call`.

    `key` is the state's key for messages, or `None` if the state is itself the list.
    """
    if not isinstance(output, list):
        reply = _validate_item(output, call, key)
        if (
            isinstance(reply, Command)
            and _needs_reply(reply, key)
            and not _count_replies(reply, call, key)
        ):
            raise ValueError(
                f"Tool {call['name']!r} returned a Command whose update has no ToolMessage for "
                f"the call {call['id']!r}. Models need a reply to every call: add "
                "ToolMessage(..., tool_call_id=runtime.tool_call_id) to the update's messages."
            )
        return reply
    replies = [_validate_item(item, call, key) for item in output]
    if (count := sum(_count_replies(reply, call, key) for reply in replies)) != 1:
        raise ValueError(
            f"Tool {call['name']!r} returned a list with {count} ToolMessages for the call "
            f"{call['id']!r}; it needs exactly one."
        )
    return replies


def _validate_item(item: Any, call: ToolCall, key: str | None) -> ToolMessage | Command[Any]:
    if isinstance(item, ToolMessage):
        if not isinstance(item.content, str):
            item.content = msg_content_output(item.content)
        return item
    if not isinstance(item, Command):
        refuse_langgraph_object(item, f"Tool {call['name']!r} returned")
        raise TypeError(
            f"Tool {call['name']!r} returned a {type(item).__name__}, not a ToolMessage or Command."
        )
    update = item.update
    if isinstance(update, dict if key is None else list):
        state = "a list of messages" if key is None else f"a dict with the key {key!r}"
        raise ValueError(
            f"Tool {call['name']!r} returned a Command whose update is a {type(update).__name__}, "
            f"but the ToolNode's state is {state}."
        )
    if isinstance(update, list):
        return replace(item, update=[_with_tool_name(message, call) for message in update])
    if isinstance(update, dict) and isinstance(messages := update.get(key), list | tuple):
        return replace(
            item, update={**update, key: [_with_tool_name(each, call) for each in messages]}
        )
    return item


def _with_tool_name(message: Any, call: ToolCall) -> Any:
    """Name the tool in its reply. Messages are copied before we, or a reducer, change them."""
    if isinstance(message, ToolMessage) and message.tool_call_id == call["id"]:
        return message.model_copy(update={"name": call["name"]})
    if isinstance(message, BaseMessage) and message.id is None:
        return message.model_copy()
    return message


def _messages(command: Command[Any], key: str | None) -> list[BaseMessage]:
    written = command.update.get(key, []) if isinstance(command.update, dict) else command.update
    if isinstance(written, BaseMessage):
        return [written]
    return convert_to_messages(written) if isinstance(written, list) else []


def _needs_reply(command: Command[Any], key: str | None) -> bool:
    if command.graph is not None or not isinstance(command.update, dict | list):
        return False
    return _messages(command, key) != [RemoveMessage(id=REMOVE_ALL_MESSAGES)]


def _count_replies(reply: ToolMessage | Command[Any], call: ToolCall, key: str | None) -> int:
    messages = _messages(reply, key) if isinstance(reply, Command) else [reply]
    return sum(isinstance(m, ToolMessage) and m.tool_call_id == call["id"] for m in messages)


def combine_replies(replies: Iterable[Reply], key: str | None) -> Any:
    """Return the node's result: one update if all replies are messages, otherwise a list."""
    items = [item for reply in replies for item in (reply if isinstance(reply, list) else [reply])]
    if not any(isinstance(item, Command) for item in items):
        return items if key is None else {key: items}
    results: list[Any] = []
    handoffs: list[Send] = []
    for item in items:
        if not isinstance(item, Command):
            results.append([item] if key is None else {key: [item]})
        elif sends := _only_sends_to_parent(item):
            handoffs += sends
        else:
            results.append(item)
    return [*results, Command(graph=Command.PARENT, goto=handoffs)] if handoffs else results


def _only_sends_to_parent(command: Command[Any]) -> list[Send]:
    if command.graph != Command.PARENT or command.update or not isinstance(command.goto, list):
        return []
    return command.goto if all(isinstance(target, Send) for target in command.goto) else []
