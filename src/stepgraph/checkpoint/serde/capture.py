"""Telling whether a value was edited in place since it was saved.

Values are compared by their encodings, because `==` would miss a change of type such as `1` to
`True`. Most values are plain data, or messages that hold plain data. ormsgpack encodes those in one
call, and with its passthrough options it raises for any type that it would have converted. Other
values go through our own, slower packer. So do values with binary data, because ormsgpack encodes
`bytes`, `bytearray` and `memoryview` alike.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from ormsgpack import packb, unpackb

from stepgraph.checkpoint.serde.messages import TAGS
from stepgraph.checkpoint.serde.models import set_dict, set_extra, set_fields_set, set_private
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
_CHAT_MESSAGES = frozenset(kind for kind in TAGS if issubclass(kind, BaseMessage))
_BINARY = frozenset({bytes, bytearray, memoryview})
_CONTAINERS = frozenset({dict, list})
_FEW = 4

_fields_of = attrgetter("__dict__")  # Three times as fast as `vars`.
_given_of = attrgetter("__pydantic_fields_set__")
_extra_of = attrgetter("__pydantic_extra__")


def private_copy(value: Any) -> Any:
    """Return a snapshot of `value` for `unchanged`. An immutable scalar is its own snapshot."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind in _MESSAGES and not value.__pydantic_extra__:  # No message has private attributes.
        plain, given = value.__dict__, value.__pydantic_fields_set__.copy()
    elif kind in _CONTAINERS:
        plain, given = value, None
    else:
        return _packed(value)
    try:
        data = packb(plain, None, _CONVERT_NOTHING)
    except TypeError:
        return _packed(value)
    # These bytes are MessagePack's markers for binary data. They also occur inside text and
    # numbers, so finding one only means that the value has to be searched.
    if (0xC4 in data or 0xC5 in data or 0xC6 in data) and _holds_binary(plain):
        return _packed(value)
    return kind, given, data


def unchanged(value: Any, copy: Any) -> bool:
    """Tell whether `value` still matches the snapshot `copy`, in content and in every type."""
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
        if value.__pydantic_fields_set__ != given or value.__pydantic_extra__:
            return False
        value = value.__dict__
    try:
        same: bool = packb(value, None, _CONVERT_NOTHING) == data
    except TypeError:
        return False
    return same


def count_unchanged(values: list[Any], copies: list[Any]) -> int:
    """Return the length of the longest prefix of `values` that matches `copies`."""
    if all(map(is_, values, copies)) or (len(values) > _FEW and _match_together(values, copies)):
        return len(values)
    return [*map(unchanged, values, copies), False].index(False)


def _match_together(values: Sequence[Any], copies: list[Any]) -> bool:
    """Compare a whole list in one call. After `False`, the items must be compared one by one."""
    if {*map(type, copies)} != {tuple}:
        return False
    kinds, givens, encodings = zip(*copies, strict=True)
    if kinds != (*map(type, values),):
        return False
    if not _CONTAINERS.issuperset(kinds):
        if not _MESSAGES.issuperset(kinds):
            return False
        if givens != (*map(_given_of, values),) or any(map(_extra_of, values)):
            return False
        values = [*map(_fields_of, values)]
    try:
        data: bytes = packb(values, None, _CONVERT_NOTHING)
    except TypeError:
        return False
    header = 1 if len(values) < 2**4 else 3 if len(values) < 2**16 else 5
    return data[header:] == b"".join(encodings)


def messages_from(copies: list[Any]) -> list[Any] | None:
    """Make new messages from their snapshots, or return `None` if not all are of plain messages.

    Every loop here runs in C, which makes this about twice as fast as decoding what was stored.
    """
    if {*map(type, copies)} != {tuple}:
        return None
    kinds, givens, encodings = zip(*copies, strict=True)
    if not _CHAT_MESSAGES.issuperset(kinds):
        return None
    messages = [*map(object.__new__, kinds)]
    for setter, values in (
        (set_dict, unpackb(b"".join([b"\xdd", len(copies).to_bytes(4), *encodings]))),
        (set_fields_set, map(set.copy, givens)),
        (set_extra, map(dict.copy, repeat({}))),
        (set_private, repeat(None)),
    ):
        deque(map(setter, messages, values), maxlen=0)
    return messages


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
