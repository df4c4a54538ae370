"""Postgres' tables and writes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Final

from stepgraph._db.dialect import Query
from stepgraph.checkpoint.core import sql_waits
from stepgraph.checkpoint.core.sql import SqlStorage
from stepgraph.checkpoint.core.storage import Batch, Fence, Head
from stepgraph.errors import ThreadConflictError

# A commit is one call of a function: one round trip, and plans that the server keeps although
# nothing is prepared. Its arguments are a `Head` and the columns of a `Batch`.
_COMMIT: Final = """
CREATE FUNCTION @commit_1(
    thread text, old_key bigint, old_stamp bigint, old_updated bigint,
    new_key bigint, new_stamp bigint, new_checkpoint_id text, new_status text, new_metadata text,
    new_created bigint, new_updated bigint,
    namespaces text[], checkpoint_ids text[], slots text[], bodies bytea[],
    segment_ids bigint[], segments bytea[], run_ids text[]
) RETURNS boolean LANGUAGE plpgsql AS $body$
BEGIN
    IF old_key IS NULL THEN
        INSERT INTO @threads VALUES (
            thread, new_key, new_stamp, new_checkpoint_id, new_status, new_metadata,
            new_created, new_updated
        ) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE @threads SET key = new_key, stamp = new_stamp, checkpoint_id = new_checkpoint_id,
            status = new_status, metadata = new_metadata, updated = new_updated
        WHERE thread_id = thread AND stamp = old_stamp
            AND (new_key = old_key OR updated = old_updated);
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF new_key <> old_key THEN
        DELETE FROM @rows WHERE key = old_key;
        DELETE FROM @segments WHERE key = old_key;
        DELETE FROM @runs WHERE key = old_key;
    END IF;
    INSERT INTO @rows SELECT new_key, * FROM unnest(namespaces, checkpoint_ids, slots, bodies)
    ON CONFLICT (key, namespace, checkpoint_id, slot) DO UPDATE SET body = excluded.body;
    IF segment_ids IS NOT NULL THEN
        INSERT INTO @segments SELECT new_key, * FROM unnest(segment_ids, segments)
        ON CONFLICT DO NOTHING;
    END IF;
    IF run_ids IS NOT NULL THEN
        INSERT INTO @runs SELECT new_key, *, thread FROM unnest(run_ids) ON CONFLICT DO NOTHING;
    END IF;
    RETURN true;
END $body$"""

_FORMATS: Final[Sequence[Sequence[str]]] = [
    [
        # The spare room lets a step update its thread's row without touching an index. A change of
        # status adds an entry to every index, so there are only two.
        """CREATE TABLE @threads (
            thread_id $ID PRIMARY KEY, key bigint NOT NULL, stamp bigint NOT NULL,
            checkpoint_id $ID, status text NOT NULL, metadata text NOT NULL,
            created bigint NOT NULL, updated bigint NOT NULL) WITH (fillfactor = 80)""",
        "CREATE INDEX stepgraph_threads_by_status ON @threads (status, created, thread_id)",
        # A thread's rows arrive in order, so its index pages need no spare room.
        """CREATE TABLE @rows (
            key bigint, namespace $ID, checkpoint_id $ID, slot $ID,
            body bytea NOT NULL,
            PRIMARY KEY (key, namespace, checkpoint_id, slot) WITH (fillfactor = 100))""",
        """CREATE TABLE @segments (
            key bigint, id bigint, body bytea NOT NULL, PRIMARY KEY (key, id))""",
        """CREATE TABLE @runs (
            key bigint, run_id text, thread_id text NOT NULL, PRIMARY KEY (key, run_id))""",
        "CREATE INDEX stepgraph_runs_by_id ON @runs (run_id)",
        "CREATE TABLE @deleted (thread_id $ID PRIMARY KEY)",
        _COMMIT,
    ],
    # Format 2 also adds blob nodes to rows. Those of format 1 are still valid as they are.
    sql_waits.TABLES,
]

_CALL: Final = f"SELECT @commit_1({', '.join(['?'] * 11 + ['%b'] * 7)})"
_HEAD_ARGUMENTS: Final = Head._fields.index("awaited")  # `sql_waits` stores that field.
_NO_FENCE: Final = Fence("true", (), "")


class PostgresStorage(SqlStorage):
    """Threads in a Postgres database."""

    formats = _FORMATS

    def vacuum(self) -> None:
        self.query("VACUUM @threads, @rows, @segments, @runs")

    def segments(self, key: int, ids: Collection[int]) -> dict[int, bytes]:
        sql = "SELECT id, body FROM @segments WHERE key = ? AND id = ANY (?::bigint[])"
        return dict(self.query(sql, key, f"{{{','.join(map(str, ids))}}}"))

    def commit(
        self, thread_id: str, old: Head | None, new: Head, batch: Batch, fence: Fence | None = None
    ) -> bool:
        expected = (old.key, old.stamp, old.updated) if old else (None, None, None)
        names = [list(column) for column in zip(*batch.rows, strict=True)] or [[]] * 3
        columns = (list(batch.rows.values()), list(batch.segments), list(batch.segments.values()))
        arrays = [column or None for column in (*names, *columns, batch.run_ids)]
        # Postgres does not call the function if the statement's condition is false.
        condition, parameters, refusal = fence or _NO_FENCE
        arguments = (thread_id, *expected, *new[:_HEAD_ARGUMENTS], *arrays, *parameters)

        def store(query: Query) -> bool:
            if rows := query(f"{_CALL} WHERE {condition}", *arguments):
                return bool(rows[0][0])
            raise ThreadConflictError(refusal, thread_id)

        def store_with_waits(query: Query) -> bool:
            sql_waits.lock_inbox(query, thread_id)
            if is_stored := store(query):
                sql_waits.store_waits(query, thread_id, new, batch.delivered)
            return is_stored

        if not batch.concerns_waits(old, new):
            return store(self.query)
        if not self._ready:
            self.setup()
        return self.database.transaction(store_with_waits)
