"""LangGraph's checkpoint tables.

On SQLite a checkpoint is one blob. On Postgres it is JSON, and each version of a channel's value is
a row of `checkpoint_blobs`.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

from xxhash import xxh3_64_intdigest

from stepgraph._db.dialect import Query, marks
from stepgraph._db.postgres import Postgres
from stepgraph._db.sql import SqlDatabase
from stepgraph.checkpoint.base.records import WRITES_IDX_MAP
from stepgraph.checkpoint.interchange.databases import create_tables
from stepgraph.checkpoint.interchange.threads import Saved, Thread
from stepgraph.checkpoint.journal import TaskRecord
from stepgraph.constants import PULL, PUSH, TASKS
from stepgraph.errors import CorruptDataError, StorageError

Load: TypeAlias = Callable[[tuple[str, bytes]], Any]
Dump: TypeAlias = Callable[[Any, str], tuple[str, bytes]]
"""Encodes a value, given the name of its channel, or `""` for a whole checkpoint."""

_PAGE = 32
_THREAD = "thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT ''"
_KEY = "thread_id, checkpoint_ns, checkpoint_id"
_IN_NAMESPACE = "thread_id = ? AND checkpoint_ns = ?"


class Tables(ABC):
    """The tables of one database."""

    checkpoints: ClassVar[str] = "@.checkpoints"
    writes: ClassVar[str]
    blob_column: ClassVar[str]
    definitions: ClassVar[dict[str, str]]

    def __init__(self, db: SqlDatabase) -> None:
        self.db = db

    def exist(self) -> bool:
        """Tell whether the database has LangGraph's tables, and not just others of their names."""
        wanted = {"thread_id", "checkpoint_ns"}
        return all(wanted <= self.db.columns(table) for table in self.definitions)

    def create(self) -> None:
        """Make the tables that are missing. LangGraph's `setup()` adds its indexes."""
        missing = [table for table in self.definitions if not self.db.columns(table)]
        create_tables(self.db, [f"CREATE TABLE @.{t} ({self.definitions[t]})" for t in missing])
        if not self.exist():
            raise StorageError(
                f"{self.db.name} has a table named {' or '.join(self.definitions)} that is not "
                "LangGraph's. Export to another database or schema."
            )

    @cached_property
    def _has_paths(self) -> bool:
        return "task_path" in self.db.columns(self.writes)

    def thread_ids(self) -> list[str]:
        """Return the id of every thread."""
        rows = self.db.execute("SELECT DISTINCT thread_id FROM @.checkpoints ORDER BY thread_id")
        return [thread_id for (thread_id,) in rows]

    def read_tasks(
        self, where: str, parameters: list[str], load: Load
    ) -> dict[str, list[TaskRecord]]:
        """Return the tasks of some checkpoints, by checkpoint id."""
        path = "task_path" if self._has_paths else "''"
        rows = self.db.execute(
            f"SELECT checkpoint_id, {path}, task_id, idx, channel, type, {self.blob_column}"
            f" FROM @.{self.writes} WHERE {where}",
            *parameters,
        )
        found: dict[str, dict[str, TaskRecord]] = {}
        for checkpoint_id, path, task_id, _, channel, kind, blob in sorted(rows):
            tasks = found.setdefault(checkpoint_id, {})
            task = tasks.setdefault(task_id, TaskRecord(task_id, "", path, []))
            task.writes = [*task.writes, (channel, load((kind, blob)))]
        return {checkpoint_id: [*tasks.values()] for checkpoint_id, tasks in found.items()}

    def write_tasks(self, run: Query, thread_id: str, saved: Saved, dump: Dump) -> None:
        """Replace a checkpoint's tasks."""
        key = [thread_id, saved.namespace, saved.id]
        run(f"DELETE FROM @.{self.writes} WHERE {_IN_NAMESPACE} AND checkpoint_id = ?", *key)
        names = f"{_KEY}, task_id, idx, channel, type, {self.blob_column}"
        insert = f"INSERT INTO @.{self.writes} ({names}{', task_path' * self._has_paths}) VALUES"
        for task in saved.tasks:
            for index, (channel, value) in enumerate(task.writes):
                row = [*key, task.id, WRITES_IDX_MAP.get(channel, index), channel]
                row += [*dump(value, channel), *[task.path] * self._has_paths]
                run(f"{insert} ({marks(row)})", *row)

    def delete(self, run: Query, thread_id: str) -> None:
        """Delete a thread."""
        for table in self.definitions:
            run(f"DELETE FROM @.{table} WHERE thread_id = ?", thread_id)

    @abstractmethod
    def read_checkpoints(
        self, where: str, parameters: list[str], load: Load
    ) -> Iterator[tuple[str | None, dict[str, Any], Any]]:
        """Yield the parent's id, the checkpoint and the metadata's JSON, oldest first."""

    @abstractmethod
    def write_checkpoint(self, run: Query, thread_id: str, saved: Saved, dump: Dump) -> None:
        """Add a checkpoint that is not stored. Its metadata holds only what JSON can."""


