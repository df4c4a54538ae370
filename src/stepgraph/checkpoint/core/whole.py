"""Implements `put` and `put_writes`, which take whole values, on top of a native journal."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stepgraph.checkpoint.base.id import created_at
from stepgraph.checkpoint.base.records import (
    LATEST_VERSION,
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointMetadata,
)
from stepgraph.checkpoint.core.format import ORDINARY, Codec, seal_row
from stepgraph.checkpoint.core.journal import NativeJournal
from stepgraph.checkpoint.core.reader import CheckpointReader
from stepgraph.checkpoint.core.storage import CHECKPOINT_SLOT
from stepgraph.checkpoint.journal import Commit

_IN_THE_ROW = {"id", "channel_values", "channel_versions", "versions_seen", "updated_channels"}


def add_whole_checkpoint(
    journal: NativeJournal,
    codec: Codec,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
) -> None:
    """Queue a checkpoint that shares with its parent whatever is the same in both."""
    checkpoint_id = str(checkpoint["id"])
    if parent_id is not None and journal.base_id != parent_id:
        journal.load(parent_id)
    _detach_dependents(journal, checkpoint_id)
    usual: dict[str, Any] = {"v": LATEST_VERSION}
    with suppress(ValueError, OverflowError):  # The id may be any string.
        usual["ts"] = created_at(checkpoint_id)
    extras = {
        name: value
        for name, value in {"ts": "", **checkpoint}.items()
        if name not in _IN_THE_ROW and (name not in usual or usual[name] != value)
    }
    updated = checkpoint.get("updated_channels")
    commit = Commit(
        *(checkpoint_id, parent_id, metadata, checkpoint.get("channel_values", {})),
        versions=checkpoint.get("channel_versions", {}),
        seen=checkpoint.get("versions_seen", {}),
        changed=(),
        ran=(),
        updated=None if updated is None else list(updated),
    )
    # Other fields occur only in old checkpoints, and may hold state, which must be encrypted.
    encode = codec.encode_metadata if extras.keys() <= {"v", "ts"} else codec.encode
    journal.add_whole(commit, encode(extras) if extras else None)


def _detach_dependents(journal: NativeJournal, checkpoint_id: str) -> None:
    """Before a checkpoint is overwritten, turn the rows that are based on it into keyframes."""
    writer, namespace = journal.writer, journal.namespace
    head = writer.note_head()
    if head and writer.storage.row(head.key, (namespace, checkpoint_id, CHECKPOINT_SLOT)):
        reader = CheckpointReader(writer.storage, head.key, namespace)
        ids = [each for each in reader.all_ids() if reader.row(each).base_id == checkpoint_id]
        rows = {
            (namespace, each, CHECKPOINT_SLOT): seal_row(each, reader.keyframe(each))
            for each in ids
        }
        with writer.lock:
            writer.queue.rows.update(rows)


def unless_repeated(
    journal: NativeJournal, checkpoint_id: str, task_id: str, writes: Sequence[tuple[str, Any]]
) -> Sequence[tuple[str, Any]]:
    """Drop a task's ordinary writes if it has stored some, as `put_writes` keeps the first."""
    head, row = journal.writer.note_head(), (journal.namespace, checkpoint_id, ORDINARY + task_id)
    if head and journal.writer.storage.row(head.key, row):
        return [write for write in writes if write[0] in WRITES_IDX_MAP]
    return writes
