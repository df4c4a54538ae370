"""Stores in a SQLite file."""

from stepgraph.store.sqlite.aio import AsyncSqliteStore
from stepgraph.store.sqlite.base import SqliteStore

__all__ = ["AsyncSqliteStore", "SqliteStore"]
