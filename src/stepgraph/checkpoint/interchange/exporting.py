"""Writes threads into tables from which LangGraph goes on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stepgraph._db.dialect import Query
from stepgraph.checkpoint.core.events import MAX_UNDELIVERED
from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.history import all_threads
from stepgraph.checkpoint.core.operations import Operations
from stepgraph.checkpoint.interchange import blobs
from stepgraph.checkpoint.interchange.databases import Location, open_database
from stepgraph.checkpoint.interchange.deltas import without_backlogs
from stepgraph.checkpoint.interchange.importing import OnDemandImporter, is_deleted, storage_of
from stepgraph.checkpoint.interchange.pauses import Pause, without_additions
from stepgraph.checkpoint.interchange.report import Loss, Progress, Report, move_each
from stepgraph.checkpoint.interchange.tables import Tables, TheirThread, tables_of
from stepgraph.checkpoint.interchange.threads import Index, OurThread, Saved, additions, is_ahead
from stepgraph.constants import RESUME, START_RECORD_PREFIX
from stepgraph.store._values import json_form


def export_threads(
    saver: Operations,
    target: Location,
    *,
    schema: str | None = None,
    thread_ids: Sequence[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write the threads of `saver` into LangGraph's tables, making those if need be.

    The target may be the database that LangGraph used before. Its threads gain the checkpoints that
    were made here, and those deleted here are deleted there. One that both have continued is named
    in the report's `failed` and left alone. Each thread is written in one transaction, so after an
    interruption, call it again. None of the program's classes is needed.

    Args:
        target: A SQLite file or Postgres address.
        schema: The Postgres schema for LangGraph's tables.
        overwrite: Replace the threads that the target has.
    """
    with open_database(target, schema, create=True) as db:
        export = _Export(saver, tables_of(db), overwrite)
        export.tables.create()
        ids = export.thread_ids() if thread_ids is None else thread_ids
        report = move_each(export.report, ids, export.move, progress)
        report.skipped -= report.deleted
        return report


