"""`immutable_messages`: a program's promise that it never edits an old message in place.

Without the promise, each turn rebuilds every message of the thread, so that no two callers share
one, and each step compares every message with a snapshot, in case a node edited it. Both take time
in proportion to the thread. With it, the saver keeps the message objects of a stored list. A turn
gets those same objects, and a message that *is* the kept one needs no comparison.

The promise does not cover the list, which nodes may still change in place, nor its last `_NEWEST`
messages. Those are rebuilt and compared as usual, because middleware often amends the latest reply.
"""

from __future__ import annotations

from contextlib import suppress
from itertools import compress, count, islice
from operator import is_not
from typing import Any, Final, Literal, TypeAlias
from weakref import WeakValueDictionary

from langchain_core.messages import BaseMessage, BaseMessageChunk

from stepgraph.checkpoint.serde.capture import count_unchanged
from stepgraph.errors import MessageEditedError

ImmutableMessages: TypeAlias = bool | Literal["check"]

_NEWEST: Final = 8
# A list is looked up by this item. The first would not do: threads often share a system message.
_KEY_POSITION: Final = 15

_by_item: WeakValueDictionary[int, FrozenMessages] = WeakValueDictionary()


class FrozenMessages:
    """The objects at the start of a stored list, which are all complete messages with ids.

    Attributes:
        items: Never changed. Each matches the snapshot at its position, if the promise is kept.
        ids: Holds the id of every item. Later versions of the list add theirs to the same set.
    """

    __slots__ = ("__weakref__", "ids", "items")

    def __init__(self, items: list[Any], ids: set[str | None]) -> None:
        self.items, self.ids = items, ids
        if len(items) > _KEY_POSITION:
            _by_item[id(items[_KEY_POSITION])] = self

    def count_identical(self, values: list[Any], at: int, start: int) -> int:
        """Count the `values` from `at` that are the very objects in `items` from `start`."""
        ours = islice(self.items, start, None) if start else self.items
        differences = map(is_not, islice(values, at, None) if at else values, ours)
        most = max(0, min(len(values) - at, len(self.items) - start))
        return next(compress(count(), differences), most)


def freeze(values: list[Any], earlier: FrozenMessages | None, same: int) -> FrozenMessages | None:
    """Keep a list's old messages, of which the first `same` are those of `earlier`."""
    items = values[:-_NEWEST]
    added = items[same:]
    for item in added:
        if not isinstance(item, BaseMessage) or isinstance(item, BaseMessageChunk) or not item.id:
            return None
    ids = earlier.ids if earlier and same else set()
    ids.update([message.id for message in added])
    return FrozenMessages(items, ids) if items else None


def check_promise(messages: list[Any], snapshots: list[Any]) -> None:
    """Raise `MessageEditedError` if one of `messages` no longer matches its snapshot."""
    position = count_unchanged(messages, snapshots)
    if position < len(messages):
        edited = messages[position]
        raise MessageEditedError(
            f"The {type(edited).__name__} with id {edited.id!r} was edited in place after it was "
            "stored, but the saver has immutable_messages. The edit was not saved. Write a copy "
            "with the same id, as from message.model_copy(update=...), or turn the option off."
        )


def split_frozen(messages: list[Any]) -> tuple[set[str | None], list[Any]]:
    """Return a set with the ids of a list's frozen messages, and the messages after those.

    This lets `add_messages` append without reading every old message. The set may have more ids.
    """
    if len(messages) > _KEY_POSITION and (frozen := _by_item.get(id(messages[_KEY_POSITION]))):
        length = len(frozen.items)
        # `==` is fastest on identical objects, and a message that is merely equal has the same id.
        with suppress(Exception):  # Comparing a replaced message may fail, as it does on an array.
            if messages[:length] == frozen.items:
                return frozen.ids, messages[length:]
    return set(), messages
