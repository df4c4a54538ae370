"""Postgres' tables and writes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Final

from stepgraph._db.postgres import Postgres
from stepgraph.checkpoint.core.format import COMPONENT
from stepgraph.checkpoint.core.sql import FILED_BY_KEY, SqlStorage
from stepgraph.checkpoint.core.storage import Batch, Head
from stepgraph.checkpoint.serde.base import SerializerProtocol

_TEXT: Final = 'text COLLATE "C"'

# A commit is one call of a function: one round trip, and plans that the server keeps although
# nothing is prepared. Its arguments are a `Head` and the columns of a `Batch`.
_COMMIT: Final = """
CREATE FUNCTION @commit_1(
    thread text, old_key bigint, old_stamp bigint, old_updated bigint,
    new_key bigint, new_stamp bigint, new_checkpoint_id text, new_status text, new_metadata text,
    new_created bigint, new_updated bigint,
    namespaces text[], checkpoint_ids text[], slots text[], bodies bytea[],
    segment_ids bigint[], segments bytea[], run_ids text[]
) RETURNS boolean LANGUAGE plpgsql AS '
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
END'"""

_FORMATS: Final = [
    [
        # The spare room lets a step update its thread's row without touching an index. A change of
        # status adds an entry to every index, so there are only two.
        f"""CREATE TABLE @threads (
            thread_id {_TEXT} PRIMARY KEY, key bigint NOT NULL, stamp bigint NOT NULL,
            checkpoint_id {_TEXT}, status text NOT NULL, metadata text NOT NULL,
            created bigint NOT NULL, updated bigint NOT NULL) WITH (fillfactor = 80)""",
        "CREATE INDEX stepgraph_threads_by_status ON @threads (status, created, thread_id)",
        # A thread's rows arrive in order, so its index pages need no spare room.
        f"""CREATE TABLE @rows (
            key bigint, namespace {_TEXT}, checkpoint_id {_TEXT}, slot {_TEXT},
            body bytea NOT NULL,
            PRIMARY KEY (key, namespace, checkpoint_id, slot) WITH (fillfactor = 100))""",
        """CREATE TABLE @segments (
            key bigint, id bigint, body bytea NOT NULL, PRIMARY KEY (key, id))""",
        """CREATE TABLE @runs (
            key bigint, run_id text, thread_id text NOT NULL, PRIMARY KEY (key, run_id))""",
        "CREATE INDEX stepgraph_runs_by_id ON @runs (run_id)",
        f"CREATE TABLE @deleted (thread_id {_TEXT} PRIMARY KEY)",
        _COMMIT,
    ]
]

_CALL: Final = f"SELECT @commit_1({', '.join(['?'] * 11 + ['%b'] * 7)})"


class PostgresStorage(SqlStorage):
    """Threads in a Postgres database."""

    database: Postgres

    def __init__(self, database: Postgres, serde: Callable[[], SerializerProtocol]) -> None:
        super().__init__(serde)
        self.database = database

    def _written_out(self, sql: str) -> str:
        prefix = f"{self.database.prefix}stepgraph_"
        statement, quote, body = sql.replace("?", "%s").partition(" AS '")  # A function's body.
        return statement.replace("@", prefix) + quote + body.replace("@", prefix.replace("'", "''"))

    def _migrate(self) -> None:
        formats = [[self._written_out(sql) for sql in statements] for statements in _FORMATS]
        self.database.migrate(COMPONENT, formats)

    def vacuum(self) -> None:
        self.query("VACUUM @threads, @rows, @segments, @runs", ())

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        if not self._ready:
            self.setup()
        return self.database.query(self._written_out(sql), parameters)

    def segments(self, key: int, ids: Collection[int]) -> dict[int, bytes]:
        sql = "SELECT id, body FROM @segments WHERE key = ? AND id = ANY (?::bigint[])"
        return dict(self.query(sql, (key, _numbers(ids))))

    def commit(self, thread_id: str, old: Head | None, new: Head, batch: Batch) -> bool:
        expected = (old.key, old.stamp, old.updated) if old else (None, None, None)
        names = [list(column) for column in zip(*batch.rows, strict=True)] or [[]] * 3
        columns = (list(batch.rows.values()), list(batch.segments), list(batch.segments.values()))
        arrays = [column or None for column in (*names, *columns, batch.run_ids)]
        stored: bool = self.query(_CALL, (thread_id, *expected, *new, *arrays))[0][0]
        return stored

    def _delete(self, thread_id: str, others: Sequence[str], remember: bool) -> None:

        def delete(session: Any) -> None:
            def query(sql: str, *parameters: Any) -> list[Any]:
                rows: list[Any] = session.query(self._written_out(sql), parameters)
                return rows

            for table in others:
                query(f"DELETE FROM @{table} WHERE thread_id = ?", thread_id)
            # The head goes next: that waits for a commit in progress, and refuses any later one.
            for (key,) in query(
                "DELETE FROM @threads WHERE thread_id = ? RETURNING key", thread_id
            ):
                for table in FILED_BY_KEY:
                    query(f"DELETE FROM @{table} WHERE key = ?", key)
            if remember:
                query("INSERT INTO @deleted VALUES (?) ON CONFLICT DO NOTHING", thread_id)

        self.database.run(delete, transaction=True)


def _numbers(ids: Collection[int]) -> str:
    return f"{{{','.join(map(str, ids))}}}"
