"""Value differences: stores only the parts of a value that the run has not stored or loaded.

The engine does not say what a step did to a value, and a node may even have edited it in place. So
each shape keeps a private snapshot (`Shape.copy`) of the value it was made from, and the next value
is compared with that.

- A list is matched against its previous version item by item, and a dict key by key. The runs that
  match become references to the old rope. The rest is encoded, and `patches` stores it.
- A dict's large values are *entries*, with shapes of their own, so the comparison recurses.
- An object that is already stored elsewhere is referred to, not stored again: a task's write that
  a reducer appends to a list, or a state that is passed to a subgraph or a `Send`.

Invariants:
- Identity and position only suggest where to look. Nothing is reused unless `unchanged` confirms
  it, so a wrong guess costs bytes and never correctness. The exception is a message that the
  program has promised not to edit (see `frozen`).
- Every shape that is referred to was loaded or added by this run, so its segments are stored under
  the thread's current key, or are queued before the row that needs them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from typing import Any, Final
from weakref import WeakValueDictionary

from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.patches import Encoded, Patcher, similar
from stepgraph.checkpoint.core.rope import INLINE_BYTES, Rope, leaves_between, top_list
from stepgraph.checkpoint.core.shapes import (
    ATOM,
    DICT,
    ENTRY,
    LEAF,
    LIST,
    SEND,
    RopePart,
    Shape,
    leaves,
    send_shape,
)
from stepgraph.checkpoint.frozen import FrozenMessages, ImmutableMessages, check_promise, freeze
from stepgraph.checkpoint.serde.capture import count_unchanged, private_copy, unchanged
from stepgraph.errors import MessageEditedError
from stepgraph.types.values import Send

_SCALARS: Final = frozenset({type(None), bool, int, float})
_KEYS: Final = frozenset({str, int})

# Each entry costs time at every step, so these limit how finely a value is split. What lies beyond
# them is encoded whole, and compared as bytes.
_SPLIT_DEPTH: Final = 4
_SHARED_DEPTH: Final = 8
_NEW_ENTRIES: Final = 64
_KEYS_TO_SEARCH: Final = 1024
_WIDEST_ENTRY: Final = (
    3  # An entry's node is copied whenever a neighbour changes, so it is kept short.
)

_LARGEST_BLOCK: Final = 512  # Items compared at once, which are all encoded meanwhile.


class ValueDiffer:
    """Turns one run's values into shapes.

    Args:
        store: Stores bytes as a segment and returns its id.
    """

    def __init__(
        self,
        codec: Codec,
        store: Callable[[bytes], int],
        immutable_messages: ImmutableMessages = False,
    ) -> None:
        self._immutable_messages = immutable_messages
        self._encode = codec.encode
        self._patcher = Patcher(codec, store)
        self._store = store
        # These two describe the call of `shape_of` that is in progress.
        self._entries_left = 0
        self._state: Iterable[Shape] = ()

    @cached_property
    def _known(self) -> WeakValueDictionary[int, Shape]:
        return WeakValueDictionary()

    def shape_of(self, value: Any, old: Shape | None, state: Iterable[Shape]) -> Shape:
        """Return the shape of `value`, which is `old` itself if nothing has changed.

        Args:
            state: The shapes of all channels, where changed bytes may find a base.
        """
        self._entries_left, self._state = _NEW_ENTRIES, state
        return self._shape(value, old, 0)

    def adopt(self, value: Any, shape: Shape) -> None:
        """Take note of a value that was just rebuilt from `shape`."""
        if not hasattr(shape, "copy"):
            _capture(value, shape)
        if shape.frozen is not None:
            self._check(value, 0, shape, 0, len(shape.frozen.items))
        elif self._immutable_messages and shape.kind == LIST:
            shape.frozen = freeze(value, None, 0)
        if shape.size > INLINE_BYTES:
            self._known[_identity(value)] = shape

    def _shape(self, value: Any, old: Shape | None, depth: int) -> Shape:
        kind = type(value)
        known = self._known.get(_identity(value))
        # Without this limit, a state that contains the previous state would nest deeper every step.
        if known is not None and depth + known.depth > _SHARED_DEPTH:
            known = None
        if kind is list and value:
            shape = self._list(value, old if old and old.kind == LIST else None, depth)
        elif kind is dict and value and _KEYS.issuperset(map(type, value)):
            sources = [each for each in (known, old) if each and each.kind == DICT]
            shape = self._dict(value, sources[0] if sources else None, depth)
        elif kind is Send and depth < _SPLIT_DEPTH and self._deserves_entry(value.arg):
            shape = self._send(value, known if known and known.kind == SEND else None, depth)
        else:
            shape = self._atom(value, old, known)
        if shape is not known and shape.size > INLINE_BYTES:
            self._known[_identity(value)] = shape
        return shape

    def _atom(self, value: Any, old: Shape | None, known: Shape | None) -> Shape:
        for source in (known, old):
            if source is not None and source.kind == ATOM and unchanged(value, source.copy):
                return source
        bases = [each for each in (known, old) if each and each.kind == ATOM]
        held, data, blob = self._patcher.put(
            value, lambda new: [*bases, *similar(new, self._state)]
        )
        shape = Shape(ATOM, [ATOM, held] if type(held) is int else held, data, blob=blob)
        shape.copy = private_copy(value)
        return shape

    def _leaf(self, run: Any, old: Shape | None, start: int, stop: int) -> list[RopePart]:
        """Store a run of changed items, which replace those of `old` from `start` to `stop`."""

        def bases(new: bytes) -> list[Encoded]:
            replaced = leaves_between(old.parts, start, stop) if old else ()
            atoms = [part.shape or part for part in replaced if part.data]
            return [*atoms, *similar(new, self._state)]

        held, data, blob = self._patcher.put(run, bases)
        return [RopePart([LEAF, len(run), held], data, blob=blob)]

    def _send(self, send: Send, known: Shape | None, depth: int) -> Shape:
        bare = copy(send)
        bare.arg = None
        argument = self._shape(send.arg, known.copy if known else None, depth + 1)
        shape = send_shape(self._encode(bare), argument)
        shape.copy = argument
        return shape

    def _is_shared(self, value: Any, depth: int) -> bool:
        known = self._known.get(_identity(value))
        return known is not None and depth + known.depth < _SHARED_DEPTH

    def _deserves_entry(self, value: Any) -> bool:
        """Tell whether a value may be large, and so worth finding again by itself."""
        kind = type(value)
        if kind is str or kind is bytes:
            return len(value) > INLINE_BYTES
        return bool(value) if kind is list or kind is dict else kind not in _SCALARS

    def _list(self, items: list[Any], old: Shape | None, depth: int) -> Shape:
        """Match `items` against `old` in step, and against other lists from their first item."""
        shifts = [0, 0]  # Position in `old` less position in `items`, at the last two matches.

        def new_leaves(start: int, stop: int) -> list[RopePart]:
            first = start + min(shifts)
            last = min(stop + max(shifts), first + 2 * (stop - start))
            return self._leaf(items[start:stop], old, first, last)

        rope = Rope(new_leaves, self._store)
        before: list[Any] = old.copy if old else []
        copies: list[Any] = []
        inherited: tuple[FrozenMessages | None, int] = None, 0
        length = len(items)
        # `at` is in `items`. In `old`, `cursor` is where the next item is expected, and
        # `matched_to` is the end of the last match. `searches` bounds the work to find moved items.
        at = cursor = matched_to = misses = 0
        searches = 2 * length
        while at < length:
            item = items[at]
            source, start = old, cursor
            run, identical = self._match(items, at, old, cursor) if old else (0, 0)
            cursor += run
            other = self._known.get(~id(item)) if at + run < length else None
            if other and other is not old and depth + other.depth <= _SHARED_DEPTH:
                longer, same = self._match(items, at, other, 0)
                if longer > run:
                    source, start, run, identical = other, 0, longer, same
            shared = not run and type(item) not in _SCALARS and self._is_shared(item, depth)
            if not run and not shared and matched_to < len(before) and searches > 0:
                # Items may have been removed or inserted.
                stop = min(len(before), matched_to + searches)
                start = next(
                    (i for i in range(matched_to, stop) if unchanged(item, before[i])), stop
                )
                searches -= start - matched_to + 1
                if old and start < stop:
                    run, identical = self._match(items, at, old, start)
                    cursor = start + run
            if run and source:
                if run == length == len(source.copy):
                    return source
                if source is old:
                    shifts, matched_to = [shifts[1], start - at], cursor
                rope.reuse(at, top_list(source.parts), start, start + run)
                copies += (
                    source.copy if run == len(source.copy) else source.copy[start : start + run]
                )
                if at == 0:
                    inherited = source.frozen, identical
            elif shared:
                entry, run = self._shape(item, None, depth + 1), 1
                rope.put(at, RopePart([ENTRY, 1, entry.node], shape=entry))
                copies.append(entry.copy if entry.kind == ATOM else private_copy(item))
                cursor += 1
            else:
                # Longer strides through a list that is mostly new keep this loop short.
                misses += 1
                run = 1 + misses // 128
                copies += map(private_copy, items[at : at + run])
                cursor += run
            at += run
        shape = _container(LIST, rope.finish(length, _WIDEST_ENTRY if depth else None), copies)
        if self._immutable_messages:
            shape.frozen = freeze(items, *inherited)
        return shape

    def _match(self, items: list[Any], at: int, source: Shape, start: int) -> tuple[int, int]:
        """Count the items from `at` that match `source` from `start`, and the frozen among them."""
        identical = source.frozen.count_identical(items, at, start) if source.frozen else 0
        self._check(items, at, source, start, identical)
        return identical + _run(items, at + identical, source.copy, start + identical), identical

    def _check(self, items: list[Any], at: int, source: Shape, start: int, count: int) -> None:
        """With `immutable_messages="check"`, compare the frozen messages that would be trusted."""
        if count and self._immutable_messages == "check":
            try:
                check_promise(items[at : at + count], source.copy[start : start + count])
            except MessageEditedError:
                source.frozen = None  # So that the next run starts from what is stored.
                raise

    def _dict(self, mapping: dict[Any, Any], old: Shape | None, depth: int) -> Shape:
        """Match `mapping` against `old` by key."""
        pairs = list(mapping.items())

        def new_leaves(start: int, stop: int) -> list[RopePart]:
            first = old.positions.get(pairs[start][0], len(old.copy)) if old else 0
            return self._leaf(dict(pairs[start:stop]), old, first, first + stop - start)

        rope = Rope(new_leaves, self._store)
        copies: list[Any] = []
        runs: list[list[int] | tuple[int, RopePart]] = []  # [at, start, stop] of `old`, or an entry
        for at, (key, value) in enumerate(pairs):
            position = old.positions.get(key) if old else None
            was = None if old is None or position is None else old.copy[position]
            if type(was) is Shape:
                now = self._shape(value, was, depth + 1) if self._deserves_entry(value) else None
                same = now is was
            else:
                same = position is not None and unchanged(value, was)
                now = was if same else self._entry(value, depth) if at < _KEYS_TO_SEARCH else None
            if same and position is not None:
                last = runs[-1] if runs else None
                if (
                    type(last) is list
                    and last[2] == position
                    and last[0] - last[1] == at - position
                ):
                    last[2] += 1
                else:
                    runs.append([at, position, position + 1])
            elif now is None:
                now = private_copy(value)
            else:
                runs.append((at, RopePart([ENTRY, 1, now.node, self._encode(key)], shape=now)))
            copies.append(now)
        if old and len(pairs) == len(old.copy) and runs == [[0, 0, len(pairs)]]:
            return old
        for run in runs:
            if type(run) is tuple:
                rope.put(*run)
            elif old and type(run) is list:
                rope.reuse(run[0], top_list(old.parts), run[1], run[2])
        shape = _container(DICT, rope.finish(len(pairs), _WIDEST_ENTRY if depth else None), copies)
        shape.positions = dict(zip(mapping, range(len(pairs)), strict=True))
        return shape

    def _entry(self, value: Any, depth: int) -> Shape | None:
        """Return a shape for a dict's new value, unless it belongs in a leaf."""
        if not self._deserves_entry(value):
            return None
        if not self._is_shared(value, depth):
            if depth + 1 >= _SPLIT_DEPTH or not self._entries_left:
                return None
            self._entries_left -= 1
        return self._shape(value, None, depth + 1)


