"""Moves a store's items, with their times, lifetimes and vectors.

`stepgraph_store_shared` remembers each item that both sides have had, and when it was last written
then. That is how an item deleted here is told from one that LangGraph has added.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from math import ceil
from typing import Any, NamedTuple

from stepgraph._db.dialect import Query, marks
from stepgraph._db.postgres import Postgres
from stepgraph._db.sql import SqlDatabase
from stepgraph.checkpoint.interchange.databases import Location, create_tables, open_database
from stepgraph.checkpoint.interchange.report import Loss, NothingToImportError, Progress, Report
from stepgraph.errors import StorageError, UnsavableValueError
from stepgraph.store._tables import CONTENT, TableStore
from stepgraph.store.base import PutOp

_PAGE = 500
_COMPLETE = "", ""  # Its row says that the store's own database was once imported to the end.
_OURS = "namespace = ? AND key = ?"
_THEIRS = "prefix = ? AND key = ?"


class _Times(NamedTuple):
    """When an item was made, was last written and expires, as Unix times; and its lifetime."""

    created: float
    updated: float
    expires: float | None
    ttl_seconds: float | None


def import_items(
    store: TableStore,
    source: Location | None = None,
    *,
    schema: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Copy the items of LangGraph's store into `store`. No embedding model is called.

    An item that was deleted here, or written here more recently, is skipped. After an interruption,
    call it again.

    Args:
        source: A SQLite file or Postgres address; by default, the store's own database.
        schema: The Postgres schema of LangGraph's tables in `source`.
    """
    ours = _prepared(store)
    if source is None:
        return _import(store, ours, ours, progress)
    with open_database(source, schema, create=False) as theirs:
        return _import(store, ours, theirs, progress)


def import_items_once(store: TableStore) -> None:
    """Import LangGraph's items from the store's own database, unless that has been done."""
    db = store._db
    if _has_items(db) and _shared(_prepared(store).execute, _COMPLETE) is None:
        _import(store, db, db, None)


def _has_items(db: SqlDatabase) -> bool:
    return {"prefix", "key", "value", "updated_at"} <= db.columns("store")


def _prepared(store: TableStore) -> SqlDatabase:
    if not isinstance(getattr(store, "_db", None), SqlDatabase):
        raise TypeError(f"Expected stepgraph's SQLite or Postgres store, not {store!r:.80}.")
    store._create_tables()
    db: SqlDatabase = store._db
    table = f"{db.prefix if isinstance(db, Postgres) else ''}stepgraph_store_shared"
    fields = "namespace text, key text, updated_at float8 NOT NULL, PRIMARY KEY (namespace, key)"
    db.migrate("store interchange", [[f"CREATE TABLE {table} ({fields})"]])
    return db


def _shared(run: Query, address: Sequence[str]) -> float | None:
    rows = run(f"SELECT updated_at FROM @store_shared WHERE {_OURS}", *address)
    return rows[0][0] if rows else None


def _share(run: Query, address: Sequence[str], updated: float) -> None:
    run(
        "INSERT INTO @store_shared VALUES (?, ?, ?)"
        " ON CONFLICT (namespace, key) DO UPDATE SET updated_at = excluded.updated_at",
        *address,
        updated,
    )


def _pages(db: SqlDatabase, table: str, first: str, rest: str) -> Iterator[list[Any]]:
    """Yield a table's rows in pages. They begin with `first` and `key`, its primary key."""
    select, order = f"SELECT {first}, key, {rest} FROM @.{table}", f"ORDER BY 1, 2 LIMIT {_PAGE}"
    page = db.execute(f"{select} {order}")
    while page:
        yield page
        page = db.execute(f"{select} WHERE ({first}, key) > (?, ?) {order}", *page[-1][:2])


def _seconds(moment: Any) -> Any:
    if isinstance(moment, str):  # SQLite's, in UTC.
        moment = datetime.fromisoformat(moment)
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _import(
    store: TableStore, ours: SqlDatabase, theirs: SqlDatabase, progress: Progress | None
) -> Report:
    if not _has_items(theirs):
        raise NothingToImportError(f"{theirs.name} has none of LangGraph's store tables.")
    report, done = Report(), 0
    [(total,)] = theirs.execute("SELECT count(*) FROM @.store")
    lifetime = (
        "expires_at, ttl_minutes" if "ttl_minutes" in theirs.columns("store") else "NULL, NULL"
    )
    has_vectors = bool(theirs.columns("store_vectors"))

    def take(page: list[Any], vectors: dict[Any, list[Any]], run: Query) -> int:
        moved = 0
        for prefix, key, text, *moments, minutes in page:
            created, updated, expires = map(_seconds, moments)
            times = _Times(created, updated, expires, minutes and minutes * 60.0)
            try:
                moved += _take(store, run, prefix, key, text, times, vectors.get((prefix, key), []))
            except (UnsavableValueError, ValueError) as error:
                report.failed[f"{prefix}/{key}"] = str(error)
        return moved

    fields = f"CAST(value AS text), created_at, updated_at, {lifetime}"
    for page in _pages(theirs, "store", "prefix", fields):
        vectors = _vectors(theirs, "store_vectors", "prefix", page) if has_vectors else {}
        report.moved += ours.transaction(partial(take, page, vectors))
        done += len(page)
        if progress is not None:
            progress(done, max(done, total))
    store._index_missing()
    report.skipped = done - report.moved - len(report.failed)
    if theirs is ours:
        _share(ours.execute, _COMPLETE, 0.0)
    return report


