"""Makes the values that a run starts from, reusing objects where that is safe.

Decoding is most of what loading a long thread costs. Normally every run gets new objects. The start
of a list can come from one of two other places, and only the rest is then decoded:

- The *frozen* messages of a saver with `immutable_messages`, which any number of runs may share.
- The *spare* items that an earlier run was given and has finished with. They are compared with
  their snapshots first, as that run may have edited them. Items that nodes wrote are never spare,
  because a node may still hold them, or write the same object to other threads.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.rope import drop_shared, leaves_between
from stepgraph.checkpoint.core.shapes import LIST, Shape, rebuild
from stepgraph.checkpoint.serde.capture import count_unchanged, messages_from, private_copy


def catch_up(shape: Shape, cached: Shape, codec: Codec) -> None:
    """Give a list that was just read the snapshots and frozen messages of an older version of it.

    This keeps turns cheap when several processes take turns on one thread.
    """
    if shape.kind == cached.kind == LIST:
        parts = deque(shape.parts)
        same = drop_shared(deque(cached.parts), parts, from_end=False)
        rest = rebuild(Shape(LIST, None, b"", list(parts)), codec)
        shape.copy = [*cached.copy[:same], *map(private_copy, rest)]
        if cached.frozen and len(cached.frozen.items) <= same:
            shape.frozen = cached.frozen


def starting_value(shape: Shape, codec: Codec, spare: list[Any]) -> Any:
    """Return the value of a shape. If it is a list, the list itself is always new."""
    if shape.kind != LIST or not hasattr(shape, "copy"):  # It has no snapshots until first used.
        return rebuild(shape, codec)
    copies = shape.copy
    if shape.frozen:
        start = shape.frozen.items
    else:
        length = min(len(spare), len(copies))
        start = spare[: count_unchanged(spare[:length], copies[:length])]
    # Another serializer may change values on their way back, so it must decode them.
    rest = messages_from(copies[len(start) :]) if codec.plain else None
    if rest is None:
        parts = leaves_between(shape.parts, len(start), len(copies)) if start else shape.parts
        rest = rebuild(Shape(LIST, None, b"", parts), codec)
        del rest[: len(start) + len(rest) - len(copies)]
    return start + rest
