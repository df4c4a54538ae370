"""Telling whether a value was edited in place since it was saved.

`==` would miss a change of type, such as `1` to `True`, so a copy is an encoding. Most values are
plain data or messages of plain data, and for those ormsgpack makes one in a single call: told to
convert nothing, it hands back every type it does not hold exactly. Its one blind spot is that it
writes `bytes`, `bytearray` and `memoryview` alike; a value with any of them is packed instead.
"""

from __future__ import annotations

from typing import Any

import ormsgpack
from ormsgpack import packb

from stepgraph.checkpoint.serde.messages import TAGS
from stepgraph.checkpoint.serde.packer import pack
from stepgraph.errors import UnsavableValueError

_CONVERT_NOTHING = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_IMMUTABLE = frozenset({str, bytes, int, bool, float, type(None)})
_MESSAGES = frozenset(TAGS)
_BINARY = frozenset({bytes, bytearray, memoryview})
_CONTAINERS = frozenset({dict, list})


def private_copy(value: Any) -> Any:
    """Return an opaque record of `value` as it is now. A scalar or a text is its own."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind in _MESSAGES:
        plain = [value.__dict__, value.__pydantic_extra__, value.__pydantic_private__]
        given = value.__pydantic_fields_set__.copy()
    elif kind in _CONTAINERS:
        plain, given = value, None
    else:
        return _packed(value)
    try:
        data = packb(plain, None, _CONVERT_NOTHING)
    except TypeError:
        return _packed(value)
    # Binary data starts with one of these three bytes, but so may part of a text or a number.
    if (0xC4 in data or 0xC5 in data or 0xC6 in data) and _holds_binary(plain):
        return _packed(value)
    return kind, given, data


def unchanged(value: Any, copy: Any) -> bool:
    """Tell whether `value` equals, with the same type at every depth, the one `copy` is of."""
    if type(copy) is not tuple:
        if type(copy) is list:
            return bool(copy) and _packed(value) == copy
        if type(value) is not type(copy):
            return False
        return bool(repr(value) == repr(copy) if type(copy) is float else value == copy)
    kind, given, data = copy
    if type(value) is not kind:
        return False
    if given is not None:
        if value.__pydantic_fields_set__ != given:
            return False
        value = [value.__dict__, value.__pydantic_extra__, value.__pydantic_private__]
    try:
        same: bool = packb(value, None, _CONVERT_NOTHING) == data
    except TypeError:
        return False
    return same


def _packed(value: Any) -> list[bytes]:
    try:
        return [pack(value, pickles=True)]  # Only compared, never loaded.
    except UnsavableValueError:
        return []


def _holds_binary(container: Any) -> bool:
    items = container.values() if type(container) is dict else container
    kinds = set(map(type, items))
    if not kinds.isdisjoint(_BINARY):
        return True
    if kinds.isdisjoint(_CONTAINERS):
        return False
    return any(_holds_binary(item) for item in items if type(item) in _CONTAINERS and item)