def _identity(value: Any) -> int:
    """Return a value's key in `_known`. Reducers copy lists, so a list's is its first item's."""
    return ~id(value[0]) if type(value) is list and value else id(value)


def _container(kind: int, parts: list[RopePart], copies: list[Any]) -> Shape:
    shape = Shape(kind, [kind, *[part.wire for part in parts]], b"", parts)
    shape.copy = copies
    return shape


def _run(items: list[Any], at: int, copies: list[Any], start: int) -> int:
    """Count the items from `at` that are unchanged from the copies from `start`."""
    if at >= len(items) or start >= len(copies) or not unchanged(items[at], copies[start]):
        return 0
    longest = min(len(items) - at, len(copies) - start)
    run = 1
    # Blocks grow, so that a short match in a long list is cheap. Matches from index 0 are usually
    # long, so those start with the largest block.
    least = 64 if at or start else _LARGEST_BLOCK
    while run < longest:
        stop = min(longest, run + min(least + 8 * run, _LARGEST_BLOCK))
        run += count_unchanged(items[at + run : at + stop], copies[start + run : start + stop])
        if run < stop:
            break
    return run


def _capture(value: Any, shape: Shape) -> None:
    """Give a shape that was read from storage the copies of the value rebuilt from it."""
    if shape.kind == ATOM:
        shape.copy = private_copy(value)
    elif shape.kind == LIST:
        shape.copy = list(map(private_copy, value))
    elif shape.kind == SEND:
        shape.copy = shape.parts[0].shape
        _capture(value.arg, shape.copy)
    else:
        values, copies = list(value.values()), list[Any]()
        for part in leaves(shape.parts):
            if part.shape is None:
                copies += map(private_copy, values[len(copies) : len(copies) + part.count])
            else:
                _capture(values[len(copies)], part.shape)
                copies.append(part.shape)
        shape.positions = dict(zip(value, range(len(values)), strict=True))
        shape.copy = copies
