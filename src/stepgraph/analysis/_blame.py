"""Who last changed each key of a state, and each item of its lists."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from stepgraph.analysis._align import align, fingerprint
from stepgraph.analysis._lineage import in_pages, is_command, node_of, step_path
from stepgraph.channels.base import MISSING
from stepgraph.checkpoint import Saver
from stepgraph.checkpoint.core.format import ORDINARY
from stepgraph.checkpoint.core.reader import Slot
from stepgraph.checkpoint.lineage import Lineage, Splice, with_lineage
from stepgraph.constants import START, UPGRADED_FROM
from stepgraph.engine.stored import is_state_key
from stepgraph.errors import suggest
from stepgraph.types import Overwrite

Source = Literal["node", "input", "edit", "command", "migration", "unknown"]

# The position of a link, and what it stored for a key.
_Version = tuple[int, Any]


@dataclass(frozen=True, slots=True)
class Author:
    """What made a change.

    Attributes:
        checkpoint_id: The first checkpoint that holds the change.
        source: `"unknown"` if the step was pruned, or never stored (`durability="exit"`).
        nodes: Those that wrote it, or in whose name an edit was made.
        label: The source and the nodes in a few words.
    """

    checkpoint_id: str
    step: int | None
    source: Source
    nodes: tuple[str, ...]
    label: str


@dataclass(frozen=True, slots=True)
class Blame:
    """A key's value, the author of its last change and, for a list, the author of each item."""

    value: Any
    author: Author
    items: tuple[Author, ...] | None


def blame(
    saver: Saver,
    thread_id: str,
    key: str | None = None,
    *,
    checkpoint_id: str | None = None,
    namespace: str = "",
) -> dict[str, Blame]:
    """Return who last changed each key of a thread's state, or the one `key`.

    To write back a value or an item as it was is no change.

    Args:
        checkpoint_id: The state to explain, by default the latest.
        namespace: That of a subgraph, to explain its state.
    """

    def explain(lineage: Lineage) -> dict[str, Blame]:
        histories: dict[str, list[_Version]] = {}
        for position, link in enumerate(lineage.links):
            for name, stored in link.changed.items():
                if stored is MISSING:
                    histories.pop(name, None)
                elif is_state_key(name):
                    histories.setdefault(name, []).append((position, stored))
        if key is not None and key not in histories:
            raise ValueError(f"Thread {thread_id!r} has no key {key!r}.{suggest(key, histories)}")
        keys = sorted(histories) if key is None else [key]
        return {name: _blame_key(lineage, name, histories[name]) for name in keys}

    return with_lineage(saver, thread_id, namespace, checkpoint_id, explain)


def _blame_key(lineage: Lineage, key: str, history: Sequence[_Version]) -> Blame:
    """Undo the key's changes, latest first, until every item has been taken out."""
    value = lineage.value(history[-1][1])
    is_list = isinstance(value, list)
    # For each item of the list as it was then, where that item is in the end, if anywhere.
    fates: list[int | None] = list(range(len(value))) if is_list else []
    authors: dict[int, Author] = {}
    last = None
    for position, splice in _splices(lineage, history, is_list):
        old, new = [*map(fingerprint, splice.old)], [*map(fingerprint, splice.new)]
        if old == new and position != history[0][0]:
            continue
        step = _Step(lineage, position, key)
        last = last or step.author()
        if not is_list:
            break
        span = slice(splice.start, splice.start + len(new))
        added, undone = fates[span], list[int | None]([None] * len(old))
        for was, now in align(old, new):
            undone[was], added[now] = added[now], None
        fates[span] = undone
        for item, fate in zip(new, added, strict=False):
            if fate is not None:
                authors[fate] = step.author_of(item)
        if len(authors) == len(value):
            break
    assert last is not None
    return Blame(
        value, last, tuple(map(authors.__getitem__, range(len(value)))) if is_list else None
    )


def _splices(
    lineage: Lineage, history: Sequence[_Version], is_list: bool
) -> Iterator[tuple[int, Splice]]:
    """Yield a key's changes, latest first. Any value but a list counts as a list of itself."""

    def items(stored: Any) -> list[Any]:
        value = lineage.value(stored)
        return value if is_list and isinstance(value, list) else [value]

    for page in in_pages(pairwise(reversed(history))):
        if is_list:
            lineage.fetch(before for _, (_, before) in page)
        for (position, after), (_, before) in page:
            shared = lineage.splice(before, after)
            yield position, shared or Splice(0, items(before), items(after))
    yield history[0][0], Splice(0, [], items(history[0][1]))


class _Step:
    """The writers of one key on the way to one checkpoint."""

    def __init__(self, lineage: Lineage, position: int, key: str) -> None:
        self._lineage, self._key, self._link = lineage, key, lineage.links[position]
        self._is_whole = lineage.is_one_step(position)
        is_edit = self._link.metadata.get("source") != "loop"
        self._writers = [
            slot
            for slot in (lineage.slots_before(position) if self._is_whole else ())
            if slot.letter == ORDINARY and any(name == key for name, _ in slot.row.writes)
            # An edit is stored beside the tasks that really ran, as a task that took no time.
            if is_command(slot) or (step_path(slot) and not (is_edit and slot.row.duration))
        ]
        self._by_item: dict[Hashable, list[Slot]] | None = None

    def author_of(self, item: Hashable) -> Author:
        """Return the author of a new item. Ask in the list's order, as items may be equal."""
        if len(self._writers) < 2:
            return self.author()
        if self._by_item is None:
            self._by_item = {}
            for slot in reversed(self._writers):
                for each in self._items_of(slot):
                    self._by_item.setdefault(fingerprint(each), []).append(slot)
        found = self._by_item.get(item)
        return self.author([found.pop()] if found else None)

    def _items_of(self, slot: Slot) -> Iterator[Any]:
        for name, stored in slot.row.writes:
            if name == self._key:
                value = self._lineage.value(stored)
                value = value.value if isinstance(value, Overwrite) else value
                yield from (value, *value) if isinstance(value, list) else (value,)

    def author(self, writers: Sequence[Slot] | None = None) -> Author:
        """Return the author that stands for some of the writers, by default all."""
        writers, metadata = writers or self._writers, self._link.metadata
        nodes = tuple(dict.fromkeys(node_of(slot) for slot in writers if not is_command(slot)))
        source: Source
        if UPGRADED_FROM in metadata:
            source, nodes = "migration", ()
        elif writers and not nodes:
            source = "command"
        elif self._is_whole and metadata.get("source") == "update":
            source = "edit"
        elif START in nodes or (self._is_whole and metadata.get("source") == "input"):
            source = "input"
        else:
            source = "node" if nodes else "unknown"
        nodes = tuple(node for node in nodes if node != START)
        names = ", ".join(nodes)
        label = names if source == "node" else f"{source} as {names}" if nodes else source
        return Author(self._link.id, metadata.get("step"), source, nodes, label)
