"""The statements that the SQLite and Postgres stores share."""

from __future__ import annotations

import json
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from xxhash import xxh3_64_digest

from stepgraph._db.sql import SqlDatabase
from stepgraph.errors import CorruptDataError
from stepgraph.store._core import Address, Search, Store, Write
from stepgraph.store._filters import Condition
from stepgraph.store._paging import budgets, latest_page, page_clause
from stepgraph.store._statements import Sql, all_of, join, values
from stepgraph.store._terms import terms_of
from stepgraph.store._values import json_form
from stepgraph.store._vectors import Vector
from stepgraph.store.base import GetOp, IndexConfig, Item, PutOp, SearchItem, TTLConfig

if TYPE_CHECKING:
    from stepgraph.checkpoint.serde.base import SerializerProtocol

T = TypeVar("T")
Deserializer: TypeAlias = Callable[[bytes], dict[str, Any]]

_ROWS_PER_STATEMENT = 500
CONTENT = "value", "exact_format", "exact", "checksum"
_COLUMNS = f"namespace, key, {', '.join(CONTENT)}, created_at, updated_at, ttl_seconds"


class Row(NamedTuple):
    """The `_COLUMNS` of an item, and its score in a search by meaning."""

    namespace: str
    key: str
    value: str
    exact_format: str | None
    exact: Any
    checksum: bytes
    created_at: float
    updated_at: float
    ttl_seconds: float | None
    score: float | None = None


