"""Reads checkpoints: follows each to its keyframe, and fetches its tasks and segments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar, cast

from stepgraph.checkpoint.base.id import created_at
from stepgraph.checkpoint.base.records import (
    LATEST_VERSION,
    Checkpoint,
    CheckpointTuple,
    checkpoint_config,
)
from stepgraph.checkpoint.core.format import (
    CHECKPOINT_ROW,
    TASK_ROW,
    USUAL_PATH,
    CheckpointRow,
    Codec,
    TaskRow,
    open_row,
)
from stepgraph.checkpoint.core.shapes import Segments
from stepgraph.checkpoint.core.storage import CHECKPOINT_SLOT, Head, Storage
from stepgraph.errors import CorruptDataError

T = TypeVar("T")

_FIRST_PAGE = 10  # Enough to reach the keyframe in a small graph.
_CHAIN_PAGE = 1024


class Slot(NamedTuple):
    """One row of a task. Slots sort in the order their writes apply."""

    path: str
    task_id: str
    letter: str
    row: TaskRow


def retry_if_pruned(
    storage: Storage,
    thread_id: str,
    head: Head | None,
    read: Callable[[Head], T],
    *,
    self_checking: bool = False,
) -> tuple[Head | None, T | None]:
    """Call `read`, and return its result with the head that it read from.

    A read is several queries and takes no lock. If the thread is pruned meanwhile, its data moves
    to a new key and the later queries find nothing. So the read is retried if the key has changed,
    and missing data is reported as damage only if it has not.

    Args:
        self_checking: Whether `read` notices missing data itself, by raising or returning `None`.
            Any other result is then accepted without reading the head again.
    """
    while head is not None:
        result, damage = None, None
        try:
            result = read(head)
        except CorruptDataError as error:
            damage = error
        if self_checking and result is not None:
            return head, result
        now = storage.head(thread_id)
        if now is not None and now.key == head.key:
            if damage is not None:
                raise damaged(thread_id, damage) from None
            return head, result
        head = now
    return None, None


def damaged(thread_id: str, damage: CorruptDataError) -> CorruptDataError:
    """Name the thread in an error about its data."""
    return CorruptDataError(f"Thread {thread_id!r} is damaged: {str(damage).rstrip('.')}.")


class CheckpointReader:
    """Reads one namespace. It caches all that it fetches, so use one for a single read.

    Attributes:
        sealed: The stored bytes of the checkpoints that need no fetching, by id.
    """

    def __init__(self, storage: Storage, key: int, namespace: str) -> None:
        self.segments = Segments(partial(storage.segments, key))
        self._storage = storage
        self._key = key
        self._namespace = namespace
        self.sealed: dict[str, bytes] = {}
        self._rows: dict[str, CheckpointRow] = {}

    def page(self, newest: str | None, limit: int) -> list[str]:
        """Fetch checkpoints going back from `newest`, or from the end, and return their ids."""
        found = dict(self._storage.checkpoints(self._key, self._namespace, newest, limit))
        self.sealed.update(found)
        return list(found)

    def all_ids(self) -> list[str]:
        """Fetch every checkpoint, and return their ids, newest first."""
        ids = page = self.page(None, _CHAIN_PAGE)
        while len(page) == _CHAIN_PAGE:
            page = self.page(page[-1], _CHAIN_PAGE)
            ids = ids + page[1:]
        return ids

    def locate(self, checkpoint_id: str | None) -> str | None:
        """Fetch a checkpoint, by default the latest, and return its id if it exists."""
        ids = self.page(checkpoint_id, _FIRST_PAGE)
        return ids[0] if ids and checkpoint_id in (None, ids[0]) else None

    def row(self, checkpoint_id: str, ahead: int = _FIRST_PAGE) -> CheckpointRow:
        """Return the row of a checkpoint that must exist. A fetch gets `ahead` older ones too."""
        row = self._rows.get(checkpoint_id)
        if row is None:
            if checkpoint_id not in self.sealed:
                self.page(checkpoint_id, min(ahead + 1, _CHAIN_PAGE))
                if checkpoint_id not in self.sealed:
                    raise CorruptDataError(f"checkpoint {checkpoint_id} is missing")
            sealed = self.sealed[checkpoint_id]
            row = open_row(checkpoint_id, CHECKPOINT_SLOT, sealed, CHECKPOINT_ROW)
            self._rows[checkpoint_id] = row
        return row

    def keyframe(self, checkpoint_id: str) -> CheckpointRow:
        """Merge a checkpoint's chain into one keyframe, which keeps the row's `chain_size`."""
        chain = [last := self.row(checkpoint_id)]
        while (base_id := last.base_id) is not None:
            base = self.row(base_id, last.chain_size)
            if base.chain_size >= last.chain_size:
                raise CorruptDataError(f"checkpoint {checkpoint_id} leads to no keyframe")
            chain.append(last := base)
        return _merged(chain[::-1])

    def keyframes(self, checkpoint_ids: list[str]) -> dict[str, CheckpointRow]:
        """Return the keyframes of checkpoints, given newest first. Each builds on its base's."""
        found: dict[Any, CheckpointRow] = {}
        for each in reversed(checkpoint_ids):
            row = self.row(each)
            base = found.get(row.base_id)
            found[each] = self.keyframe(each) if base is None else _merged((base, row))
        return found

    def tasks(self, oldest: str, newest: str) -> dict[str, list[Slot]]:
        """Return the sorted slots of each checkpoint in a range."""
        return slots_of(self._storage.tasks(self._key, self._namespace, oldest, newest))


