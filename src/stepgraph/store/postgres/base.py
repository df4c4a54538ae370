"""The Postgres store."""

from __future__ import annotations

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal, Self

from typing_extensions import TypedDict

from stepgraph._db.postgres import PoolConfig, Postgres, PostgresSource
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.store._core import Search
from stepgraph.store._filters import NUMBER, Condition
from stepgraph.store._sql import SqlStore
from stepgraph.store._statements import Sql, join
from stepgraph.store._tables import Deserializer, Row
from stepgraph.store._vectors import INCOMPARABLE, Vector
from stepgraph.store.base import IndexConfig, TTLConfig

__all__ = [
    "ANNIndexConfig",
    "HNSWConfig",
    "IVFFlatConfig",
    "PoolConfig",
    "PostgresIndexConfig",
    "PostgresStore",
]

# For each distance: pgvector's operator, its operator class, and the score (higher is nearer).
_DISTANCES = {
    "cosine": ("<=>", "cosine_ops", "coalesce(1 - nullif({}, 'NaN'), 0)"),
    "l2": ("<->", "l2_ops", "-({})"),
    "inner_product": ("<#>", "ip_ops", "-({})"),
}
_INDEX_OPTIONS = {"m": "m", "ef_construction": "ef_construction", "nlist": "lists"}
_CANDIDATES_PER_ITEM = 4  # An item may have several vectors among the nearest.


class ANNIndexConfig(TypedDict, total=False):
    """An index that makes search faster and approximate. `"flat"` is no index."""

    kind: Literal["hnsw", "ivfflat", "flat"]
    vector_type: Literal["vector", "halfvec"]


class HNSWConfig(ANNIndexConfig, total=False):
    """pgvector's settings for `kind="hnsw"`."""

    m: int
    ef_construction: int


class IVFFlatConfig(ANNIndexConfig, total=False):
    """pgvector's setting for `kind="ivfflat"`: the number of lists."""

    nlist: int


class PostgresIndexConfig(IndexConfig, total=False):
    """An `IndexConfig` with pgvector's choices. By default search is exact, by cosine."""

    ann_index_config: ANNIndexConfig | HNSWConfig | IVFFlatConfig
    distance_type: Literal["l2", "inner_product", "cosine"]