def _vectors(db: SqlDatabase, table: str, first: str, page: list[Any]) -> dict[Any, list[Any]]:
    """Return the vectors of a page of items, by the first two columns of each."""
    embedding = "embedding::real[]" if isinstance(db, Postgres) else "embedding"
    rows = db.execute(
        f"SELECT {first}, key, {embedding} FROM @.{table} WHERE embedding IS NOT NULL"
        f" AND ({first}, key) >= (?, ?) AND ({first}, key) <= (?, ?)",
        *page[0][:2],
        *page[-1][:2],
    )
    found: dict[Any, list[Any]] = {}
    for owner, key, vector in rows:
        found.setdefault((owner, key), []).append(array("f", vector))
    return found


def _take(
    store: TableStore,
    run: Query,
    prefix: str,
    key: str,
    text: str,
    times: _Times,
    vectors: list[Any],
) -> bool:
    address = [f"{prefix}.", key]
    shared = _shared(run, address)
    if shared is not None and shared >= times.updated:
        return False
    content = store._content(
        store._capture(PutOp(tuple(prefix.split(".")), key, json.loads(text), False))
    )
    _share(run, address, times.updated)
    names = *CONTENT, "updated_at", "expires_at", "ttl_seconds"
    row = [*address, times.created, *content, *times[1:]]
    written = run(
        f"INSERT INTO @store AS ours (namespace, key, created_at, {', '.join(names)})"
        f" VALUES ({marks(row)}) ON CONFLICT (namespace, key) DO UPDATE"
        f" SET {', '.join(f'{name} = excluded.{name}' for name in names)}"
        " WHERE ours.updated_at < excluded.updated_at RETURNING 1",
        *row,
    )
    for position, vector in enumerate(vectors if written else ()):
        row = [*address, position, store._embedding(vector)]
        run("INSERT INTO @store_vectors VALUES (?, ?, ?, ?)", *row)
    return bool(written)


