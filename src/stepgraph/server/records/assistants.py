"""Assistants: a graph with saved settings, and every version of those."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cache
from time import time_ns
from typing import Any, Final
from uuid import UUID, uuid5

from stepgraph.server.records.sql import Query
from stepgraph.server.records.table import Table, as_time

# LangGraph's, so that the id of a graph's own assistant stays what clients have stored.
_GRAPH_IDS: Final = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")
_SETTINGS: Final = ["config", "context"]


@dataclass(slots=True)
class Assistant:
    """One version of an assistant. Each graph has a `builtin` one, which every user may use."""

    assistant_id: str
    version: int
    graph_id: str
    name: str
    description: str | None
    config: dict[str, Any]
    context: dict[str, Any]
    metadata: dict[str, Any]
    builtin: int
    created: int
    updated: int

    def shown(self) -> dict[str, Any]:
        """Return the assistant as clients see it."""
        shown = asdict(self)
        del shown["builtin"]
        times = {f"{name}_at": as_time(shown.pop(name)) for name in ("created", "updated")}
        return shown | times


ASSISTANTS: Final = Table("@server_assistants", Assistant, "assistant", ["metadata"], _SETTINGS)
VERSIONS: Final = Table("@server_versions", Assistant, "assistant", ["metadata"], _SETTINGS)


@cache
def builtin_id(graph_id: str) -> str:
    """Return the id of a graph's own assistant."""
    return str(uuid5(_GRAPH_IDS, graph_id))


def create(query: Query, assistant: Assistant) -> bool:
    """Store a new assistant, unless its id is taken."""
    return ASSISTANTS.insert(query, assistant) and VERSIONS.insert(query, assistant)


def provide(query: Query, descriptions: dict[str, str | None]) -> None:
    """Give each graph its own assistant."""
    now = time_ns()
    for name, text in descriptions.items():
        metadata = {"created_by": "system"}
        create(
            query, Assistant(builtin_id(name), 1, name, name, text, {}, {}, metadata, 1, now, now)
        )
        ASSISTANTS.update(query, {"assistant_id": builtin_id(name), "version": 1}, description=text)


def revise(query: Query, assistant_id: str, changes: dict[str, Any]) -> Assistant | None:
    """Store a new version and make it current. Metadata is added to; the rest is replaced."""
    current = ASSISTANTS.get(query, lock=True, assistant_id=assistant_id)
    if current is None:
        return None
    [(newest,)] = query(
        "SELECT max(version) FROM @server_versions WHERE assistant_id = ?", assistant_id
    )
    metadata = current.metadata | changes.get("metadata", {})
    changes = changes | {"metadata": metadata, "version": newest + 1, "created": time_ns()}
    VERSIONS.insert(query, replace(current, **changes))
    return choose(query, assistant_id, newest + 1)


def choose(query: Query, assistant_id: str, version: int) -> Assistant | None:
    """Make a stored version the current one."""
    chosen = VERSIONS.get(query, assistant_id=assistant_id, version=version)
    if chosen is None:
        return None
    changes = asdict(chosen) | {"updated": time_ns()}
    del changes["created"]
    ASSISTANTS.update(query, {"assistant_id": assistant_id}, **changes)
    return ASSISTANTS.get(query, assistant_id=assistant_id)


def delete(query: Query, assistant_id: str) -> None:
    """Delete an assistant, with its versions and crons."""
    for table in ("assistants", "versions", "crons"):
        query(f"DELETE FROM @server_{table} WHERE assistant_id = ?", assistant_id)
