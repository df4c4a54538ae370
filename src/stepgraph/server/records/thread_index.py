"""An index of threads by metadata, so that a page of a search costs the same at any size.

`server_thread_terms` lists threads under *terms*, in order of creation. Every thread has the empty
term, and `key=value` for each text or number in its metadata, at the top level or in a list there.
Numbers are cut to whole ones, and terms to 200 characters, so a search still tests what it finds.

Triggers keep the index, because the library writes threads too and knows nothing of it. A thread is
listed from the server's row (`source` 0), or from the saver's (`source` 1) while the server has
none. The sources never touch each other's entries, except to remove and restore the saver's, so a
race between them can leave an extra entry but never lose one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from stepgraph._db.dialect import Query

EVERY_THREAD: Final = ""

_TERM_LENGTH: Final = 200
_IF_CHANGED: Final = "WHEN (old.metadata <> new.metadata)"
_TABLE: Final = """CREATE TABLE @server_thread_terms (
    term $ID, created bigint, thread_id $ID, source integer,
    PRIMARY KEY (term, created, thread_id, source))"""


def terms_in(parts: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield terms that every thread has whose metadata contains all of `parts`."""
    for key, wanted in (field for part in parts for field in part.items()):
        for value in wanted if isinstance(wanted, list) else [wanted]:
            is_number = type(value) in (int, float) and abs(value) < 2**53
            term = f"{key}={int(value) if is_number else value}"
            # The databases differ on NUL and on broken Unicode.
            if (is_number or type(value) is str) and term.isprintable():
                yield term[:_TERM_LENGTH]


def rarest(query: Query, terms: Iterable[str], most: int) -> tuple[int, str]:
    """Return the fewest threads that one of the terms has, counting up to `most`, and that term."""
    # Before it has statistics, Postgres expects a term to have fewer threads than the limit, and
    # would sort them all. Given a limit that it cannot see, it walks the index and stops early.
    some = "SELECT 1 FROM @server_thread_terms WHERE term = ? ORDER BY created LIMIT (SELECT ?)"
    count = f"SELECT count(*) FROM ({some}) AS entries"
    return min((query(count, term, most)[0][0], term) for term in terms)


def entries(query: Query, term: str, limit: int, order: str = "asc", after: Any = ()) -> list[Any]:
    """Return `(created, thread_id)` for a term's threads, continuing `after` such a pair."""
    beyond = f"AND (created, thread_id) {'>' if order == 'asc' else '<'} (?, ?)" if after else ""
    sql = f"SELECT created, thread_id FROM @server_thread_terms WHERE term = ? {beyond}"
    return query(f"{sql} ORDER BY created {order}, thread_id {order} LIMIT ?", term, *after, limit)


def _sqlite_entries(row: str, source: int, tables: str = "", where: str = "true") -> str:
    """A query for the entries of `row`, which is a trigger's or one of `tables`."""
    rest = f"{row}.created, {row}.thread_id, {source}"
    atom, kind = "coalesce(item.atom, field.atom)", "coalesce(item.type, field.type)"
    return f"""SELECT '' AS term, {rest} FROM {tables} (SELECT 1) WHERE {where} UNION
        SELECT substr(field.key || '=' || iif({kind} = 'text', {atom}, CAST({atom} AS INTEGER)),
            1, {_TERM_LENGTH}), {rest}
        FROM {tables} json_each(iif(json_valid({row}.metadata), {row}.metadata, '[]')) AS field
        LEFT JOIN json_each(iif(field.type = 'array', field.value, '[]')) AS item
        WHERE {kind} IN ('text', 'integer', 'real') AND {where}"""


def _postgres_entries(row: str, source: int, tables: str = "", where: str = "true") -> str:
    return f"""SELECT term, {row}.created, {row}.thread_id, {source}
        FROM {tables} @metadata_terms({row}.metadata) AS term WHERE {where}"""


# Metadata that the library stored may not be valid as jsonb. That must not stop its writes.
_POSTGRES_TERMS: Final = f"""CREATE FUNCTION @metadata_terms(metadata text) RETURNS SETOF text
    LANGUAGE plpgsql IMMUTABLE ROWS 5 AS $body$ BEGIN
        RETURN NEXT '';
        RETURN QUERY SELECT DISTINCT left(field.key || '=' || CASE jsonb_typeof(item)
            WHEN 'string' THEN item #>> '{{}}' ELSE trunc(item::numeric)::text END, {_TERM_LENGTH})
        FROM jsonb_each(metadata::jsonb) AS field, jsonb_array_elements(CASE jsonb_typeof(value)
            WHEN 'array' THEN value ELSE jsonb_build_array(value) END) AS item
        WHERE jsonb_typeof(item) IN ('string', 'number');
    EXCEPTION WHEN data_exception THEN RETURN;
    END $body$"""


def migration(*, postgres: bool) -> list[str]:
    """Return the statements of format 2 that create the index, fill it and keep it."""
    select = _postgres_entries if postgres else _sqlite_entries

    def add(*of: Any) -> str:
        return f"INSERT INTO @server_thread_terms {select(*of)} ON CONFLICT DO NOTHING"

    def remove(row: str, source: int, tables: str = "", where: str = "true") -> str:
        # Each column is tested on its own, as only then does SQLite use the whole primary key.
        found = f"FROM ({select(row, source, tables, where)}) AS found"
        return (
            f"DELETE FROM @server_thread_terms WHERE term IN (SELECT term {found})"
            f" AND created = (SELECT min(created) {found})"
            f" AND thread_id = (SELECT min(thread_id) {found}) AND source = {source}"
        )

    def unserved(row: str) -> str:
        return f"NOT EXISTS (SELECT 1 FROM @server_threads s WHERE s.thread_id = {row}.thread_id)"

    def saved(row: str) -> tuple[Any, ...]:
        return "h", 1, "@threads h,", f"h.thread_id = {row}.thread_id"

    triggers = {
        ("server_threads", "INSERT"): [add("new", 0), remove(*saved("new"))],
        ("server_threads", "UPDATE"): [remove("old", 0), add("new", 0)],
        ("server_threads", "DELETE"): [remove("old", 0), add(*saved("old"))],
        ("threads", "INSERT"): [add("new", 1, "", unserved("new"))],
        ("threads", "UPDATE"): [
            remove("old", 1, "", unserved("old")),
            add("new", 1, "", unserved("new")),
        ],
        ("threads", "DELETE"): [remove("old", 1)],
    }
    statements = [_TABLE, _POSTGRES_TERMS] if postgres else [f"{_TABLE} WITHOUT ROWID"]
    for (table, event), steps in triggers.items():
        name, body = f"{table}_index_{event.lower()}", "; ".join(steps)
        column, when = ("OF metadata", _IF_CHANGED) if event == "UPDATE" else ("", "")
        start = f"CREATE TRIGGER stepgraph_{name} AFTER {event} {column} ON @{table}"
        if postgres:
            statements.append(
                f"CREATE FUNCTION @{name}() RETURNS trigger LANGUAGE plpgsql"
                " SET enable_seqscan = off SET search_path FROM CURRENT"
                f" AS $body$ BEGIN {body}; RETURN NULL; END $body$"
            )
        action = f"EXECUTE FUNCTION @{name}()" if postgres else f"BEGIN {body}; END"
        statements.append(f"{start} FOR EACH ROW {when} {action}")
    existing = [add("r", 0, "@server_threads r,"), add("h", 1, "@threads h,", unserved("h"))]
    return statements + existing
