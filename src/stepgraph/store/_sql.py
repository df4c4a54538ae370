"""The statements that the SQLite and Postgres stores share."""

from __future__ import annotations

import asyncio
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from xxhash import xxh3_64_digest

from stepgraph.errors import CorruptDataError
from stepgraph.store._core import Address, Row, Search, Store, Write
from stepgraph.store._filters import Condition
from stepgraph.store._vectors import Vector
from stepgraph.store.base import IndexConfig, TTLConfig

if TYPE_CHECKING:
    from stepgraph._db.postgres import Postgres
    from stepgraph._db.sqlite import Sqlite
    from stepgraph.checkpoint.serde.base import SerializerProtocol

T = TypeVar("T")
Deserializer: TypeAlias = Callable[[bytes], dict[str, Any]]

_ROWS_PER_STATEMENT = 500
_MOST_ROWS = 2**61  # A limit and an offset must add up within 64 bits.
_CONTENT = "value", "exact_format", "exact", "checksum"
_COLUMNS = f"namespace, key, {', '.join(_CONTENT)}, created_at, updated_at, ttl_seconds"


class Sql(NamedTuple):
    """A statement or a part of one, with a `%s` for each parameter."""

    text: str
    parameters: Sequence[Any] = ()


class SqlStore(Store):
    """A store in two tables, which are made on first use.

    `stepgraph_store` has a row for each item. Its `namespace` is each label followed by a dot, so
    that a prefix is a range. `value` is the JSON form, and `exact` the serialized value if the two
    differ. `stepgraph_store_vectors` loses an item's rows, by trigger, when its value is written.
    """

    def __init__(
        self,
        db: Sqlite | Postgres,
        prefix: str,
        deserializer: Deserializer | None,
        index: IndexConfig | None,
        ttl: TTLConfig | None,
    ) -> None:
        self._db = db
        self._items = f"{prefix}stepgraph_store"
        self._vectors = f"{prefix}stepgraph_store_vectors"
        self._deserializer = deserializer
        self._is_set_up = False
        super().__init__(index, ttl)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._db.name}>"

    def setup(self) -> None:
        """Make or upgrade the tables now, not on first use. Many processes may do so at once."""
        self._ensure_tables()

    async def asetup(self) -> None:
        """`setup` without blocking the event loop."""
        await self._offload(self._ensure_tables)

    def close(self) -> None:
        """Stop the sweeper, and close the connections that the store opened itself."""
        super().close()
        self._db.close()

    @abstractmethod
    def _create_tables(self) -> None:
        """Bring the database up to date for this store's settings."""

    @abstractmethod
    def _query(self, statement: Sql) -> list[Any]:
        """Run a statement that only reads."""

    @abstractmethod
    def _change(self, statements: Sequence[Sql]) -> list[Any]:
        """Run statements as one transaction, and return the rows of the last."""

    @abstractmethod
    def _matches(self, conditions: list[Condition]) -> Sql:
        """An expression that is true where `value` meets the conditions."""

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

    def _ensure_tables(self) -> None:
        if not self._is_set_up:
            self._create_tables()
            if self._db.columns("store"):
                from stepgraph.checkpoint.interchange.items import import_items_once

                import_items_once(self)
            self._is_set_up = True

    @staticmethod
    def _content(write: Write) -> tuple[Any, ...]:
        text = json.dumps(write.document, ensure_ascii=False, separators=(",", ":"))
        exact_format, exact = write.exact or (None, None)
        return text, exact_format, exact, _checksum(text, exact_format, exact)

    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        return await self._db.offload(function, *args)

    def _preserve(self, value: dict[str, Any]) -> tuple[str, bytes]:
        return self._serde.dumps_typed(value)

    def _get(self, address: Address, alive_at: float | None) -> Row | None:
        where = _all(Sql("namespace = %s AND key = %s", _columns(address)), _alive(alive_at))
        rows = self._rows(join(f"SELECT {_COLUMNS} FROM {self._items} WHERE", where))
        return rows[0] if rows else None

    def _search(self, search: Search, alive_at: float | None) -> list[Row]:
        where = _all(
            _under(search.op.namespace_prefix),
            _alive(alive_at),
            self._matches(search.conditions) if search.conditions else None,
        )
        if search.vector:
            return self._nearest(search, search.vector, where)
        select = f"SELECT {_COLUMNS} FROM {self._items} WHERE"
        return self._rows(join(select, where, _page("updated_at", search)))

    def _nearest(
        self, search: Search, query: Vector, where: Sql, cut: Sql | None = None
    ) -> list[Row]:
        """Rank items by their best vector, among the vectors that `cut` leaves."""
        return self._rows(
            join(
                f"SELECT {_COLUMNS}, score FROM (SELECT namespace, key, max(similarity) AS score",
                "FROM (SELECT namespace, key,",
                self._score(query),
                f"AS similarity FROM {self._items} JOIN {self._vectors} USING (namespace, key)",
                join("WHERE", where),
                cut or "",
                ") AS scored GROUP BY namespace, key",
                _page("score", search),
                f") AS best JOIN {self._items} USING (namespace, key)",
                "ORDER BY score DESC, namespace, key",
            )
        )

    def _namespaces(self, prefix: tuple[str, ...], alive_at: float | None) -> list[tuple[str, ...]]:
        self._ensure_tables()
        select = f"SELECT DISTINCT namespace FROM {self._items} WHERE"
        rows = self._query(join(select, _all(_under(prefix), _alive(alive_at))))
        return [_labels(namespace) for (namespace,) in rows]

    def _refresh(self, addresses: Iterable[Address], now: float) -> None:
        update = Sql(f"UPDATE {self._items} SET expires_at = %s + ttl_seconds WHERE", [now])
        self._change([join(update, _at(chunk)) for chunk in _chunks(sorted(addresses))])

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
            items.append((*at, *self._content(write), now, now, ttl, expires_at))
            vectors += [(*at, n, self._embedding(v)) for n, v in enumerate(write.vectors)]
        insert = f"INSERT INTO {self._items} ({_COLUMNS}, expires_at)"
        replaced = *_CONTENT, "updated_at", "ttl_seconds", "expires_at"
        or_replace = "ON CONFLICT (namespace, key) DO UPDATE SET " + ", ".join(
            f"{column} = excluded.{column}" for column in replaced
        )
        self._change(
            [join(f"DELETE FROM {self._items} WHERE", _at(chunk)) for chunk in _chunks(deleted)]
            + [join(insert, _values(chunk), or_replace) for chunk in _chunks(items)]
            + [join(f"INSERT INTO {self._vectors}", _values(chunk)) for chunk in _chunks(vectors)]
        )

    def _sweep(self, now: float) -> int:
        self._ensure_tables()
        # In short transactions, so that writers get their turn. The outer test spares an item
        # that was refreshed while this statement waited for its row.
        some = Sql(
            f"DELETE FROM {self._items} WHERE expires_at <= %s AND (namespace, key) IN"
            f" (SELECT namespace, key FROM {self._items} WHERE expires_at <= %s LIMIT %s)"
            " RETURNING 1",
            [now, now, _ROWS_PER_STATEMENT],
        )
        return sum(iter(lambda: len(self._change([some])), 0))

    def _rows(self, select: Sql) -> list[Row]:
        self._ensure_tables()
        return [self._row(columns) for columns in self._query(select)]

    def _row(self, columns: Sequence[Any]) -> Row:
        namespace, key, text, exact_format, exact, checksum, *times_and_score = columns
        if checksum != _checksum(text, exact_format, exact):
            raise CorruptDataError(
                f"Item {key!r} in {_labels(namespace)!r} of {self._db.name} fails its checksum. "
                "Put it again, or delete it."
            )
        if exact_format:
            value = self._serde.loads_typed((exact_format, exact))
        else:
            value = self._deserializer(text.encode()) if self._deserializer else json.loads(text)
        return Row(_labels(namespace), key, value, *times_and_score)


