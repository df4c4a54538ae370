"""What a graph declares about its versions. `upgrade` applies it to a stored thread."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from stepgraph.constants import VERSION
from stepgraph.errors import suggest


@dataclass(frozen=True, slots=True)
class Migration:
    """How a thread gets to one version of a graph from the version before.

    Attributes:
        state: Takes a dict of the keys that have a value, and returns the whole new state. It
            may be called more than once for a thread.
        renamed_nodes: The new name of each node, by its old one.
        old_reducers: For keys that are gone or have another reducer now, the one they had, or
            `None`. It merges what a paused step has already written to them.
    """

    state: Callable[[Any], Any] | None = None
    renamed_nodes: Mapping[str, str] = field(default_factory=dict)
    old_reducers: Mapping[str, Callable[[Any, Any], Any] | None] = field(default_factory=dict)


Migrations: TypeAlias = Mapping[int, Migration | Callable[[Any], Any]]


def checked_migrations(
    version: int, migrations: Migrations | None, nodes: Collection[str]
) -> dict[int, Migration]:
    """Return the migrations in order, or raise `ValueError` if they do not fit the graph."""
    if type(version) is not int or version < 1:
        raise ValueError(f"version is a whole number from 1 up, not {version!r}.")
    found = {}
    for number, given in (migrations or {}).items():
        if type(number) is not int or not 1 < number <= version:
            raise ValueError(
                f"migrations has the key {number!r}, but each key is the version that it upgrades "
                f"to: above 1, and at most the graph's version, which is {version}."
            )
        if not isinstance(given, Migration) and not callable(given):
            raise ValueError(f"migrations[{number}] is a function or a Migration, not {given!r}.")
        found[number] = given if isinstance(given, Migration) else Migration(given)
        if len({*found[number].renamed_nodes.values()}) < len(found[number].renamed_nodes):
            raise ValueError(f"migrations[{number}] gives two nodes the same name.")
    for name in found[version].renamed_nodes.values() if version in found else ():
        if name not in nodes:
            raise ValueError(
                f"migrations[{version}] renames a node to {name!r}, which the graph does not "
                f"have.{suggest(name, nodes)}"
            )
    return dict(sorted(found.items()))


def version_of(channels: Mapping[str, Any]) -> int:
    """Return the version of the graph that saved a checkpoint."""
    version: int = channels.get(VERSION, 1)
    return version
