"""Choices that belong to a database and not to one process, stored by name."""

from __future__ import annotations

from stepgraph.server.records.sql import Query


def has_shared_store(query: Query) -> bool:
    """Tell whether graphs still bypass the store's auth handlers, as they did in format 1."""
    return bool(query("SELECT 1 FROM @server_options WHERE name = 'shared_store'"))


def isolate_store(query: Query) -> None:
    """Make the store's auth handlers cover graphs, in each process that starts from now on."""
    query("DELETE FROM @server_options WHERE name = 'shared_store'")
