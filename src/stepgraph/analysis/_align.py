"""Finds the items that two versions of a list have in common."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, Final

from stepgraph.checkpoint.serde.packer import pack
from stepgraph.errors import UnsavableValueError

_REACH: Final = 8

_Chain = tuple[int, int, "_Chain | None"]


def fingerprint(value: Any) -> Hashable:
    """Return what two values share if they are equal and of the same type at every depth."""
    try:
        return pack(value, pickles=True)  # Only compared, never loaded.
    except UnsavableValueError:
        return repr(value)


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return rising pairs of positions that hold the same item, in O(n log n).

    Of equal items, the earlier count as the old ones, since lists mostly grow at the end.
    """
    shorter, start, tail = min(len(old), len(new)), 0, 0
    while start < shorter and old[start] == new[start]:
        start += 1
    while start + tail < shorter and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    middle = _common(old[start : len(old) - tail], new[start : len(new) - tail])
    return [
        *((at, at) for at in range(start)),
        *((start + was, start + now) for was, now in middle),
        *((len(old) - left, len(new) - left) for left in range(tail, 0, -1)),
    ]


def _common(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Hunt and Szymanski's method, but an item's nth repeat is tried only near its old nth."""
    places: dict[Hashable, list[int]] = {}
    for was, item in enumerate(old):
        places.setdefault(item, []).append(was)
    repeats: Counter[Hashable] = Counter()
    ends: list[int] = []  # The least old position at which a match of each length can end.
    chains: list[_Chain] = []
    for now, item in enumerate(new):
        nth = repeats[item]
        repeats[item] += 1
        for was in reversed(places.get(item, ())[max(0, nth - _REACH) : nth + _REACH + 1]):
            length = bisect_left(ends, was)
            if length == len(ends) or was < ends[length]:
                ends[length : length + 1] = [was]
                chains[length : length + 1] = [(was, now, chains[length - 1] if length else None)]
    pairs, link = [], chains[-1] if chains else None
    while link is not None:
        pairs.append((link[0], link[1]))
        link = link[2]
    return pairs[::-1]
