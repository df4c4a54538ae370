"""Copies threads out of LangGraph's tables, which are only read."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime
from time import time_ns
from typing import Any, cast

from stepgraph._db.sql import SqlDatabase
from stepgraph.checkpoint.base.records import Checkpoint, CheckpointMetadata
from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.journal import NativeJournal
from stepgraph.checkpoint.core.maintenance import status_at
from stepgraph.checkpoint.core.operations import Operations
from stepgraph.checkpoint.core.storage import Head, Storage
from stepgraph.checkpoint.core.whole import add_whole_checkpoint
from stepgraph.checkpoint.core.writer import Writer, merged_metadata, random_id
from stepgraph.checkpoint.interchange.blobs import carrier
from stepgraph.checkpoint.interchange.databases import Location, open_database
from stepgraph.checkpoint.interchange.deltas import Backlogs
from stepgraph.checkpoint.interchange.report import (
    NothingToImportError,
    Progress,
    Report,
    move_each,
)
from stepgraph.checkpoint.interchange.tables import Tables, TheirThread, tables_of
from stepgraph.checkpoint.interchange.threads import OurThread, Saved, Thread, additions, is_ahead
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.constants import TASKS
from stepgraph.errors import ThreadConflictError

logger = logging.getLogger("stepgraph.storage")


def import_threads(
    saver: Operations,
    source: Location | None = None,
    *,
    schema: str | None = None,
    thread_ids: Sequence[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Copy LangGraph's threads into `saver`, with their history, pauses and subgraphs.

    Each thread is copied in one transaction, so after an interruption, call it again. A thread that
    is here already gains what LangGraph has added to it since. One that both have continued is
    named in the report's `failed` and left alone. None of the program's classes is needed.

    Args:
        source: A SQLite file or Postgres address; by default, the saver's own database.
        schema: The Postgres schema of LangGraph's tables in `source`.
        overwrite: Replace the threads that are here, and bring back those that were deleted.
    """
    storage = storage_of(saver)
    with ExitStack() as opened:
        if source is not None:
            db = open_database(source, schema, create=False)
            opened.callback(db.close)
            tables = tables_of(db)
        elif isinstance(storage.database, SqlDatabase):
            tables = tables_of(storage.database)
        else:
            raise ValueError(f"A {type(saver).__name__} has no tables of its own: pass source=.")
        if not tables.exist():
            raise NothingToImportError(
                f"{tables.db.name} has none of LangGraph's checkpoint tables."
            )

        def move(thread_id: str) -> bool:
            theirs = TheirThread(tables, carrier(saver.serde).loads_typed, thread_id)
            if not theirs.index:
                raise LookupError(f"LangGraph's tables have no thread {thread_id!r}.")
            return _import(theirs, storage, saver.serde, overwrite)

        return move_each(
            Report(), tables.thread_ids() if thread_ids is None else thread_ids, move, progress
        )


def storage_of(saver: Operations) -> Storage:
    """Return the storage of one of our savers, ready for use."""
    if not isinstance(saver, Operations):
        raise TypeError(f"Expected one of stepgraph's savers, not {type(saver).__qualname__}.")
    saver._storage.setup()
    return saver._storage


class OnDemandImporter:
    """Imports threads from a saver's own database when they are asked for."""

    def __init__(
        self, storage: Storage, tables: Tables, serde: Callable[[], SerializerProtocol]
    ) -> None:
        self.tables = tables
        self._storage = storage
        self._serde = serde
        self._has_all = False

    def import_one(self, thread_id: str) -> bool:
        """Import a thread, if LangGraph has it and it was not deleted here."""
        theirs = TheirThread(self.tables, carrier(self._serde()).loads_typed, thread_id)
        try:
            return bool(theirs.index) and _import(theirs, self._storage, self._serde(), False)
        except ThreadConflictError:  # Another caller imported it first, and has gone on with it.
            return False

    def waiting(self) -> list[str]:
        """Return the ids of the threads that have not been imported yet."""
        rows = self.tables.db.execute(
            "SELECT thread_id FROM @.checkpoints EXCEPT SELECT thread_id FROM @threads"
            " EXCEPT SELECT thread_id FROM @deleted"
        )
        return sorted(thread_id for (thread_id,) in rows)

    def import_all(self) -> None:
        """Import what is waiting, the first time that all threads are listed or searched."""
        if not self._has_all:
            report = move_each(Report(), self.waiting(), self.import_one, None)
            for reason in report.failed.values():
                logger.warning("A thread is left out of the list. %s", reason)
            self._has_all = True


def importer_for(
    storage: Storage, db: SqlDatabase, serde: Callable[[], SerializerProtocol]
) -> OnDemandImporter | None:
    """Return the importer for a storage, if its database has LangGraph's tables."""
    tables = tables_of(db)
    return OnDemandImporter(storage, tables, serde) if tables.exist() else None


def is_deleted(storage: Storage, ours: Thread, theirs: Thread) -> bool:
    """Tell whether LangGraph's thread is one that was deleted here, and not its successor."""
    return ours.ids.isdisjoint(theirs.ids) and storage.was_deleted(ours.id)


def _import(
    theirs: TheirThread, storage: Storage, serde: SerializerProtocol, overwrite: bool
) -> bool:
    stored = OurThread(storage, Codec(carrier(serde)), theirs.id)
    deleted = is_deleted(storage, stored, theirs)
    if not overwrite and (deleted or not is_ahead(theirs, stored)):
        return False
    kept = {} if overwrite else stored.index
    # The journals only gather rows and segments, for one commit that keeps the thread's own times.
    writer, codec = Writer(storage, theirs.id), Codec(serde)
    writer.noted = True
    root = NativeJournal(writer, codec, "", None)
    described: dict[str, Any] = {}
    times: list[int] = []
    last = None
    for namespace, checkpoint_ids in additions(theirs.index, kept).items():
        journal, backlogs = root.child(namespace) if namespace else root, Backlogs(theirs)
        known = set(kept.get(namespace, ()))
        for saved in theirs.read(namespace, checkpoint_ids):
            backlogs.fill(saved)
            if saved.id not in known:
                checkpoint = cast(Checkpoint, saved.checkpoint)
                metadata = cast(CheckpointMetadata, saved.metadata)
                journal.base_id = saved.parent_id  # Otherwise a fork would load its parent.
                add_whole_checkpoint(journal, codec, saved.parent_id, checkpoint, metadata)
            for task in saved.tasks:
                journal.add_task(saved.id, task)
            times.append(int(datetime.fromisoformat(saved.checkpoint["ts"]).timestamp() * 1e9))
            if not namespace:
                last = saved
                described.update(saved.metadata)
    old = stored.head if kept else None
    head = Head(
        key=old.key if old else random_id(),
        stamp=random_id(),
        checkpoint_id=last.id if last else None,
        status=_status(last) if last else "finished",
        metadata=merged_metadata(old.described(theirs.id) if old else {}, described),
        created=old.created if old else min(times),
        updated=max(old.updated + 1, time_ns()) if old else max(times),
    )
    if storage.commit(theirs.id, stored.head, head, writer.queue):
        return True
    now = storage.head(theirs.id)
    if stored.head is not None and (now is None or now.stamp != head.stamp):
        raise ThreadConflictError(f"Thread {theirs.id!r} is in use. Import it again.", theirs.id)
    return now is not None and now.stamp == head.stamp  # If not, another process imported it.


def _status(latest: Saved) -> ThreadStatus:
    return status_at(
        [name for name, value in latest.values.items() if name != TASKS or value],
        [(task.id, name) for task in latest.tasks for name, _ in task.writes],
    )