def export_items(
    store: TableStore,
    target: Location,
    *,
    schema: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write the items of `store` into the tables of LangGraph's store, making those if need be.

    The target may be the database that LangGraph used before. Items that were deleted here are
    deleted there, and of two versions of an item the later one stays.

    Args:
        target: A SQLite file or Postgres address.
        schema: The Postgres schema for LangGraph's tables.
    """
    ours, report = _prepared(store), Report()
    import_items_once(store)
    [(total,)] = ours.execute("SELECT count(*) FROM @store")
    with open_database(target, schema, create=True) as theirs:
        _create_their_tables(ours, theirs)
        give = partial(_give, theirs, bool(theirs.columns("store_vectors")))
        fields = "value, exact_format, exact, created_at, updated_at, expires_at, ttl_seconds"
        for rows in _pages(ours, "stepgraph_store", "namespace", fields):
            page = [(*row[:2], *store._exported(*row[2:5]), *row[5:]) for row in rows]
            vectors = _vectors(ours, "stepgraph_store_vectors", "namespace", page)
            given = theirs.transaction(partial(give, page, vectors))
            ours.transaction(partial(_share_all, given))
            report.moved += len(given)
            report.skipped += len(page) - len(given)
            report.losses += [
                Loss(f"{namespace[:-1]}/{key}", "value", "the value becomes its JSON form")
                for namespace, key, _, is_exact, *_ in given
                if not is_exact
            ]
            if progress is not None:
                progress(report.moved + report.skipped, max(total, report.moved + report.skipped))
        report.deleted = _delete_deleted(ours, theirs)
    return report


def _share_all(rows: list[Any], run: Query) -> None:
    for namespace, key, _, _, _, updated, *_ in rows:
        _share(run, [namespace, key], _to_microseconds(updated))


def _to_microseconds(seconds: float) -> float:
    return datetime.fromtimestamp(seconds, UTC).timestamp()


def _their_time(run: Query, address: Sequence[str]) -> float | None:
    rows = run(f"SELECT updated_at FROM @.store WHERE {_THEIRS}", *address)
    return _seconds(rows[0][0]) if rows else None


def _remove(run: Query, address: Sequence[str], has_vectors: bool) -> None:
    for table in ["store_vectors"] * has_vectors + ["store"]:
        run(f"DELETE FROM @.{table} WHERE {_THEIRS}", *address)


def _give(
    theirs: SqlDatabase,
    has_vectors: bool,
    page: list[Any],
    vectors: dict[Any, list[Any]],
    run: Query,
) -> list[Any]:
    """Write the items that are newer than LangGraph's, and return their rows."""
    on_postgres, given = isinstance(theirs, Postgres), []
    for row in page:
        namespace, key, text, _, *rest = row
        address, times = [namespace[:-1], key], _Times(*rest)
        if (_their_time(run, address) or 0) >= _to_microseconds(times.updated):
            continue
        moments: list[Any] = [t and datetime.fromtimestamp(t, UTC) for t in times[:3]]
        minutes = times.ttl_seconds and times.ttl_seconds / 60
        if on_postgres:
            content = [text, *moments, minutes and ceil(minutes)]
        else:
            spelt = [moment and moment.replace(tzinfo=None).isoformat(" ") for moment in moments]
            content = [text.encode(), *spelt, minutes]
        _remove(run, address, has_vectors)
        run(
            "INSERT INTO @.store (prefix, key, value, created_at, updated_at, expires_at,"
            f" ttl_minutes) VALUES (?, ?, ?{'::jsonb' * on_postgres}, ?, ?, ?, ?)",
            *address,
            *content,
        )
        for position, vector in enumerate(vectors.get((namespace, key), ())):
            run(
                "INSERT INTO @.store_vectors (prefix, key, field_name, embedding)"
                f" VALUES (?, ?, ?, ?{'::real[]' * on_postgres})",
                *[*address, str(position), vector.tolist() if on_postgres else vector.tobytes()],
            )
        given.append(row)
    return given


def _delete_deleted(ours: SqlDatabase, theirs: SqlDatabase) -> int:
    """Delete the shared items that are gone here, unless LangGraph has written them since."""
    gone = ours.execute(
        "SELECT namespace, key, updated_at FROM @store_shared s WHERE NOT EXISTS"
        " (SELECT 1 FROM @store o WHERE o.namespace = s.namespace AND o.key = s.key)"
    )
    has_vectors = bool(theirs.columns("store_vectors"))

    def delete(run: Query) -> int:
        count = 0
        for namespace, key, shared in gone:
            updated = _their_time(run, [namespace[:-1], key])
            if updated is not None and updated <= shared:
                _remove(run, [namespace[:-1], key], has_vectors)
                count += 1
        return count

    return theirs.transaction(delete)


def _create_their_tables(ours: SqlDatabase, theirs: SqlDatabase) -> None:
    on_postgres = isinstance(theirs, Postgres)
    moment, statements = "timestamptz" if on_postgres else "TIMESTAMP", []
    address = "prefix text NOT NULL, key text NOT NULL"
    times = ", ".join(f"{n}_at {moment} DEFAULT CURRENT_TIMESTAMP" for n in ("created", "updated"))
    if not theirs.columns("store"):
        value, minutes = ("jsonb", "integer") if on_postgres else ("text", "REAL")
        order = "text_pattern_ops" if on_postgres else ""
        # LangGraph's `setup()` would add the last two columns again, were these not on record.
        applied = ", ".join(f"({number})" for number in range(4 if on_postgres else 5))
        statements += [
            f"CREATE TABLE @.store ({address}, value {value} NOT NULL, {times},"
            f" expires_at {moment}, ttl_minutes {minutes}, PRIMARY KEY (prefix, key))",
            f"CREATE INDEX store_prefix_idx ON @.store (prefix {order})",
            "CREATE INDEX idx_store_expires_at ON @.store (expires_at)"
            " WHERE expires_at IS NOT NULL",
            "CREATE TABLE @.store_migrations (v INTEGER PRIMARY KEY)",
            f"INSERT INTO @.store_migrations VALUES {applied}",
        ]
    elif not _has_items(theirs):
        raise StorageError(f"{theirs.name} has a table named store that is not LangGraph's.")
    sample = ours.execute("SELECT embedding FROM @store_vectors LIMIT 1")
    if sample and not theirs.columns("store_vectors"):
        embedding = f"vector({len(array('f', sample[0][0]))})" if on_postgres else "BLOB"
        statements += ["CREATE EXTENSION IF NOT EXISTS vector"] * on_postgres
        statements.append(
            f"CREATE TABLE @.store_vectors ({address}, field_name text NOT NULL,"
            f" embedding {embedding}, {times}, PRIMARY KEY (prefix, key, field_name),"
            " FOREIGN KEY (prefix, key) REFERENCES @.store ON DELETE CASCADE)"
        )
    create_tables(theirs, statements)