class AsyncMaintenance(SqlStore):
    """Makes the maintenance methods coroutines, as LangGraph's `Async` stores have them."""

    async def setup(self) -> None:  # type: ignore[override]
        """Make or upgrade the tables now, not on first use."""
        await self.asetup()

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        """Delete the items that have expired, and return how many there were."""
        return await self.asweep_ttl()

    async def start_ttl_sweeper(  # type: ignore[override]
        self, sweep_interval_minutes: float | None = None
    ) -> asyncio.Future[None]:
        """Sweep at intervals, until the store is closed or the future is cancelled."""
        return asyncio.wrap_future(super().start_ttl_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:  # type: ignore[override]
        """Stop the sweeper, and tell whether it ended within `timeout` seconds."""
        return await self._offload(super().stop_ttl_sweeper, timeout)


def join(*parts: Sql | str, separator: str = " ") -> Sql:
    """Put parts of a statement together, keeping their parameters in order."""
    pieces = [Sql(part) if isinstance(part, str) else part for part in parts]
    return Sql(
        separator.join(piece.text for piece in pieces),
        [parameter for piece in pieces for parameter in piece.parameters],
    )


def _all(*tests: Sql | None) -> Sql:
    return join("TRUE", *filter(None, tests), separator=" AND ")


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
    return Sql("namespace >= %s AND namespace < %s", [start, start[:-1] + "/"]) if start else None


def _alive(at: float | None) -> Sql | None:
    return None if at is None else Sql("(expires_at IS NULL OR expires_at > %s)", [at])


def _at(addresses: Sequence[Address]) -> Sql:
    # SQLite uses the primary key for a subquery here, but scans the table for bare VALUES.
    pairs = _values([_columns(address) for address in addresses])
    return join("(namespace, key) IN (SELECT column1, column2 FROM (", pairs, ") AS wanted)")


def _page(highest_first: str, search: Search) -> Sql:
    bounds = [min(bound, _MOST_ROWS) for bound in (search.op.limit, search.op.offset)]
    return Sql(f"ORDER BY {highest_first} DESC, namespace, key LIMIT %s OFFSET %s", bounds)


def _values(rows: Sequence[Sequence[Any]]) -> Sql:
    placeholders = f"({', '.join(['%s'] * len(rows[0]))})"
    return Sql("VALUES " + ", ".join([placeholders] * len(rows)), [v for row in rows for v in row])


def _chunks(rows: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        yield rows[start : start + _ROWS_PER_STATEMENT]