class TableStore(Store):
    """A store in three tables.

    `stepgraph_store` has a row for each item. Its `namespace` is each label followed by a dot, so
    that a prefix is a range. `value` is the JSON form, and `exact` the serialized value if the two
    differ. With a `serde`, `value` is `{}` and only `exact` holds anything, so that it can be
    encrypted.

    `stepgraph_store_vectors` loses an item's rows, by trigger, when its value is written.

    `stepgraph_store_terms` is the index for searches (see `_terms.py`). Triggers keep it equal to
    the JSON list in each item's `terms`. That list is current while `indexed_at` equals
    `updated_at`. It is not after an upgrade, an import, or a write by an older release that is
    still running, and `_index_missing` then renews it.
    """

    # The `value` column, in a form that can be read even if it is damaged.
    _RAW_VALUE = "value"

    def __init__(
        self,
        db: SqlDatabase,
        deserializer: Deserializer | None,
        index: IndexConfig | None,
        ttl: TTLConfig | None,
        serde: SerializerProtocol | None,
    ) -> None:
        self._db = db
        self._deserializer = deserializer
        self._is_opaque = serde is not None
        if serde is not None:
            self._serde = serde
        super().__init__(index, ttl)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._db.name}>"

    def close(self) -> None:
        """Stop the sweeper, and close the connections that the store opened itself."""
        super().close()
        self._db.close()

    @abstractmethod
    def _ensure_tables(self) -> None:
        """Prepare the database, unless that has been done."""

    @abstractmethod
    def _create_tables(self) -> None:
        """Bring the database up to date for this store's settings."""

    @abstractmethod
    def _matches(self, conditions: list[Condition]) -> Sql:
        """An expression that is true where `value` meets the conditions."""

    @abstractmethod
    def _join_items(self) -> str:
        """A join that looks up the item of each `found_namespace` and `found_key` by its key."""

    @abstractmethod
    def _score(self, query: Vector) -> Sql:
        """An expression for the similarity of `embedding` to the query, or `INCOMPARABLE`."""

    @abstractmethod
    def _embedding(self, vector: Vector) -> Any:
        """The parameter that stores a vector."""

    @cached_property
    def _serde(self) -> SerializerProtocol:
        from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

        return JsonPlusSerializer()

    @staticmethod
    def _content(write: Write) -> tuple[Any, ...]:
        text = _to_text(write.document)
        exact_format, exact = write.exact or (None, None)
        return text, exact_format, exact, _checksum(text, exact_format, exact)

    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        return await self._db.offload(function, *args)

    def _capture(self, op: PutOp) -> Write:
        write = super()._capture(op)
        if self._is_opaque:
            write.exact, write.document = write.exact or self._preserve(write.document), {}
        return write

    def _preserve(self, value: dict[str, Any]) -> tuple[str, bytes]:
        return self._serde.dumps_typed(value)

    def _get(self, op: GetOp, alive_at: float | None) -> Item | None:
        at = Sql("namespace = ? AND key = ?", [_text(op.namespace), op.key])
        select = join(f"SELECT {_COLUMNS} FROM @store WHERE", all_of(at, _alive(alive_at)))
        rows = self._rows(select)
        self._refresh(rows if op.refresh_ttl else [])
        return Item(**self._fields(rows[0])) if rows else None

    def _search(self, search: Search, alive_at: float | None) -> list[SearchItem]:
        find = self._find_opaque if self._is_opaque and search.conditions else self._find
        rows = find(search, alive_at)
        self._refresh(rows if search.op.refresh_ttl else [])
        return [SearchItem(**self._fields(row), score=row.score) for row in rows]

    def _find_opaque(self, search: Search, alive_at: float | None) -> list[Row]:
        """Filter in Python, because the database cannot read the values."""
        op, conditions = search.op, search.conditions
        for size in budgets(search):
            # Each round starts from the top, as an offset would skip items if others were deleted.
            unfiltered = Search(op._replace(filter=None, offset=0, limit=size), search.vector)
            rows = self._find(unfiltered, alive_at)
            decoded = ((row, json_form(self._fields(row)["value"])[0]) for row in rows)
            matches = [row for row, form in decoded if all(c.holds(form) for c in conditions)]
            if len(rows) < size or len(matches) >= op.offset + op.limit:
                break
        return matches[op.offset : op.offset + op.limit]

    def _exported(self, value: str, exact_format: str | None, exact: Any) -> tuple[str, bool]:
        """Return a stored value as JSON, even if it is encrypted, and whether that is exact."""
        if value != "{}" or exact_format is None:
            return value, exact_format is None
        document, is_exact = json_form(self._serde.loads_typed((exact_format, exact)))
        return _to_text(document), is_exact

    def _find(self, search: Search, alive_at: float | None) -> list[Row]:
        where = all_of(
            _under(search.op.namespace_prefix),
            _alive(alive_at),
            self._matches(search.conditions) if search.conditions else None,
        )
        if search.vector:
            return self._nearest(search, search.vector, where)

        def page_among(candidates: Sql) -> list[Row]:
            return self._rows(
                join(
                    f"SELECT {_COLUMNS} FROM (",
                    candidates,
                    f") AS found {self._join_items()} WHERE",
                    where,
                    page_clause("found_at DESC, found_namespace, found_key", search),
                )
            )

        self._ensure_tables()
        all_match = not search.conditions and alive_at is None
        return latest_page(search, self._query, page_among, all_match=all_match)

    def _nearest(
        self, search: Search, query: Vector, where: Sql, cut: Sql | None = None
    ) -> list[Row]:
        """Rank items by their best vector, among the vectors that `cut` leaves."""
        return self._rows(
            join(
                f"SELECT {_COLUMNS}, score FROM (SELECT namespace, key, max(similarity) AS score",
                "FROM (SELECT namespace, key,",
                self._score(query),
                "AS similarity FROM @store JOIN @store_vectors USING (namespace, key)",
                join("WHERE", where),
                cut or "",
                ") AS scored GROUP BY namespace, key",
                page_clause("score DESC, namespace, key", search),
                ") AS best JOIN @store USING (namespace, key)",
                "ORDER BY score DESC, namespace, key",
            )
        )

    def _namespaces(self, prefix: tuple[str, ...], alive_at: float | None) -> list[tuple[str, ...]]:
        self._ensure_tables()
        select = "SELECT DISTINCT namespace FROM @store WHERE"
        rows = self._query(join(select, all_of(_under(prefix), _alive(alive_at))))
        return [_labels(namespace) for (namespace,) in rows]

    def _refresh(self, rows: list[Row]) -> None:
        """Restart the lifetimes of those items that have one."""
        expiring = sorted((_labels(r.namespace), r.key) for r in rows if r.ttl_seconds is not None)
        if expiring:
            update = "UPDATE @store SET expires_at = ? + ttl_seconds WHERE"
            self._change([join(Sql(update, [time.time()]), _at(c)) for c in _chunks(expiring)])

    def _write(self, writes: dict[Address, Write | None], now: float) -> None:
        self._ensure_tables()
        deleted: list[Address] = []
        items: list[tuple[Any, ...]] = []
        vectors: list[tuple[Any, ...]] = []
        for address in sorted(writes):  # One order for all writers, so that they seldom deadlock.
            if (write := writes[address]) is None:
                deleted.append(address)
                continue
            at, ttl = _columns(address), write.ttl_seconds
            expires_at = None if ttl is None else now + ttl
            terms = _terms_column(address[0], write.document)
            items.append((*at, *self._content(write), now, now, ttl, expires_at, terms, now))
            vectors += [(*at, n, self._embedding(v)) for n, v in enumerate(write.vectors)]
        insert = f"INSERT INTO @store ({_COLUMNS}, expires_at, terms, indexed_at)"
        replaced = *CONTENT, "updated_at", "ttl_seconds", "expires_at", "terms", "indexed_at"
        or_replace = "ON CONFLICT (namespace, key) DO UPDATE SET " + ", ".join(
            f"{column} = excluded.{column}" for column in replaced
        )
        self._change(
            [join("DELETE FROM @store WHERE", _at(chunk)) for chunk in _chunks(deleted)]
            + [join(insert, values(chunk), or_replace) for chunk in _chunks(items)]
            + [join("INSERT INTO @store_vectors", values(chunk)) for chunk in _chunks(vectors)]
        )

    def _index_missing(self) -> None:
        """Index the items whose terms are not current. Several processes may do so at once."""
        outdated = Sql(
            f"SELECT namespace, key, updated_at, {self._RAW_VALUE} FROM @store"
            f" WHERE indexed_at <> updated_at ORDER BY namespace, key LIMIT {_ROWS_PER_STATEMENT}"
        )
        while rows := self._query(outdated):
            renewed = [
                (*row[:3], _terms_column(_labels(row[0]), _readable(row[3]))) for row in rows
            ]
            update = join(
                "UPDATE @store SET terms = column4, indexed_at = updated_at FROM (",
                values(renewed),
                ") AS renewed WHERE namespace = column1 AND key = column2 AND updated_at = column3",
            )
            self._change([update])

    def _sweep(self, now: float) -> int:
        self._ensure_tables()
        # In short transactions, so that writers get their turn. The outer test spares an item
        # that was refreshed while this statement waited for its row.
        some = Sql(
            "DELETE FROM @store WHERE expires_at <= ? AND (namespace, key) IN"
            " (SELECT namespace, key FROM @store WHERE expires_at <= ? LIMIT ?)"
            " RETURNING 1",
            [now, now, _ROWS_PER_STATEMENT],
        )
        return sum(iter(lambda: len(self._change([some])), 0))

    def _query(self, statement: Sql) -> list[Any]:
        return self._db.execute(statement.text, *statement.parameters)

    def _change(self, statements: Sequence[Sql]) -> list[Any]:
        """Run statements as one transaction, and return the rows of the last."""
        return self._db.transaction(
            lambda run: [run(s.text, *s.parameters) for s in statements][-1]
        )

    def _rows(self, select: Sql) -> list[Row]:
        self._ensure_tables()
        return [Row(*columns) for columns in self._query(select)]

    def _fields(self, row: Row) -> dict[str, Any]:
        """Check and decode a row, and return the arguments of an `Item`."""
        if row.checksum != _checksum(row.value, row.exact_format, row.exact):
            raise CorruptDataError(
                f"Item {row.key!r} in {_labels(row.namespace)!r} of {self._db.name} fails its "
                "checksum. Put it again, or delete it."
            )
        if row.exact_format:
            value = self._serde.loads_typed((row.exact_format, row.exact))
        elif self._deserializer:
            value = self._deserializer(row.value.encode())
        else:
            value = json.loads(row.value)
        return {
            "namespace": _labels(row.namespace),
            "key": row.key,
            "value": value,
            "created_at": datetime.fromtimestamp(row.created_at, UTC),
            "updated_at": datetime.fromtimestamp(row.updated_at, UTC),
        }


