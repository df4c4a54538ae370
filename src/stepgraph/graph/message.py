"""Chat history as state: the `add_messages` reducer and what goes with it."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, Final, Literal, TypeAlias, overload

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    BaseMessageChunk,
    HumanMessage,
    MessageLikeRepresentation,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)
from typing_extensions import TypedDict

from stepgraph._task import current_task
from stepgraph.checkpoint.frozen import split_frozen
from stepgraph.graph._merge import merge_by_id
from stepgraph.graph._message_ids import input_message_id
from stepgraph.graph.state import StateGraph
from stepgraph.warnings import renamed

__all__ = [
    "REMOVE_ALL_MESSAGES",
    "MessageGraph",
    "MessagesState",
    "add_messages",
    "input_message_id",
    "push_message",
]

Messages: TypeAlias = list[MessageLikeRepresentation] | MessageLikeRepresentation
Format: TypeAlias = Literal["langchain-openai"] | None

REMOVE_ALL_MESSAGES: Final = "__remove_all__"
"""The id of the `RemoveMessage` that clears everything before it."""

_USUAL_TYPES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
_id_of = attrgetter("id")


@overload
def add_messages(left: Any, right: Any, *, format: Format = None) -> list[AnyMessage]: ...
@overload
def add_messages(*, format: Format = None) -> Callable[[Any, Any], list[AnyMessage]]: ...
def add_messages(left: Any = None, right: Any = None, *, format: Format = None) -> Any:
    """Return a new list: the messages of `left`, updated by those of `right`.

    A message with a new id is appended, one with a known id replaces its namesake, and a
    `RemoveMessage` deletes it. Either side may be one message or a list, in any form LangChain
    accepts: strings, `(role, content)` pairs, dicts, chunks. Messages with no id are given one.

    Args:
        format: `"langchain-openai"` rewrites contents as OpenAI's blocks. Given alone, as in
            `Annotated[list, add_messages(format=...)]`, it returns a reducer that does so.
    """
    if left is None or right is None:
        if left is right:
            return partial(add_messages, format=format)
        missing = "left" if left is None else "right"
        raise ValueError(f"add_messages needs both 'left' and 'right', but {missing!r} is None.")
    updates = _whole_messages(right)
    if isinstance(left, list) and _only_appends(left, updates):
        _give_ids(updates)
        merged = left + updates
    else:
        merged = _merge(_whole_messages(left), updates)
    if not format:
        return merged
    if format != "langchain-openai":
        raise ValueError(f"add_messages knows only format='langchain-openai', not {format!r}.")
    return [each for message in merged for each in _in_openai_format(message)]


def _in_openai_format(message: BaseMessage) -> Iterator[BaseMessage]:
    """Yield a message with its content rewritten, and any tool results that were split from it."""
    parts = convert_to_messages(convert_to_openai_messages([message]))
    for number, part in enumerate(parts):
        part.id = f"{message.id}-{number}" if number else message.id
        if part.type == message.type and not number:
            # Only these fields have a format. The conversion would drop most of the others.
            names = ("content", "tool_calls") if isinstance(part, AIMessage) else ("content",)
            part = message.model_copy(update={name: getattr(part, name) for name in names})
        yield part


def _whole_messages(value: Any) -> list[BaseMessage]:
    items = value if isinstance(value, list) else [value]
    if _USUAL_TYPES.issuperset(map(type, items)):
        return items
    return [message_chunk_to_message(message) for message in convert_to_messages(items)]


def _give_ids(messages: list[BaseMessage]) -> None:
    for message in messages:
        if message.id is None:
            message.id = str(uuid.uuid4())


def _removes(message: BaseMessage) -> bool:
    return message.type == "remove" and isinstance(message, RemoveMessage)


def _only_appends(history: list[Any], updates: list[BaseMessage]) -> bool:
    """Recognize the usual update quickly: new messages, after a history that needs no repair."""
    given = [message.id for message in updates if message.id is not None]
    ids = {None, *given}
    frozen_ids, others = split_frozen(history)
    return (
        len(ids) > len(given)
        and not any(map(_removes, updates))
        and ids.isdisjoint(frozen_ids)
        and _USUAL_TYPES.issuperset(map(type, others))
        and ids.isdisjoint(map(_id_of, others))
    )


def _merge(history: list[BaseMessage], updates: list[BaseMessage]) -> list[BaseMessage]:
    _give_ids(history)
    _give_ids(updates)
    for position in reversed(range(len(updates))):
        if updates[position].id == REMOVE_ALL_MESSAGES and _removes(updates[position]):
            later = updates[position + 1 :]
            # Removing a message that this has cleared is redundant, not an error.
            written = {message.id for message in later if not _removes(message)}
            history, updates = [], [message for message in later if message.id in written]
            break
    return merge_by_id(history, updates, id_of=_id_of, removes=_removes, noun="message")


class MessagesState(TypedDict):
    """A state with one key, `messages`, merged by `add_messages`. Subclass it to add keys."""

    messages: Annotated[list[AnyMessage], add_messages]


class MessageGraph(StateGraph[Any, Any, Any, Any]):
    """Deprecated: a graph whose whole state is a list of messages. Use `MessagesState`."""

    def __init__(self) -> None:
        renamed("MessageGraph", "StateGraph(MessagesState)")
        schema: Any = Annotated[list[AnyMessage], add_messages]
        super().__init__(schema)


def push_message(
    message: MessageLikeRepresentation | BaseMessageChunk, *, state_key: str | None = "messages"
) -> BaseMessage:
    """Stream `message` now, from inside a node, and add it to `state_key` unless that is `None`."""
    task = current_task("push_message()")
    [pushed] = convert_to_messages([message])
    if pushed.id is None:
        raise ValueError("push_message() needs a message with an id, so that streams can match it.")
    task.publish(pushed)
    if state_key:
        task.send([(state_key, pushed)])
    return pushed
