"""Long-term memory: values that every thread of a graph can read and write."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from stepgraph._db.address import parse_address

if TYPE_CHECKING:
    from stepgraph.checkpoint.serde.base import SerializerProtocol
    from stepgraph.store._sql import SqlStore
    from stepgraph.store.base import IndexConfig, TTLConfig

__all__ = ["open_store"]


def open_store(
    url: str | os.PathLike[str],
    *,
    index: IndexConfig | None = None,
    ttl: TTLConfig | None = None,
    serde: SerializerProtocol | None = None,
) -> SqlStore:
    """Open the store at a SQLite path or a `postgresql://` URL, with or without `with`.

    Args:
        serde: Serializes whole values, for example to encrypt them. Filters then use no index.
    """
    kind, source = parse_address(url)
    if kind == "redis":
        raise ValueError(
            "There is no store for redis:// URLs. Give a SQLite path or a postgresql:// URL."
        )
    if kind == "postgres":
        from stepgraph.store.postgres import PostgresStore

        return PostgresStore(source, index=index, ttl=ttl, serde=serde)
    from stepgraph.store.sqlite import SqliteStore

    return SqliteStore(source, index=index, ttl=ttl, serde=serde)