class PostgresStore(SqlStore):
    """A store in Postgres, which reconnects after a dropped connection and works behind PgBouncer.

    A search without a query gives the latest written first. With a query, it gives only items
    that have a vector.

    Args:
        conn: A connection string, or a sync or async psycopg connection or pool.
        pipe: Accepted for compatibility. Statements are not pipelined.
        deserializer: Reads stored JSON in place of `json.loads`.
        schema: Where the tables go. It is made if need be.
        pool_config: For the connections that are opened from a connection string.
        serde: Serializes whole values, for example to encrypt them. Filters then use no index.
    """

    _db: Postgres

    def __init__(
        self,
        conn: PostgresSource,
        *,
        pipe: object = None,
        deserializer: Deserializer | None = None,
        index: PostgresIndexConfig | IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        schema: str | None = None,
        pool_config: PoolConfig | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        db = Postgres(conn, schema=schema, pool_config=pool_config)
        super().__init__(db, deserializer, index, ttl, serde)
        self.conn = None if isinstance(conn, str) else conn  # A string holds the password.
        settings: dict[str, Any] = {**(index or {})}
        self._ann: dict[str, Any] = settings.get("ann_index_config") or {"kind": "flat"}
        self._distance = _one_of(settings, "distance_type", *_DISTANCES)
        self._ann_kind = _one_of(self._ann, "kind", "hnsw", "ivfflat", "flat")
        self._type = _one_of(self._ann, "vector_type", "vector", "halfvec")
        self._dims = int(settings.get("dims") or 0)
        if self._ann_kind != "flat" and not self._dims:
            raise ValueError("An index with `ann_index_config` needs `dims`.")

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: PostgresIndexConfig | IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        schema: str | None = None,
    ) -> Self:
        """Open the store, with or without `with` or `async with`. `pipeline` has no effect."""
        return cls(conn_string, index=index, ttl=ttl, schema=schema, pool_config=pool_config)

    def _create_tables(self) -> None:
        self._db.migrate("store", _formats(self._db.prefix))
        if self.index_config:
            self._db.migrate("pgvector", [["CREATE EXTENSION IF NOT EXISTS vector"]])
        if self._ann_kind != "flat":
            name = f"stepgraph_store_{self._ann_kind}_{self._type}{self._dims}_{self._distance}"
            options = ", ".join(
                f"{option} = {int(self._ann[setting])}"
                for setting, option in _INDEX_OPTIONS.items()
                if setting in self._ann
            )
            create = (
                f"CREATE INDEX {name} ON @store_vectors USING {self._ann_kind}"
                f" (({self._indexed}) {self._type}_{_DISTANCES[self._distance][1]})"
            )
            create = self._db.render(f"{create} WITH ({options})" if options else create)
            self._db.migrate(name, [[create]])

    @property
    def _indexed(self) -> str:
        return f"embedding::{self._type}({self._dims})"

    def _change(self, statements: Sequence[Sql]) -> list[Any]:
        # One statement is atomic by itself, and a transaction would cost two more round trips.
        return self._query(*statements) if len(statements) == 1 else super()._change(statements)

    def _matches(self, conditions: list[Condition]) -> Sql:
        return join(*map(_test, conditions), separator=" AND ")

    def _join_items(self) -> str:
        # OFFSET keeps the planner from turning the subquery into a join that scans the table.
        return (
            "CROSS JOIN LATERAL (SELECT * FROM @store"
            " WHERE namespace = found_namespace AND key = found_key OFFSET 0) AS item"
        )

    def _score(self, query: Vector) -> Sql:
        operator, _, score = _DISTANCES[self._distance]
        similarity = score.format(f"embedding::{self._type} {operator} ?::{self._type}")
        return Sql(
            f"CASE WHEN cardinality(embedding) = ? THEN {similarity} ELSE ? END",
            [len(query), str(query.tolist()), INCOMPARABLE],
        )

    def _nearest(
        self, search: Search, query: Vector, where: Sql, cut: Sql | None = None
    ) -> list[Row]:
        if self._ann_kind != "flat":
            operator = _DISTANCES[self._distance][0]
            by_index = Sql(
                f"ORDER BY {self._indexed} {operator} ?::{self._type} LIMIT ?",
                [str(query.tolist()), _CANDIDATES_PER_ITEM * (search.op.offset + search.op.limit)],
            )
            rows = super()._nearest(search, query, where, by_index)
            # The index picks neighbours before the namespace and filter are applied.
            if len(rows) == search.op.limit:
                return rows
        return super()._nearest(search, query, where)

    def _embedding(self, vector: Vector) -> str:
        return "{" + ",".join(map(repr, vector)) + "}"


def _one_of(settings: dict[str, Any], name: str, *choices: str) -> str:
    chosen: str = settings.get(name, choices[0])
    if chosen not in choices:
        raise ValueError(f"The index's `{name}` is {chosen!r}, but must be one of {choices}.")
    return chosen


