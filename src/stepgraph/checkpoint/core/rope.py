"""Builds the rope of a new value from runs of an old value's items and runs of new items.

A *rope* is a sequence stored as a tree. Its leaves hold runs of items, and each inner part (an
*index*) lists about `_FAN_OUT` others. The items are those of a list or dict, or plain bytes. Parts
never change, so a new rope refers to every old subtree that it keeps whole. It stores only the new
leaves and the indexes on the paths to them: O(log n) for each edit, as in a copy-on-write B-tree.

    old:  [ index(a b c d e f g h)            i  j ]
    new:  [ index(a b c X e f g h)            i  j ]    replacing d stores X and one index
    new:  [ index(a b c d e f g h)            i  j  Y ]    appending stores only Y

The top of the tree is a list of parts that sits in the checkpoint's row. Unlike a B-tree, it keeps
the unfinished ends open: at each level, fewer than `_FAN_OUT` parts at either end stay in the top
list, like the digits of a counter. So an append, or a drop from the front, seldom writes an index.

Invariants:
- An index's level is one more than the highest of its children's. Leaves and entries have level 0.
- The top list has O(log n) parts, and the tree O(log n) levels. A read takes one query a level.
- A leaf uses at least a quarter of its segment's items, which bounds the bytes that a read wastes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import ne
from typing import Final

from stepgraph.checkpoint.core.format import encode
from stepgraph.checkpoint.core.shapes import LEAF, RopePart

INLINE_BYTES: Final = 96  # Up to this size, a segment would cost more than it saves.

_FAN_OUT: Final = 8


class Rope:
    """Takes a sequence's items from first to last. Items that it is not told about are new.

    Args:
        new_leaves: Makes the leaves for the new items from one position up to another.
        store: Stores bytes as a segment and returns its id.
    """

    __slots__ = ("_done", "_inline", "_new_leaves", "_parts", "_store")

    def __init__(
        self, new_leaves: Callable[[int, int], Iterable[RopePart]], store: Callable[[bytes], int]
    ) -> None:
        self._new_leaves = new_leaves
        self._store = store
        self._parts: list[RopePart] = []
        self._done = 0  # How many items `_parts` holds.
        # The last old inline leaf that was left out, and its position. Inline leaves are encoded
        # again with their new neighbours, so that small appends gather into one segment.
        self._inline: tuple[int, RopePart] | None = None

    def put(self, at: int, part: RopePart) -> None:
        """Let `part` hold the items from position `at`."""
        if at > self._done:
            self._fill_up_to(at)
        self._parts.append(part)
        self._done += part.count

    def reuse(self, at: int, parts: Sequence[RopePart], start: int, stop: int) -> None:
        """Let the items of `parts` from `start` to `stop` be those from position `at`."""
        for part in parts:
            if stop <= 0:
                return
            count = part.count
            if start < count:
                if start > 0 or stop < count:
                    self._reuse_some(at, part, max(start, 0), min(stop, count))
                    at += min(stop, count) - max(start, 0)
                else:
                    if part.shape is None and type(part.wire[2]) is bytes:
                        self._inline = at, part
                    else:
                        self.put(at, part)
                    at += count
            start -= count
            stop -= count

    def _reuse_some(self, at: int, part: RopePart, start: int, stop: int) -> None:
        if part.children:
            self.reuse(at, part.children, start, stop)
            return
        first, total = part.span
        # Less than a quarter is encoded again, so that reads need not fetch the whole segment.
        if type(part.wire[2]) is int and 4 * (stop - start) >= total:
            wire = [LEAF, stop - start, part.wire[2], first + start, total]
            self.put(at, RopePart(wire, part.data))

    def finish(self, length: int, widest: int | None = None) -> list[RopePart]:
        """Return the top list of a sequence of `length` items.

        Args:
            widest: A longer top list is stored as one index, which `top_list` opens again. That
                keeps a node small if it will be copied often, as it is inside another rope.
        """
        if length > self._done:
            self._fill_up_to(length)
        parts = self._parts if _is_balanced(self._parts) else self._balanced(self._parts)
        return parts if widest is None or len(parts) <= widest else [self._index(parts)]

    def _fill_up_to(self, stop: int) -> None:
        inline = self._inline
        if inline and inline[0] == self._done and inline[1].count == stop - self._done:
            self._parts.append(inline[1])  # It has no new neighbours after all.
        else:
            self._parts += self._new_leaves(self._done, stop)
        self._done = stop

    def _balanced(self, parts: list[RopePart]) -> list[RopePart]:
        """Gather parts into indexes, from the lowest level up, leaving the two ends open."""
        front: list[RopePart] = []
        back: list[RopePart] = []
        level = 0
        while parts:
            groups = groupby(parts, lambda part: part.level <= level)  # noqa: B023
            runs = [(is_low, list(run)) for is_low, run in groups]
            parts = []
            for place, (is_low, run) in enumerate(runs):
                if not is_low:
                    parts += run
                    continue
                if place == len(runs) - 1:
                    full = len(run) - len(run) % _FAN_OUT
                    run, back = run[:full], run[full:] + back
                elif place == 0:
                    spare = (len(run) - 1) % _FAN_OUT + 1
                    front, run = front + run[:spare], run[spare:]
                elif len(run) < _FAN_OUT // 2:
                    run = _take_last_run(parts, level) + run
                count = -(-len(run) // _FAN_OUT)
                for each in range(count):
                    parts.append(
                        self._index(run[len(run) * each // count : len(run) * (each + 1) // count])
                    )
            level += 1
        return front + back

    def _index(self, children: list[RopePart]) -> RopePart:
        segment_id = self._store(encode([child.wire for child in children]))
        level = 1 + max([child.level for child in children])
        count = sum([child.count for child in children])
        return RopePart([level, count, segment_id], children=children)


def _is_balanced(parts: list[RopePart]) -> bool:
    """Recognize most appends quickly: levels only fall, and none has enough parts for an index."""
    if len(parts) < _FAN_OUT:
        return True
    levels = [part.level for part in parts]
    return levels == sorted(levels, reverse=True) and all(map(ne, levels, levels[_FAN_OUT - 1 :]))


def _take_last_run(parts: list[RopePart], level: int) -> list[RopePart]:
    """Open the last of `parts` down to `level`, and remove the parts of that level at its end.

    A run that is too short for an index of its own joins them, as B-tree nodes merge.
    """
    while parts[-1].level > level:
        parts += parts.pop().children
    run: list[RopePart] = []
    while parts and parts[-1].level <= level:
        run.append(parts.pop())
    return run[::-1]


def top_list(parts: Sequence[RopePart]) -> Sequence[RopePart]:
    """Return a rope's top list, opening the single index that `Rope.finish` may have put it in."""
    return parts[0].children if len(parts) == 1 and parts[0].children else parts


def leaves_between(parts: Sequence[RopePart], start: int, stop: int) -> list[RopePart]:
    """Return the leaves and entries that hold any of the items from `start` to `stop`."""
    found: list[RopePart] = []
    for part in parts:
        if start < part.count and stop > 0:
            found += leaves_between(part.children, start, stop) if part.children else [part]
        start -= part.count
        stop -= part.count
    return found


def drop_shared(old: deque[RopePart], new: deque[RopePart], *, from_end: bool) -> int:
    """Take the parts that both have off one end, and return how many items those held."""
    end, count = -1 if from_end else 0, 0
    while old and new:
        if old[end].wire == new[end].wire:
            count += old[end].count
            del old[end], new[end]
            continue
        taller = old if old[end].level > new[end].level else new
        if not taller[end].level:
            break
        if from_end:
            taller.extend(taller.pop().children)
        else:
            taller.extendleft(reversed(taller.popleft().children))
    return count
