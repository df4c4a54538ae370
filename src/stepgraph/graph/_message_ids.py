"""Giving messages their ids before they are stored, so that every reader sees the same ones."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4, uuid5

from langchain_core.messages import BaseMessage, convert_to_messages

from stepgraph.channels.binop import Reduced, is_add_messages
from stepgraph.types import Overwrite

# Makes the id of the message at a position.
Namer = Callable[[int], str]


def input_message_id(run_id: str | UUID, key: str, index: int) -> str:
    """Return the id given to an input message that came without one.

    It holds for a run whose `configurable["run_id"]` is a UUID, so a client can know the id
    without reading the thread. `index` is the message's place in the list given for `key`.
    """
    return str(uuid5(UUID(str(run_id)), f"input:{key}:{index}"))


def holds_messages(channel: Any) -> bool:
    """Tell whether everything written to a channel is a message, in one form or another."""
    return isinstance(channel, Reduced) and is_add_messages(channel.reducer)


def with_named_objects(write: Any) -> Any:
    """Return a write to a `DeltaChannel`, with its messages as objects that have ids.

    LangGraph does the same. The key may hold anything else too, which is left as it is.
    """
    if isinstance(write, Overwrite):
        return with_ids(write)
    if type(write) is list:
        return [_named_object(item) for item in write]
    return _named_object(write)


def _named_object(item: Any) -> Any:
    if type(item) is dict and "content" in item:
        with suppress(ValueError, KeyError, TypeError):  # not a message after all
            [item] = convert_to_messages([item])
    return _with_id(item, 0, None) if isinstance(item, BaseMessage) else item


def with_ids(value: Any, namer: Namer | None = None) -> Any:
    """Return a write to a key that holds messages, with an id on each of them."""
    if isinstance(value, list):
        named = [_with_id(item, index, namer) for index, item in enumerate(value)]
        return value if all(new is old for new, old in zip(named, value, strict=True)) else named
    if isinstance(value, Overwrite):
        # No reducer sees this value, so its dicts and pairs stay exactly as they were written.
        items = value.value if isinstance(value.value, list) else ()
        for index, item in enumerate(items):
            if isinstance(item, BaseMessage):
                _with_id(item, index, namer)
        return value
    return _with_id(value, 0, namer)


def _with_id(item: Any, index: int, namer: Namer | None) -> Any:
    if isinstance(item, BaseMessage):
        if item.id is None:
            item.id = namer(index) if namer else f"lc_{uuid4()}"
    elif isinstance(item, dict):
        if item.get("id") is None and "content" in item:
            return {**item, "id": namer(index) if namer else str(uuid4())}
    elif isinstance(item, str) or (isinstance(item, tuple | list) and len(item) == 2):
        [item] = convert_to_messages([item])
        item.id = namer(index) if namer else str(uuid4())
    return item
