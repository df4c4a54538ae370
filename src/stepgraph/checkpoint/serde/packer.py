"""Writes format 1.

MessagePack libraries turn tuples into lists and subclasses into their bases, so the value is first
*lowered*: each part that is not exactly one of MessagePack's types is replaced by an extension.
Time is linear in the size of the result, and plain containers are not copied.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

from msgspec.msgpack import Encoder, Ext

from stepgraph.checkpoint.serde import messages, records, standard
from stepgraph.checkpoint.serde.fields import Absent, UnknownObject, split_unknown
from stepgraph.checkpoint.serde.refusals import explain
from stepgraph.checkpoint.serde.substitutes import Encoded, substitutes
from stepgraph.checkpoint.serde.wire import (
    ABSENT,
    BIG_INT,
    ITEM_BYTES,
    MAX_BYTES,
    MAX_DEPTH,
    PAIRS,
    PICKLE,
    SURROGATES,
    OverLimit,
    Refusal,
    Split,
    flatten,
)

_encode = Encoder().encode

_SCALARS = frozenset({type(None), bool, int, float})
_TOO_LARGE = f"the value is larger than the limit of {MAX_BYTES >> 20} MiB"
_SMALL = 64
_LARGE = 16_384
_MAX_SPLITTERS = 1024

_splitters: dict[type, Split] = {}
_OWN: dict[type, Split] = {
    UnknownObject: split_unknown,
    Absent: lambda _: (ABSENT, ()),
    Encoded: lambda encoded: encoded,
}


def _refuse(value: Any) -> tuple[int, Sequence[Any]]:
    raise Refusal(
        "it would not come back as it is. Keep plain data, a dataclass or a pydantic model in "
        "the state, and pass clients and other live objects in the run's context"
    )


def _splitter(kind: type) -> Split:
    if len(_splitters) >= _MAX_SPLITTERS:  # Some programs make classes without end.
        _splitters.clear()
    split = _OWN.get(kind) or messages.splitter(kind) or standard.splitter(kind)
    _splitters[kind] = split = split or records.splitter(kind) or _refuse
    return split


def _budget_after(container: Any, budget: int) -> int:
    """Return `budget` less the items in a list or dict of plain data; negative for anything else.

    This is the fast path for small values: they need no lowering and are far from any limit.
    """
    budget -= len(container) + 1
    if budget < 0:
        return -1
    if type(container) is dict:
        for key in container:
            if type(key) is not str or len(key) > _LARGE:
                return -1
        container = container.values()
    for item in container:
        kind = type(item)
        if kind is str:
            if len(item) > _LARGE:
                return -1
        elif kind not in _SCALARS:
            if kind is not dict and kind is not list:
                return -1
            budget = _budget_after(item, budget) if item else budget - 1
            if budget < 0:
                return -1
    return budget


class _Lowering:
    """One pass over one value. It assumes that MessagePack can hold every string and integer."""

    __slots__ = ("enclosing", "inexact", "memo", "pickles", "size")

    text: ClassVar[type | None] = str
    scalars: ClassVar = _SCALARS

    def __init__(self, pickles: bool) -> None:
        self.pickles = pickles
        self.size = 0
        # Results for large parts, by id and depth. A value that refers to the same part many
        # times over can expand exponentially; with this memo it reaches MAX_BYTES quickly.
        self.memo: dict[tuple[int, int], tuple[Any, Any, int]] = {}
        self.enclosing: set[int] = set()  # The ids of the objects around the current part.
        # Objects whose exact encoding failed, by id. Without this, nested objects that each need
        # a substitute would take time exponential in their depth.
        self.inexact: dict[int, tuple[Any, str]] = {}

    def lower(self, value: Any, depth: int) -> Any:
        before = self.size
        kind: Any
        text: Any
        kind, text, scalars = type(value), self.text, self.scalars
        try:
            if self.memo and (id(value), depth) in self.memo:
                _, lowered, size = self.memo[id(value), depth]
            elif depth > MAX_DEPTH:
                raise OverLimit(f"the value is nested deeper than the limit of {MAX_DEPTH} levels")
            elif kind is list:
                lowered, size = value, ITEM_BYTES * len(value)
                if size > MAX_BYTES:
                    raise OverLimit(_TOO_LARGE)
                self.size += size
                size = index = 0
                for item in value:
                    kind = type(item)
                    if kind is text:
                        size += len(item)
                    elif kind not in scalars and (new := self.lower(item, depth + 1)) is not item:
                        if lowered is value:
                            lowered = value.copy()
                        lowered[index] = new
                    index += 1  # noqa: SIM113 (faster than enumerate)
            elif kind is dict:
                lowered, size = value, 2 * ITEM_BYTES * len(value)
                for key in value:
                    if type(key) is text:
                        size += len(key)
                    elif type(key) not in scalars:
                        lowered, size = self.extension(PAIRS, flatten(value), depth), 0
                        break
                else:
                    for key, item in value.items():
                        kind = type(item)
                        if kind is text:
                            size += len(item)
                        elif kind not in scalars:
                            new = self.lower(item, depth + 1)
                            if new is not item:
                                if lowered is value:
                                    lowered = value.copy()
                                lowered[key] = new
            elif kind is bytes or kind is text:
                lowered, size = value, len(value)
            else:
                lowered, size = self.other(value, depth), 0
            self.size = size = self.size + size
            if size - before > _LARGE:
                self.memo[id(value), depth] = value, lowered, size - before
            if size > MAX_BYTES:
                raise OverLimit(_TOO_LARGE)
        except Refusal as refusal:
            refusal.path.append(value)
            raise
        return lowered

    def extension(self, tag: int, parts: Sequence[Any], depth: int) -> Ext:
        if self.text and depth < MAX_DEPTH - _SMALL and _budget_after(parts, _SMALL) >= 0:
            data = _encode(parts)
            self.size += len(data)
            return Ext(tag, data)
        return Ext(tag, _encode(self.lower([*parts], depth + 1)))

    def other(self, value: Any, depth: int) -> Any:
        """Lower an object exactly, or else the first of its substitutes that can be saved."""
        key, size = id(value), self.size
        if key in self.enclosing:
            # The inner object may be saved without this reference. Only the outer one's
            # constructor can then restore it, so the outer one needs a substitute too.
            self.inexact[key] = value, "it contains itself"
            raise Refusal("it contains itself")
        self.enclosing.add(key)
        try:
            lowered = None if key in self.inexact else self.exact(value, depth)
            if key in self.inexact:
                raise Refusal(self.inexact[key][1])
            return lowered
        except OverLimit:
            raise
        except Refusal as refusal:
            self.inexact[key] = value, refusal.reason
            for substitute in substitutes(value):
                self.size = size
                with suppress(Refusal):
                    return self.lower(substitute, depth)
            raise
        finally:
            self.enclosing.discard(key)

    def exact(self, value: Any, depth: int) -> Any:
        kind = type(value)
        try:
            tag, parts = (_splitters.get(kind) or _splitter(kind))(value)
        except Refusal:
            if isinstance(value, BaseException):  # Saved as text, as in LangGraph.
                return self.lower(repr(value), depth)
            if not self.pickles:
                raise
            try:
                tag, parts = PICKLE, [pickle.dumps(value, protocol=5)]
            except Exception as error:
                raise Refusal(f"pickle cannot save it either ({error})") from error
        if kind is set or kind is frozenset:
            # Iteration order changes as a set grows, and between processes. Sorted, two versions of
            # a set have nearly the same bytes, so a saver can store only the difference.
            return Ext(tag, _encode(sorted(self.lower([*parts], depth + 1), key=_encode)))
        return self.extension(tag, parts, depth)


class _FullLowering(_Lowering):
    """The slower pass for a value with a lone surrogate or an integer beyond 64 bits."""

    __slots__ = ()

    text = None
    scalars = _SCALARS - {int}

    def other(self, value: Any, depth: int) -> Any:
        if type(value) is int:
            if -(2**63) <= value < 2**64:
                return value
            digits = value.to_bytes(value.bit_length() // 8 + 1, signed=True)
            return self.extension(BIG_INT, [digits], depth)
        if type(value) is not str:
            return super().other(value, depth)
        try:
            self.size += len(value.encode())
        except UnicodeEncodeError:
            return self.extension(SURROGATES, [value.encode(errors="surrogatepass")], depth)
        return value


def pack(value: Any, pickles: bool = False) -> bytes:
    """Return `value` in format 1, or raise `UnsavableValueError` saying which part is at fault."""
    try:
        try:
            kind = type(value)
            container = kind is dict or kind is list
            if _budget_after(value, _SMALL) >= 0 if container else kind is str or kind in _SCALARS:
                data = _encode(value)
            else:
                data = _encode(_Lowering(pickles).lower(value, 1))
        except (OverflowError, UnicodeEncodeError):
            data = _encode(_FullLowering(pickles).lower(value, 1))
        if len(data) > MAX_BYTES:
            raise OverLimit(_TOO_LARGE)
    except Refusal as refusal:
        raise explain(value, refusal) from refusal.__cause__
    return data