class _Export:
    def __init__(self, saver: Operations, tables: Tables, overwrite: bool) -> None:
        self.tables = tables
        self.report = Report()
        self._storage = storage = storage_of(saver)
        self._importer = (
            storage.importer if isinstance(storage.importer, OnDemandImporter) else None
        )
        self._serde = saver.serde
        self._overwrite = overwrite

    def thread_ids(self) -> list[str]:
        """Return every thread's id, with those that are deleted or have yet to be imported."""
        if self._importer is None:
            return [thread_id for thread_id, _ in all_threads(self._storage)]
        known = self._importer.tables.db.execute(
            "SELECT thread_id FROM @threads UNION SELECT thread_id FROM @deleted"
        )
        return sorted([*(thread_id for (thread_id,) in known), *self._importer.waiting()])

    def move(self, thread_id: str) -> bool:
        """Export a thread, and tell whether anything was written."""
        storage, carrier = self._storage, blobs.carrier(self._serde)
        theirs = TheirThread(self.tables, carrier.loads_typed, thread_id)
        if not theirs.index:
            storage.find(thread_id)
        ours = OurThread(storage, Codec(carrier), thread_id)
        deleted = is_deleted(storage, ours, theirs)
        if not (ours.head or theirs.index or deleted):
            raise LookupError(f"There is no thread {thread_id!r}.")
        is_dead = deleted and bool(theirs.index)
        afresh = is_dead or (self._overwrite and bool(ours.index))
        if not afresh and not is_ahead(ours, theirs):
            return False
        losses = self.tables.db.transaction(
            partial(self._write, ours, None if afresh else theirs.index)
        )
        self.report.losses += [
            Loss(thread_id, place, reason) for (_, reason), place in losses.items()
        ]
        self.report.losses += [*self._unexported_metadata(ours), *self._unexported_waits(ours)]
        if is_dead:
            self._forget_deletion(ours)
            self.report.deleted += not ours.index
        return bool(ours.index)

    def _unexported_metadata(self, ours: OurThread) -> list[Loss]:
        """Name the server's metadata for a thread that none of its checkpoints carries."""
        served = self._storage.catalog.metadata([ours.id]).get(ours.id, {})
        carried = ours.head.described(ours.id) if ours.head else {}
        return [
            Loss(ours.id, f"thread metadata[{name!r}]", "LangGraph's tables have no place for it")
            for name, value in served.items()
            if (name, value) not in carried.items()
        ]

    def _unexported_waits(self, ours: OurThread) -> Iterator[Loss]:
        """Name the events that no wait has taken, and at-most-once work that may start again."""
        events = self._storage.events(ours.id, None, MAX_UNDELIVERED)
        for name in dict.fromkeys(event.name for event in events):
            yield Loss(ours.id, f"events named {name!r}", "LangGraph has no inbox for them")
        tasks = ours.latest("").tasks if "" in ours.index else ()
        starts = (dict(task.writes) for task in tasks if task.id.startswith(START_RECORD_PREFIX))
        if any(start[RESUME]["is_open"] for start in starts):
            reason = "LangGraph does not know that it has started, and may run it again unasked"
            yield Loss(ours.id, "at-most-once work", reason)

    def _forget_deletion(self, ours: OurThread) -> None:
        """Once the deleted thread is gone from beside ours, let its id be imported again."""
        if self._importer is not None:
            beside = TheirThread(self._importer.tables, self._serde.loads_typed, ours.id)
            if not beside.index or not beside.ids.isdisjoint(ours.ids):
                forget = "DELETE FROM @deleted WHERE thread_id = ?"
                self._importer.tables.db.execute(forget, ours.id)

    def _write(
        self, ours: OurThread, there: Index | None, run: Query
    ) -> dict[tuple[str, str], str]:
        """Add a thread to what is `there`, or replace it, and return its losses by key and kind."""
        losses: dict[tuple[str, str], str] = {}

        def note(place: str, reason: str) -> None:
            losses.setdefault((place.replace(".", "[").partition("[")[0], reason), place)

        if there is None:
            self.tables.delete(run, ours.id)
        stored = {(ns, each) for ns, ids in (there or {}).items() for each in ids}
        dump = partial(blobs.dump, self._serde, note)
        for saved in _translated(ours, there or {}):
            if (saved.namespace, saved.id) not in stored:
                stored.add((saved.namespace, saved.id))
                saved = replace(saved, metadata=_as_json(saved.metadata, note))
                self.tables.write_checkpoint(run, ours.id, saved, dump)
            self.tables.write_tasks(run, ours.id, saved, dump)
        return losses


def _translated(ours: OurThread, there: Index) -> Iterator[Saved]:
    """Yield the checkpoints that LangGraph lacks or has out of date, in its terms."""
    open_ones = Pause(ours).checkpoints
    for namespace, checkpoint_ids in additions(ours.index, there).items():
        present = {*checkpoint_ids, *there.get(namespace, ())} & {*ours.index[namespace]}
        previous = None
        for saved in ours.read(namespace, checkpoint_ids):
            if namespace in open_ones and open_ones[namespace].id == saved.id:
                saved = open_ones.pop(namespace)
            if saved.parent_id is None or saved.parent_id not in present:
                previous = None
            elif previous is None or previous.id != saved.parent_id:
                previous = next(ours.read(namespace, [saved.parent_id]))
            if saved.id in there.get(namespace, ()):
                yield without_additions(saved)
            else:
                yield from without_backlogs(without_additions(saved), previous)
            previous = saved
    for saved in open_ones.values():
        yield from without_backlogs(without_additions(saved), None)


def _as_json(metadata: dict[str, Any], note: blobs.Note) -> dict[str, Any]:
    converted = {}
    for name, value in metadata.items():
        converted[name], is_exact = json_form(value)
        if not is_exact:
            note(f"metadata[{name!r}]", f"{type(value).__name__} becomes JSON")
    return converted
