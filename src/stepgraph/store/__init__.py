"""Long-term memory: values that every thread of a graph can read and write."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepgraph.store._sql import SqlStore
    from stepgraph.store.base import IndexConfig, TTLConfig

__all__ = ["open_store"]


def open_store(
    url: str | os.PathLike[str], *, index: IndexConfig | None = None, ttl: TTLConfig | None = None
) -> SqlStore:
    """Open the store at a SQLite path or a `postgresql://` URL, with or without `with`."""
    url = os.fspath(url)
    scheme, is_url, rest = url.strip().partition("://")
    if is_url and scheme.lower() in ("postgres", "postgresql"):
        from stepgraph.store.postgres import PostgresStore

        return PostgresStore(f"postgresql://{rest}", index=index, ttl=ttl)
    if is_url and scheme.lower() not in ("sqlite", "file"):
        raise ValueError(
            f"There is no store for {scheme}:// URLs. Give a SQLite path or a postgresql:// URL."
        )
    from stepgraph.store.sqlite import SqliteStore

    path = rest.removeprefix("/") if is_url and scheme.lower() == "sqlite" else url
    return SqliteStore(path, index=index, ttl=ttl)
