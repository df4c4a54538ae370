"""Finds the items that two versions of a list have in common."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, Final

from stepgraph.checkpoint.serde.packer import pack
from stepgraph.errors import UnsavableValueError

# How many occurrences of a repeated item are tried on each side of the expected one.
_WINDOW: Final = 8

_Chain = tuple[int, int, "_Chain | None"]


def fingerprint(value: Any) -> Hashable:
    """Return a key that is equal for values that are equal and have the same types throughout."""
    try:
        return pack(value, pickles=True)  # Only compared, never loaded.
    except UnsavableValueError:
        return repr(value)


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the (old, new) positions of the items that both lists have, in order, in O(n log n).

    Among equal items the earliest are matched, because lists mostly grow at the end.
    """
    shorter, start = min(len(old), len(new)), 0
    while start < shorter and old[start] == new[start]:
        start += 1
    rest = ((start + was, start + now) for was, now in _common(old[start:], new[start:]))
    return [*((at, at) for at in range(start)), *rest]


def _common(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Find a long common subsequence, by Hunt and Szymanski's algorithm.

    That algorithm is quadratic when one item repeats many times. So the nth occurrence of an item
    in `new` is only matched against occurrences near the nth in `old`.
    """
    places: dict[Hashable, list[int]] = {}
    for was, item in enumerate(old):
        places.setdefault(item, []).append(was)
    repeats: Counter[Hashable] = Counter()
    ends: list[int] = []  # The least old position at which a match of each length can end.
    chains: list[_Chain] = []
    link = None  # The first match to reach the greatest length.
    for now, item in enumerate(new):
        nth = repeats[item]
        repeats[item] += 1
        for was in reversed(places.get(item, ())[max(0, nth - _WINDOW) : nth + _WINDOW + 1]):
            length = bisect_left(ends, was)
            chain = was, now, chains[length - 1] if length else None
            if length == len(ends):
                ends.append(was)
                chains.append(link := chain)
            elif was < ends[length]:
                ends[length], chains[length] = was, chain
    pairs = []
    while link is not None:
        pairs.append((link[0], link[1]))
        link = link[2]
    return pairs[::-1]
