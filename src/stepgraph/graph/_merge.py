"""The rule that chat and UI messages share: append, replace or remove, by id."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")


def merge_by_id(
    items: Iterable[T],
    updates: Iterable[T],
    *,
    id_of: Callable[[T], Hashable],
    removes: Callable[[T], bool],
    noun: str,
    revise: Callable[[T, T], T] = lambda _old, new: new,
) -> list[T]:
    """Return `items` with `updates` applied in order.

    An id that is removed and then written again keeps its place.
    """
    merged = list(items)
    places = {id_of(item): place for place, item in enumerate(merged)}
    removed = set()
    for update in updates:
        key = id_of(update)
        if removes(update):
            if key not in places:
                raise ValueError(f"Cannot remove the {noun} with id {key!r}: there is none.")
            removed.add(key)
        elif key in places:
            removed.discard(key)
            merged[places[key]] = revise(merged[places[key]], update)
        else:
            places[key] = len(merged)
            merged.append(update)
    return [item for item in merged if id_of(item) not in removed] if removed else merged
