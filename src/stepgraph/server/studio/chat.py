"""A thread's conversation: adding a message, and finding a message's origin and other versions."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.messages.utils import convert_to_openai_messages

from stepgraph._json import dumps
from stepgraph.channels import LastValue
from stepgraph.checkpoint import CheckpointHeader
from stepgraph.server.errors import Refusal
from stepgraph.server.graphs import Graph
from stepgraph.server.studio.forms import hints
from stepgraph.server.studio.forms.showing import fields_in, shown
from stepgraph.server.studio.history import EDITED_AS, History

KEY: Final = "messages"

_NO_RESULT: Final = "This call has no result. It was stopped before the tool returned."
_MAX_CHECKPOINTS: Final = 20_000
_MAX_BRANCHES: Final = 50


def messages_in(values: Any) -> list[Any]:
    """Return the conversation in a state."""
    messages = values.get(KEY) if isinstance(values, Mapping) else None
    return list(messages) if isinstance(messages, list | tuple) else []


def is_replaced(graph: Graph) -> bool:
    """Tell whether the conversation has no reducer, so that each write replaces all of it."""
    return isinstance(graph.channels.get(KEY), LastValue)


def next_messages(graph: Graph, stored: list[Any], current: list[Any], text: str) -> list[Any]:
    """Return the input's messages for what a person typed.

    Providers refuse a conversation in which a tool call has no result, so each call that is still
    open gets one first. New input discards the step that was under way, so the results of its
    finished tools, which are in `current` and not in `stored`, are sent again.
    """
    finished = {_field(message, "tool_call_id"): message for message in current}
    results = [
        finished.get(call_id) or ToolMessage(_NO_RESULT, tool_call_id=call_id, status="error")
        for call_id in open_calls(stored)
    ]
    added = [_as_declared(graph, stored, each) for each in (*results, HumanMessage(text))]
    return [*stored, *added] if is_replaced(graph) else added


def open_calls(messages: Sequence[Any]) -> list[str]:
    """Return the ids of the last message's tool calls that have no result after it."""
    answered = set()
    for message in reversed(messages):
        if not (call_id := _field(message, "tool_call_id")):
            ids = [_field(call, "id") for call in _field(message, "tool_calls") or ()]
            return [each for each in ids if each and each not in answered]
        answered.add(call_id)
    return []


def _field(value: Any, name: str) -> Any:
    return (fields_in(value) or {}).get(name)


def _as_declared(graph: Graph, stored: list[Any], message: Any) -> Any:
    """Give a message the form of those in the state: an object, a dict or a string."""
    if not isinstance(message, BaseMessage):
        return message
    hint = hints.item_hint(getattr(graph.channels.get(KEY), "ValueType", Any), 0)
    kind = type(stored[0]) if stored and hints.bare(hint) is Any else hint
    if hints.is_message(kind):
        return message
    if kind is str:
        return message.text
    return convert_to_openai_messages(convert_to_messages([message]))[0]


def origin_of(history: History, checkpoint_id: str, index: int) -> dict[str, Any]:
    """Find the step that added the message at an index of a checkpoint's conversation.

    Returns that step's checkpoint, its parent, and the message's index there.
    """
    messages = messages_in(history.channels(checkpoint_id))
    if index >= len(messages):
        raise Refusal(409, "This message's step has not ended, so it cannot be forked.")
    message_id = _field(messages[index], "id")

    def index_at(header: CheckpointHeader) -> int | None:
        earlier = messages_in(history.channels(header.id))
        if message_id is None:
            return index if index < len(earlier) else None
        return next((i for i, each in enumerate(earlier) if _field(each, "id") == message_id), None)

    # The message is absent before its step and present from then on.
    lineage = [*history.lineage(checkpoint_id)][::-1]
    origin = lineage[bisect_left(lineage, True, key=lambda each: index_at(each) is not None)]
    return {"checkpoint": origin.id, "parent": origin.parent_id, "index": index_at(origin)}


def versions(history: History, checkpoint_id: str) -> dict[int, dict[str, Any]]:
    """Find the messages at which other branches part from a checkpoint's conversation.

    For each such index, `tips` has the newest checkpoint of each version of the message, in the
    order in which the versions were made, and `current` says which of them is this one.
    """
    headers = history.saver.list_headers(history.config(None), limit=_MAX_CHECKPOINTS)
    parents = {header.id: header.parent_id for header in headers}
    # An edit of a branch's last checkpoint is a new branch, though nothing else follows there.
    continued = {header.parent_id for header in headers if EDITED_AS not in header.metadata}
    tips = sorted(parents.keys() - continued)[-_MAX_BRANCHES:]
    if len(tips) < 2:
        return {}

    def path_to(tip: str | None) -> list[str]:
        path = []
        while tip in parents:
            path.append(tip)
            tip = parents[tip]
        return path[::-1]

    def conversation(tip: str) -> list[bytes]:
        messages = messages_in(history.channels(tip))
        return [
            dumps(shown([_field(each, "id"), _field(each, "content") or each])) for each in messages
        ]

    # Ids rise with time, so sorting by path puts branches in the order in which they parted.
    branches = {tip: conversation(tip) for tip in sorted({*tips, checkpoint_id}, key=path_to)}
    found = {}
    for index, own in enumerate(branches[checkpoint_id]):
        newest: dict[bytes, str] = {}
        for tip, messages in branches.items():
            if index < len(messages):
                newest[messages[index]] = max(tip, newest.get(messages[index], tip))
        if len(newest) > 1:
            found[index] = {"tips": list(newest.values()), "current": list(newest).index(own)}
        branches = {tip: each for tip, each in branches.items() if each[index : index + 1] == [own]}
    return found