def _formats(prefix: str) -> list[list[str]]:
    address = 'namespace text COLLATE "C", key text COLLATE "C"'
    in_body = prefix.replace("'", "''")  # A function's body is a string.
    # Vectors are arrays, cast when searched, so that a store without an index needs no pgvector.
    return [
        [
            f"""CREATE TABLE {prefix}stepgraph_store ({address},
                created_at float8 NOT NULL, updated_at float8 NOT NULL,
                ttl_seconds float8, expires_at float8,
                value text NOT NULL, exact_format text, exact bytea, checksum bytea NOT NULL,
                PRIMARY KEY (namespace, key))""",
            f"""CREATE INDEX stepgraph_store_expiry ON {prefix}stepgraph_store (expires_at)
                WHERE expires_at IS NOT NULL""",
            f"""CREATE TABLE {prefix}stepgraph_store_vectors ({address},
                n integer, embedding real[] NOT NULL, PRIMARY KEY (namespace, key, n))""",
            f"ALTER TABLE {prefix}stepgraph_store_vectors ALTER embedding SET STORAGE EXTERNAL",
            f"""CREATE FUNCTION {prefix}stepgraph_store_drop_vectors() RETURNS trigger
                LANGUAGE plpgsql AS 'BEGIN
                    DELETE FROM {in_body}stepgraph_store_vectors
                    WHERE namespace = old.namespace AND key = old.key;
                    RETURN NULL;
                END'""",
            f"""CREATE TRIGGER stepgraph_store_changed
                AFTER DELETE OR UPDATE OF value ON {prefix}stepgraph_store
                FOR EACH ROW EXECUTE FUNCTION {prefix}stepgraph_store_drop_vectors()""",
        ],
        [
            f"""ALTER TABLE {prefix}stepgraph_store
                ADD terms text NOT NULL DEFAULT '[]', ADD indexed_at float8 NOT NULL DEFAULT -1""",
            f"""CREATE INDEX stepgraph_store_unindexed ON {prefix}stepgraph_store (namespace, key)
                WHERE indexed_at <> updated_at""",
            f"""CREATE TABLE {prefix}stepgraph_store_terms
                (term text COLLATE "C" NOT NULL, updated_at float8 NOT NULL,
                namespace text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL)""",
            f"""CREATE UNIQUE INDEX stepgraph_store_terms_order
                ON {prefix}stepgraph_store_terms (term, updated_at DESC, namespace, key)""",
            # Deleting from a table that logical replication publishes needs a replica identity.
            f"""ALTER TABLE {prefix}stepgraph_store_terms
                REPLICA IDENTITY USING INDEX stepgraph_store_terms_order""",
            f"""CREATE FUNCTION {prefix}stepgraph_store_index() RETURNS trigger
                LANGUAGE plpgsql SET enable_seqscan = off SET search_path FROM CURRENT AS 'BEGIN
                    DELETE FROM {in_body}stepgraph_store_terms
                    WHERE term = ANY (ARRAY(SELECT json_array_elements_text(old.terms::json)))
                    AND updated_at = old.updated_at AND namespace = old.namespace AND key = old.key;
                    INSERT INTO {in_body}stepgraph_store_terms
                    SELECT term, new.updated_at, new.namespace, new.key
                    FROM json_array_elements_text(new.terms::json) AS term;
                    RETURN NULL;
                END'""",
            f"ALTER FUNCTION {prefix}stepgraph_store_drop_vectors() SET search_path FROM CURRENT",
            f"""CREATE TRIGGER stepgraph_store_indexed
                AFTER INSERT OR DELETE OR UPDATE OF terms, updated_at ON {prefix}stepgraph_store
                FOR EACH ROW EXECUTE FUNCTION {prefix}stepgraph_store_index()""",
        ],
    ]


def _test(condition: Condition) -> Sql:
    """`Condition.holds` in SQL."""
    (first, *rest), operator, operand = condition
    field = _field([first, *rest])
    if "." in first:
        nested = _field([*first.split("."), *rest])
        field = join(
            Sql("CASE WHEN jsonb_exists(value::jsonb, ?) THEN", [first]),
            field,
            "ELSE",
            nested,
            "END",
        )
    text = join("(", field, "#>> '{}')")
    if operator == "object":
        return join("jsonb_typeof(", field, ") = 'object'")
    if operator in ("=", "<>"):
        # As in Python, true equals 1 and false equals 0.
        equals = [bool(operand), int(operand)] if operand in (0, 1) else [operand]
        among = Sql("ANY (?::jsonb[]))", [[json.dumps(equal) for equal in equals]])
        return join("NOT (" if operator == "<>" else "(", "coalesce(", field, ", 'null') =", among)
    if isinstance(operand, Decimal):
        is_number = join(
            "jsonb_typeof(", field, ") = 'number' OR", text, Sql("~ ?", [f"^{NUMBER}$"])
        )
        return join(
            "CASE WHEN", is_number, "THEN", text, Sql(f"::numeric END {operator} ?", [operand])
        )
    ordered = Sql(f'COLLATE "C" {operator} ?', [operand])
    return join("jsonb_typeof(", field, ") = 'string' AND", text, ordered)


def _field(path: list[str]) -> Sql:
    return Sql(f"(value::jsonb{' -> ?::text' * len(path)})", path)