class _SqliteTables(Tables):
    writes = "writes"
    blob_column = "value"
    definitions: ClassVar = {
        "checkpoints": f"{_THREAD}, checkpoint_id TEXT NOT NULL, parent_checkpoint_id TEXT,"
        f" type TEXT, checkpoint BLOB, metadata BLOB, PRIMARY KEY ({_KEY})",
        "writes": f"{_THREAD}, checkpoint_id TEXT NOT NULL, task_id TEXT NOT NULL,"
        " task_path TEXT NOT NULL DEFAULT '', idx INTEGER NOT NULL, channel TEXT NOT NULL,"
        f" type TEXT, value BLOB, PRIMARY KEY ({_KEY}, task_id, idx)",
    }

    def read_checkpoints(
        self, where: str, parameters: list[str], load: Load
    ) -> Iterator[tuple[str | None, dict[str, Any], Any]]:
        select = "SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints"
        rows = self.db.execute(f"{select} WHERE {where} ORDER BY checkpoint_id", *parameters)
        for parent_id, kind, blob, metadata in rows:
            yield parent_id, load((kind, blob)), metadata

    def write_checkpoint(self, run: Query, thread_id: str, saved: Saved, dump: Dump) -> None:
        kind, blob = dump(_with_text_versions(saved.checkpoint, {}), "")
        metadata = json.dumps(saved.metadata, ensure_ascii=False).encode()
        row = [thread_id, saved.namespace, saved.id, saved.parent_id, kind, blob, metadata]
        names = f"{_KEY}, parent_checkpoint_id, type, checkpoint, metadata"
        run(f"INSERT INTO checkpoints ({names}) VALUES ({marks(row)})", *row)


class _PostgresTables(Tables):
    blobs: ClassVar[str] = "@.checkpoint_blobs"
    writes = "checkpoint_writes"
    blob_column = "blob"
    definitions: ClassVar = {
        "checkpoints": f"{_THREAD}, checkpoint_id text NOT NULL, parent_checkpoint_id text,"
        " type text, checkpoint jsonb NOT NULL, metadata jsonb NOT NULL DEFAULT '{ }',"
        f" PRIMARY KEY ({_KEY})",
        "checkpoint_blobs": f"{_THREAD}, channel text NOT NULL, version text NOT NULL,"
        " type text NOT NULL, blob bytea, PRIMARY KEY (thread_id, checkpoint_ns, channel, version)",
        "checkpoint_writes": f"{_THREAD}, checkpoint_id text NOT NULL, task_id text NOT NULL,"
        " idx integer NOT NULL, channel text NOT NULL, type text, blob bytea NOT NULL,"
        f" task_path text NOT NULL DEFAULT '', PRIMARY KEY ({_KEY}, task_id, idx)",
    }

    def read_checkpoints(
        self, where: str, parameters: list[str], load: Load
    ) -> Iterator[tuple[str | None, dict[str, Any], Any]]:
        select = f"SELECT parent_checkpoint_id, checkpoint, metadata::text FROM {self.checkpoints}"
        rows = self.db.execute(f"{select} WHERE {where}", *parameters)
        rows.sort(key=lambda row: row[1]["id"])
        wanted = {(k, str(v)) for row in rows for k, v in row[1]["channel_versions"].items()}
        blobs = self.db.execute(
            f"SELECT channel, version, type, blob FROM {self.blobs} WHERE {_IN_NAMESPACE}"
            " AND (channel, version) IN (SELECT * FROM unnest(?::text[], ?::text[]))",
            *[*parameters[:2], [name for name, _ in wanted], [version for _, version in wanted]],
        )
        values = {(k, v): load((kind, blob)) for k, v, kind, blob in blobs if kind != "empty"}
        for parent_id, checkpoint, metadata in rows:
            held = checkpoint.setdefault("channel_values", {})
            for name, version in checkpoint["channel_versions"].items():
                if (name, str(version)) in values:
                    held[name] = values[name, str(version)]
            yield parent_id, checkpoint, metadata

    def write_checkpoint(self, run: Query, thread_id: str, saved: Saved, dump: Dump) -> None:
        # Every value goes in a blob, which unlike JSON is exact and is encrypted with the rest.
        blobs = {name: dump(value, name) for name, value in saved.values.items()}
        digests = {name: xxh3_64_intdigest(blob) for name, (_, blob) in blobs.items()}
        checkpoint = _with_text_versions(saved.checkpoint, digests)
        checkpoint["channel_values"] = {}
        for name, blob in blobs.items():
            if name in checkpoint["channel_versions"]:
                row = [
                    thread_id,
                    saved.namespace,
                    name,
                    checkpoint["channel_versions"][name],
                    *blob,
                ]
                names = "thread_id, checkpoint_ns, channel, version, type, blob"
                insert = f"INSERT INTO @.checkpoint_blobs ({names}) VALUES ({marks(row)})"
                run(f"{insert} ON CONFLICT DO NOTHING", *row)
        documents = json.dumps(checkpoint), json.dumps(saved.metadata)
        run(
            f"INSERT INTO @.checkpoints ({_KEY}, parent_checkpoint_id, checkpoint, metadata)"
            " VALUES (?, ?, ?, ?, ?::jsonb, ?::jsonb)",
            *[thread_id, saved.namespace, saved.id, saved.parent_id, *documents],
        )