def slots_of(rows: Iterable[tuple[str, str, bytes]]) -> dict[str, list[Slot]]:
    """Decode task rows, as `Storage.tasks` gives them, into each checkpoint's sorted slots."""
    found: dict[str, list[Slot]] = defaultdict(list)
    for checkpoint_id, slot, sealed in rows:
        row = open_row(checkpoint_id, slot, sealed, TASK_ROW)
        path = USUAL_PATH + row.node if row.path is None else row.path
        found[checkpoint_id].append(Slot(path, slot[1:], slot[0], row))
    for slots in found.values():
        slots.sort()
    return found


def _merged(chain: Sequence[CheckpointRow]) -> CheckpointRow:
    """Apply differences to the keyframe that comes first."""
    values: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    seen: dict[str, Any] = {}
    for row in chain:
        values |= row.values
        versions |= row.versions
        seen |= row.seen
        for name in row.emptied:
            values.pop(name, None)
    updated = sorted(row.values) if row.updated is True else row.updated
    return CheckpointRow(
        *(row.parent_id, row.metadata, None, row.chain_size, values, []),
        *(_present(versions), _present(seen), updated, row.extras),
    )


def _present(entries: dict[str, Any]) -> dict[str, Any]:
    if None not in entries.values():
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


def written_nodes(slots: Iterable[Slot]) -> list[Any]:
    """Return the node of each write."""
    return [node for slot in slots for _, node in slot.row.writes]


def time_of(checkpoint_id: str, row: CheckpointRow, codec: Codec) -> str:
    """Return when a checkpoint was made, in ISO 8601."""
    stored = codec.decode(row.extras).get("ts") if row.extras else None
    return created_at(checkpoint_id) if stored is None else cast(str, stored)


class FetchedCheckpoint(NamedTuple):
    """A checkpoint whose rows and segments have been fetched."""

    thread_id: str
    namespace: str
    id: str
    keyframe: CheckpointRow
    slots: list[Slot]
    segments: Segments
    sealed: Mapping[str, bytes] = MappingProxyType({})  # The rows that led to `keyframe`.

    def as_tuple(self, codec: Codec, values: dict[str, Any] | None = None) -> CheckpointTuple:
        """Decode it, but for the channels' `values` if they are given."""
        row, value = self.keyframe, self.segments.value
        if values is None:
            values = {name: value(node, codec) for name, node in row.values.items()}
        checkpoint = Checkpoint(
            v=LATEST_VERSION,
            id=self.id,
            ts=time_of(self.id, row, codec),
            channel_values=values,
            channel_versions=row.versions,
            versions_seen={node: seen.copy() for node, seen in row.seen.items()},
            updated_channels=cast("list[str] | None", row.updated),
        )
        if row.extras:
            checkpoint.update(codec.decode(row.extras))
        parent_id = row.parent_id
        return CheckpointTuple(
            checkpoint_config(self.thread_id, self.namespace, self.id),
            checkpoint,
            codec.decode(row.metadata),
            checkpoint_config(self.thread_id, self.namespace, parent_id) if parent_id else None,
            [
                (slot.task_id, channel, value(node, codec))
                for slot in self.slots
                for channel, node in slot.row.writes
            ],
        )


def read_one(
    storage: Storage,
    thread_id: str,
    head: Head,
    namespace: str,
    checkpoint_id: str | None,
    head_rows: Mapping[str, bytes] | None = None,
) -> FetchedCheckpoint | None:
    """Fetch a checkpoint, by default the namespace's latest, and its tasks, but no segments.

    Tasks are read before rows. A prune deletes both at once, so if the rows are still there, the
    list of tasks was complete.

    Args:
        head_rows: The sealed rows behind the head's checkpoint, if it is known to have no tasks.
    """
    if not namespace and checkpoint_id is None:
        checkpoint_id = head.checkpoint_id
        if checkpoint_id is None:
            return None
    elif checkpoint_id is None:
        latest = storage.checkpoints(head.key, namespace, None, 1)
        if not latest:
            return None
        checkpoint_id = latest[0][0]
    reader = CheckpointReader(storage, head.key, namespace)
    is_head = not namespace and checkpoint_id == head.checkpoint_id
    slots: list[Slot] = []
    if is_head and head_rows:
        reader.sealed.update(head_rows)
    else:
        slots = reader.tasks(checkpoint_id, checkpoint_id)[checkpoint_id]
    if not is_head and reader.locate(checkpoint_id) is None:
        return None
    keyframe = reader.keyframe(checkpoint_id)
    return FetchedCheckpoint(
        thread_id, namespace, checkpoint_id, keyframe, slots, reader.segments, reader.sealed
    )
