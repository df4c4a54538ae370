"""The journal of our own savers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Final, cast

from msgspec import json

from stepgraph.checkpoint.base.records import CheckpointTuple
from stepgraph.checkpoint.core.differ import ValueDiffer
from stepgraph.checkpoint.core.events import open_event
from stepgraph.checkpoint.core.format import (
    ORDINARY,
    SLOT_LETTERS,
    USUAL_PATH,
    CheckpointRow,
    Codec,
    TaskRow,
    seal_row,
)
from stepgraph.checkpoint.core.reader import (
    CheckpointReader,
    FetchedCheckpoint,
    read_one,
    retry_if_pruned,
    written_nodes,
)
from stepgraph.checkpoint.core.recent import Recent
from stepgraph.checkpoint.core.recycling import catch_up, starting_value
from stepgraph.checkpoint.core.rope import INLINE_BYTES
from stepgraph.checkpoint.core.shapes import LIST, Shape, is_literal
from stepgraph.checkpoint.core.storage import CHECKPOINT_SLOT, Head
from stepgraph.checkpoint.core.writer import Writer
from stepgraph.checkpoint.journal import Awaited, Commit, Event, Journal, TaskRecord, ThreadStatus
from stepgraph.errors import UnsavableValueError

# A keyframe is written once the chain of differences has this many more entries than a keyframe
# would. So keyframes at most double the size of the rows, and of a read.
_SPARE_CHAIN: Final = 20
_LITERALS: Final = frozenset({type(None), bool, float})
_INT_LIMIT: Final = 2**63


class NativeJournal(Journal):
    """Stores each checkpoint as its difference from the one before.

    Attributes:
        base_id: The checkpoint that was last loaded or added.
    """

    captures = True
    guarded = True
    head_id = None

    base_id: str | None = None
    _chain_size = 0
    _described = False  # Whether this run's metadata was queued for the thread's head.
    _run_id: object = None
    _loaded = False
    _has_finished = False

    def __init__(
        self,
        writer: Writer,
        codec: Codec,
        namespace: str,
        recent: Recent | None,
        differ: ValueDiffer | None = None,
    ) -> None:
        self.writer = writer
        self._codec = codec
        self.namespace = namespace
        self._is_root = differ is None
        self._recent = None if namespace else recent
        self._differ = differ or ValueDiffer(
            codec, writer.add_segment, recent.immutable_messages if recent else False
        )
        self._nodes: dict[str, Any] = {}
        self._shapes: dict[str, Shape] = {}
        self._sealed: dict[str, bytes] = {}  # The rows from the last keyframe to `base_id`.
        # Keeps the shapes of this step's writes and subgraphs alive for the differ to find.
        self._held: list[object] = []
        # The items of each list as this run loaded it, if the next run may have them.
        self._loaded_lists: dict[str, list[Any]] = {}

    def child(self, namespace: str) -> NativeJournal:
        child = NativeJournal(self.writer, self._codec, namespace, None, self._differ)
        self._held.append(child)
        return child

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        writer = self.writer
        found = None if self._is_root or checkpoint_id else self._queued()
        if found is None:
            if writer.is_behind(self.namespace):
                writer.flush()
            found = self._fetch(checkpoint_id)
        self._nodes, self._shapes, self.base_id = {}, {}, None
        return None if found is None else self._start_from(*found)

    async def aload(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        database = self.writer.storage.database
        if database is None:
            return self.load(checkpoint_id)
        return await database.offload(self.load, checkpoint_id)

    def _queued(self) -> tuple[FetchedCheckpoint, dict[str, Shape]] | None:
        """Return the checkpoint that an earlier call of this subgraph ended with, if it is queued.

        Under `durability="exit"`, a flush would store that call without the step that made it.
        """
        writer, namespace = self.writer, self.namespace
        with writer.lock:
            earlier: NativeJournal | None = writer.queue.namespaces.get(namespace)
            if earlier is None or (id := earlier.base_id) is None:
                return None
            reader = CheckpointReader(writer.storage, 0, namespace)  # It has nothing to fetch.
            reader.sealed.update(earlier._sealed)
            keyframe = reader.keyframe(id)
            found = FetchedCheckpoint(
                writer.thread_id, namespace, id, keyframe, [], reader.segments, reader.sealed
            )
            return found, earlier._shapes.copy()

    def _fetch(
        self, checkpoint_id: str | None
    ) -> tuple[FetchedCheckpoint, dict[str, Shape]] | None:
        """Read a checkpoint, and return it with the thread's cached shapes, which may be older."""
        writer, namespace = self.writer, self.namespace
        storage, thread_id, first = writer.storage, writer.thread_id, not writer.noted
        head = writer.note_head()
        if head is None:
            self._loaded = True
            return None
        latest = head.checkpoint_id
        if namespace and (checkpoint_id is None or self._is_root):
            newest = storage.checkpoints(head.key, namespace, None, 1)
            if not newest and not first:  # The usual case: a subgraph is called afresh.
                return None
            latest = newest[0][0] if newest else None

        def read(head: Head) -> tuple[FetchedCheckpoint, dict[str, Shape]] | None:
            rows = self._recent.head_rows(thread_id, head) if self._recent and first else None
            found = read_one(storage, thread_id, head, namespace, checkpoint_id, rows)
            if found is None:
                return None
            cached = self._recent.get(thread_id) if self._recent else {}
            nodes = found.keyframe.values.copy()
            for name, shape in cached.items():
                if name in nodes and shape.node == nodes[name]:
                    del nodes[name]
                else:
                    found.segments.assume(shape.parts)
            found.segments.gather([*nodes.values(), *written_nodes(found.slots)])
            return found, cached

        head, result = retry_if_pruned(storage, thread_id, head, read, self_checking=True)
        if first:
            writer.head = head
        if self._is_root:
            if result is not None and checkpoint_id is None:
                latest = result[0].id
            if not self._loaded:
                self._loaded, self.head_id = True, latest
                self.status = cast("ThreadStatus | None", head and head.status)
            writer.branching = result is not None and (writer.branching or result[0].id != latest)
        return result

    def _start_from(self, found: FetchedCheckpoint, cached: dict[str, Shape]) -> CheckpointTuple:
        self.base_id, self._chain_size = found.id, found.keyframe.chain_size
        self._nodes, recent = found.keyframe.values, self._recent
        self._sealed, values = dict(found.sealed), self._nodes.copy()
        for name, node in self._nodes.items():
            if is_literal(node):
                continue
            shape = known = cached.get(name)
            if shape is None or shape.node != node:
                shape = found.segments.shape(node, self._codec)
                if known is not None:
                    catch_up(shape, known, self._codec)
            self._shapes[name] = shape
            spare = recent.take_spare(found.thread_id, name) if recent else []
            value = values[name] = starting_value(shape, self._codec, spare)
            with self.writer.lock:
                self._differ.adopt(value, shape)
            if recent and recent.recycles and shape.kind == LIST and not shape.frozen:
                self._loaded_lists[name] = value.copy()
        self._remember({})
        return found.as_tuple(self._codec, values)

    def _remember(self, spare_lists: dict[str, list[Any]]) -> None:
        if self._recent is not None and self._shapes:
            self._recent.put(self.writer.thread_id, self._shapes.copy(), spare_lists)

    def _capture(self, name: str, value: Any, shapes: list[tuple[str, Shape]]) -> Any:
        """Return the node for a channel's value, and add its shape to `shapes` if it has one."""
        kind = type(value)
        if self._codec.plain and (
            kind in _LITERALS
            or (kind is int and -_INT_LIMIT <= value < _INT_LIMIT)
            or (kind is str and len(value) <= INLINE_BYTES and value.isascii())
        ):
            return value
        try:
            shape = self._differ.shape_of(value, self._shapes.get(name), self._shapes.values())
        except UnsavableValueError as error:
            raise self._unsavable(name, value, error) from error.__cause__
        shapes.append((name, shape))
        return shape.node

    def _unsavable(self, name: str, value: Any, error: Exception) -> UnsavableValueError:
        try:  # Encode the whole value, so that the error gives the full path to the fault.
            self._codec.encode(value)
        except UnsavableValueError as whole:
            error = whole
        return UnsavableValueError(f"Key {name!r} cannot be saved. {error}")

    def add_checkpoint(self, commit: Commit) -> None:
        chain_size = self._chain_size + 1 + len(commit.changed) + len(commit.ran)
        if self.base_id is None:
            self.add_whole(commit, None)
        elif chain_size > len(commit.versions) + len(commit.seen) + _SPARE_CHAIN:
            self._add(commit, commit.changed, 0, None)
        else:
            self._add(commit, commit.changed, chain_size, None)

    def add_whole(self, commit: Commit, extras: bytes | None) -> None:
        """Queue a checkpoint as a keyframe, comparing every one of its values."""
        self._add(commit, commit.values.keys() | self._nodes.keys(), 0, extras)

    def _add(
        self, commit: Commit, changed: Collection[str], chain_size: int, extras: bytes | None
    ) -> None:
        """Queue a checkpoint as a difference, or as a keyframe if `chain_size` is 0."""
        writer, values, nodes, metadata = self.writer, commit.values, self._nodes, commit.metadata
        fresh: dict[str, Any] = {}
        emptied: list[str] = []
        shapes: list[tuple[str, Shape]] = []
        encoded = self._codec.encode_metadata(metadata)
        with writer.lock:
            for name in changed if chain_size else sorted(changed):
                if name in values:
                    fresh[name] = self._capture(name, values[name], shapes)
                elif name in nodes:
                    emptied.append(name)
            nodes.update(fresh)
            for name in emptied:
                del nodes[name]
            if self._shapes:
                for name in changed:
                    self._shapes.pop(name, None)
            if shapes:
                self._shapes.update(shapes)
            self._held.clear()

            parent_id, versions, seen = commit.parent_id, commit.versions, commit.seen
            updated: list[str] | bool | None = commit.updated
            if chain_size:
                updated = updated == sorted(fresh) or updated
                base = parent_id == self.base_id or self.base_id
                versions = {name: versions.get(name) for name in changed}  # type: ignore[misc]
                seen = {name: seen.get(name) for name in commit.ran}  # type: ignore[misc]
            else:
                base, fresh, emptied, self._sealed = None, nodes, [], {}
            row = CheckpointRow(
                parent_id,
                encoded,
                base,
                chain_size,
                fresh,
                emptied,
                versions,
                seen,
                updated,
                extras,
            )
            queue = writer.queue
            sealed = self._sealed[commit.id] = seal_row(commit.id, row)
            queue.rows[self.namespace, commit.id, CHECKPOINT_SLOT] = sealed
            queue.namespaces[self.namespace] = self
            self.base_id, self._chain_size = commit.id, chain_size
            if self._is_root:
                queue.moves = True
            if not self.namespace:
                queue.checkpoint_id = commit.id
                if not self._described:
                    self._described, queue.metadata = True, dict(metadata)
            if metadata.get("run_id") != self._run_id:
                self._run_id = metadata.get("run_id")
                queue.run_ids.append(str(self._run_id))

    def add_task(self, checkpoint_id: str, task: TaskRecord) -> None:
        writer = self.writer
        slots: dict[str, list[tuple[str, Any]]] = {}
        shapes: list[tuple[str, Shape]] = []
        with writer.lock:
            try:
                for name, value in task.writes:
                    write = name, self._capture(name, value, shapes)
                    if name in SLOT_LETTERS:
                        slots[SLOT_LETTERS[name]] = [write]
                    elif ORDINARY in slots:
                        slots[ORDINARY].append(write)
                    else:
                        slots[ORDINARY] = [write]
            except UnsavableValueError as error:
                source = f" It was written by node {task.node!r}." if task.node else ""
                raise UnsavableValueError(f"{error}{source}") from error.__cause__
            self._held += shapes
            queue = writer.queue
            queue.namespaces[self.namespace] = None
            path = None if task.path == USUAL_PATH + task.node else task.path
            for letter, writes in slots.items():
                slot = letter + task.id
                row = TaskRow(task.node, path, task.duration, writes, task.gotos)
                queue.rows[self.namespace, checkpoint_id, slot] = seal_row(
                    checkpoint_id + slot, row
                )

    def events(self, name: str, limit: int) -> list[Event]:
        thread_id = self.writer.thread_id
        found = self.writer.storage.events(thread_id, name, limit)
        return [open_event(thread_id, each, self._codec) for each in found]

    async def aevents(self, name: str, limit: int) -> list[Event]:
        database = self.writer.storage.database
        if database is None:
            return self.events(name, limit)
        return await database.offload(self.events, name, limit)

    def claim(self, delivered: Mapping[str, str] | None = None) -> None:
        with self.writer.lock:
            queue = self.writer.queue
            queue.moves = True
            if delivered:
                queue.delivered = {**queue.delivered, **delivered}

    def set_status(self, status: ThreadStatus, awaited: Awaited | None = None) -> None:
        with self.writer.lock:
            self._has_finished = status == "finished"
            self.writer.queue.status = status
            self.writer.queue.awaited = None if awaited is None else json.encode(awaited).decode()
            if status != "running":
                # After a failure, a sync node may still be running with the loaded objects.
                spare, self._loaded_lists = self._loaded_lists, {}
                self._remember({} if status == "failed" else spare)

    @property
    def is_idle(self) -> bool:
        return self.writer.is_idle

    def flush(self) -> None:
        self.writer.flush()
        if self._has_finished:
            self._remember_rows()

    async def aflush(self) -> None:
        await self.writer.aflush()
        if self._has_finished:
            self._remember_rows()

    def _remember_rows(self) -> None:
        """Let the thread's next turn in this process load it with one query, for its head."""
        writer = self.writer
        if self._recent and writer.storage.database and (head := writer.taskless_head()):
            self._recent.keep_head_rows(writer.thread_id, head, self._sealed.copy())

    def flush_later(self) -> None:
        self.writer.flush_later()