class _ShallowTables(_PostgresTables):
    """Those of `ShallowPostgresSaver`: one checkpoint a namespace, and no id columns."""

    checkpoints = """(SELECT *, checkpoint ->> 'id' AS checkpoint_id, NULL AS parent_checkpoint_id
        FROM @.checkpoints) AS latest"""
    blobs = """(SELECT b.*, c.checkpoint -> 'channel_versions' ->> b.channel AS version
        FROM @.checkpoint_blobs b JOIN @.checkpoints c USING (thread_id, checkpoint_ns)) AS last"""

    def create(self) -> None:
        raise StorageError(
            f"{self.db.name} has the tables of LangGraph's shallow saver, which cannot hold a "
            "history. Export to another database or schema."
        )


def tables_of(db: SqlDatabase) -> Tables:
    """Return LangGraph's tables in `db`, whether or not they exist."""
    if not isinstance(db, Postgres):
        return _SqliteTables(db)
    columns = db.columns("checkpoints")
    is_shallow = "checkpoint_ns" in columns and "checkpoint_id" not in columns
    return _ShallowTables(db) if is_shallow else _PostgresTables(db)


def _number(version: Any) -> Any:
    """Our versions are the whole numbers that LangGraph's begin with."""
    return int(version.partition(".")[0]) if type(version) is str else version


def _with_text_versions(checkpoint: dict[str, Any], digests: dict[str, int]) -> dict[str, Any]:
    """Spell versions as LangGraph's savers do: a padded number, then what tells forks apart.

    A version that has been seen gets an ending above any digest, so it covers that version in full.
    """
    return checkpoint | {
        "channel_versions": {
            name: f"{_number(version):032}.0.{digests.get(name, 0)}"
            for name, version in checkpoint["channel_versions"].items()
        },
        "versions_seen": {
            node: {name: f"{_number(version):032}.1" for name, version in seen.items()}
            for node, seen in checkpoint["versions_seen"].items()
        },
    }


class TheirThread(Thread):
    """A thread in LangGraph's tables, read with our versions and with the names of its tasks."""

    def __init__(self, tables: Tables, load: Load, thread_id: str) -> None:
        self.id = thread_id
        self._tables = tables
        self._load = load
        self.index = {}
        select = (
            f"SELECT checkpoint_ns, checkpoint_id FROM {tables.checkpoints} WHERE thread_id = ?"
        )
        for namespace, checkpoint_id in sorted(tables.db.execute(select, thread_id)):
            self.index.setdefault(namespace, []).append(checkpoint_id)

    def read(self, namespace: str, checkpoint_ids: Sequence[str]) -> Iterator[Saved]:
        for start in range(0, len(checkpoint_ids), _PAGE):
            page = checkpoint_ids[start : start + _PAGE]
            where = f"{_IN_NAMESPACE} AND checkpoint_id IN ({marks(page)})"
            arguments = where, [self.id, namespace, *page], self._load
            try:
                tasks = self._tables.read_tasks(*arguments)
                for parent_id, checkpoint, metadata in self._tables.read_checkpoints(*arguments):
                    own = tasks.get(checkpoint["id"], [])
                    saved = Saved(
                        namespace, parent_id, checkpoint, json.loads(metadata or "{}"), own
                    )
                    yield _in_our_terms(saved)
            except (CorruptDataError, AttributeError, KeyError, TypeError, ValueError) as error:
                raise CorruptDataError(
                    f"Thread {self.id!r} cannot be read from LangGraph's tables: {error}"
                ) from error


def _in_our_terms(saved: Saved) -> Saved:
    checkpoint = saved.checkpoint
    for versions in (checkpoint["channel_versions"], *checkpoint["versions_seen"].values()):
        versions.update({name: _number(version) for name, version in versions.items()})
    sends = saved.values.get(TASKS) or ()
    for task in saved.tasks:
        if task.path.startswith(f"~{PULL}, "):
            task.node = task.path.partition(", ")[2]
        elif (send := re.match(rf"~{PUSH}, (\d+)", task.path)) and int(send[1]) < len(sends):
            task.node = getattr(sends[int(send[1])], "node", "")
    return saved