def _checksum(text: str, exact_format: str | None, exact: bytes | None) -> bytes:
    return xxh3_64_digest(f"{text}{exact_format or ''}".encode() + (exact or b""))


def _text(namespace: Iterable[str]) -> str:
    return "".join(label + "." for label in namespace)


def _labels(text: str) -> tuple[str, ...]:
    return tuple(text.split(".")[:-1])


def _columns(address: Address) -> tuple[str, str]:
    return _text(address[0]), address[1]


def _under(prefix: Sequence[str]) -> Sql | None:
    start = _text(prefix)  # It ends in ".", and "/" is the next character.
    return Sql("namespace >= ? AND namespace < ?", [start, start[:-1] + "/"]) if start else None


def _alive(at: float | None) -> Sql | None:
    return None if at is None else Sql("(expires_at IS NULL OR expires_at > ?)", [at])


def _at(addresses: Sequence[Address]) -> Sql:
    # SQLite uses the primary key for a subquery here, but scans the table for bare VALUES.
    pairs = values([_columns(address) for address in addresses])
    return join("(namespace, key) IN (SELECT column1, column2 FROM (", pairs, ") AS wanted)")


def _terms_column(namespace: Sequence[str], document: Any) -> str:
    return _to_text(terms_of(namespace, document))


def _to_text(document: Any) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _readable(value: str | bytes) -> Any:
    try:
        document = json.loads(value)
    except ValueError:  # The item is damaged, which is reported to whoever reads it.
        return None
    return document if isinstance(document, dict) else None


def _chunks(rows: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        yield rows[start : start + _ROWS_PER_STATEMENT]
