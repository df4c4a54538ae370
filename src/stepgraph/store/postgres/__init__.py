"""Stores in Postgres. They need the `postgres` extra, and pgvector for semantic search."""

from stepgraph.store.postgres.aio import AsyncPostgresStore
from stepgraph.store.postgres.base import PoolConfig, PostgresStore

__all__ = ["AsyncPostgresStore", "PoolConfig", "PostgresStore"]
