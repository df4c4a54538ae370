"""A checkpoint and its ancestors, read as what each one changed. This is what `analysis` reads.

A thread's states together are quadratic in its length, so none is rebuilt: two versions of a list
are compared by the stored parts that they share, and only the others are decoded.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, NamedTuple, TypeVar

from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.reader import CheckpointReader, Slot, retry_if_pruned
from stepgraph.checkpoint.core.rope import drop_shared
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.shapes import LIST, RopePart, Shape, rebuild
from stepgraph.checkpoint.core.storage import Head
from stepgraph.errors import CheckpointNotFoundError

T = TypeVar("T")

_PAGE: Final = 256


class Link(NamedTuple):
    """A checkpoint. `changed` has the stored form of each channel that changed, or `MISSING`."""

    id: str
    metadata: dict[str, Any]
    changed: dict[str, Any]


class Splice(NamedTuple):
    """From position `start` of a list, the items `old` gave way to the items `new`."""

    start: int
    old: list[Any]
    new: list[Any]


class Lineage:
    """`links` runs from the oldest ancestor that is still stored to the checkpoint itself."""

    def __init__(self, reader: CheckpointReader, codec: Codec, checkpoint_id: str) -> None:
        self._reader, self._codec = reader, codec
        self._pages: dict[int, dict[str, list[Slot]]] = {}
        stored, ids = set(reader.all_ids()), [checkpoint_id]
        while (parent_id := reader.row(ids[-1]).parent_id) in stored:
            stored.remove(parent_id)  # Checkpoints that were `put` by hand may form a ring.
            ids.append(parent_id)
        self.links = list(self._link(reversed(ids)))

    def _link(self, ids: Iterable[str]) -> Iterator[Link]:
        held: dict[str, Any] = {}
        previous = None
        for each in ids:
            row = self._reader.row(each)
            if previous is not None and row.base_id == previous:
                values, emptied = row.values, row.emptied
            else:
                values = self._reader.keyframe(each).values
                emptied = [name for name in held if name not in values]
            changed = {k: v for k, v in values.items() if not _is_same(held.get(k, MISSING), v)}
            held.update(changed)
            changed.update({name: MISSING for name in emptied if held.pop(name, held) is not held})
            yield Link(each, self._codec.decode(row.metadata), changed)
            previous = each

    def is_one_step(self, position: int) -> bool:
        """Tell whether no checkpoint is missing just before the one at `position`."""
        step = self.links[position].metadata.get("step")
        if not position:
            return step == -1 or self.links[0].metadata.get("source") == "update"
        return bool(self.links[position - 1].metadata.get("step", -3) + 1 == step)

    def slots_before(self, position: int) -> list[Slot]:
        """Return what is stored of the tasks that ran from the parent of a link."""
        if not position:
            return []
        page = (position - 1) // _PAGE
        if page not in self._pages:
            ids = [link.id for link in self.links[page * _PAGE : (page + 1) * _PAGE]]
            self._pages[page] = self._reader.tasks(min(ids), max(ids))
        return self._pages[page][self.links[position - 1].id]

    def fetch(self, stored: Iterable[Any]) -> None:
        """Read the segments of many stored values at once, ahead of their use."""
        self._reader.segments.gather(stored)

    def value(self, stored: Any) -> Any:
        """Rebuild a stored value."""
        self.fetch((stored,))
        return self._reader.segments.value(stored, self._codec)

    def splice(self, before: Any, after: Any) -> Splice | None:
        """Say how one stored list became another, or `None` if either is not stored as a list."""
        if not all(type(each) is list and each[0] == LIST for each in (before, after)):
            return None
        self.fetch((before, after))
        old, new = (
            deque(self._reader.segments.shape(each, self._codec).parts) for each in (before, after)
        )
        start = drop_shared(old, new, from_end=False)
        drop_shared(old, new, from_end=True)
        return Splice(start, self._items(old), self._items(new))

    def _items(self, parts: Iterable[RopePart]) -> list[Any]:
        items: list[Any] = rebuild(Shape(LIST, None, b"", list(parts)), self._codec)
        return items


def _is_same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and one == other


def not_found(thread_id: str, checkpoint_id: str | None) -> CheckpointNotFoundError:
    """Return the error for a checkpoint, or a whole thread, that is not stored."""
    what = f"no checkpoint {checkpoint_id!r}" if checkpoint_id else "no checkpoints"
    return CheckpointNotFoundError(f"Thread {thread_id!r} has {what}.")


def require_ours(saver: Any) -> Saver:
    """Return the saver, if it is one that can say what each step changed."""
    if not isinstance(saver, Saver):
        raise TypeError(f"This needs one of stepgraph's own savers, not {type(saver).__name__}.")
    return saver


def with_lineage(
    saver: Saver,
    thread_id: str,
    namespace: str,
    checkpoint_id: str | None,
    use: Callable[[Lineage], T],
) -> T:
    """Call `use` with the lineage of a checkpoint, by default the latest."""
    storage, thread_id = require_ours(saver)._storage, str(thread_id)

    def read(head: Head) -> T | None:
        reader = CheckpointReader(storage, head.key, namespace)
        found = reader.locate(checkpoint_id or (None if namespace else head.checkpoint_id))
        return None if found is None else use(Lineage(reader, saver._codec(), found))

    result = retry_if_pruned(storage, thread_id, storage.find(thread_id), read)[1]
    if result is None:
        raise not_found(thread_id, checkpoint_id)
    return result
