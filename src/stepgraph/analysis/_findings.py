"""What a check reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal

_MOST_NAMES: Final = 6

Kind = Literal[
    "unreachable-node",
    "misspelt-node",
    "endless-loop",
    "join-runs-twice",
    "join-never-fills",
    "goto-and-edge",
    "parallel-writes",
    "unknown-key",
    "subgraph-duplicates",
    "reads-sibling-write",
    "could-run-ahead",
    "wait-without-saver",
]


@dataclass(frozen=True, slots=True)
class Finding:
    """A mistake in a graph, or advice on it.

    Attributes:
        location: `file:line`.
        nodes: Those concerned, the main one first. A subgraph's node is `outer:inner`.
    """

    kind: Kind
    message: str
    fix: str
    location: str | None
    nodes: tuple[str, ...]

    @property
    def is_advice(self) -> bool:
        """Whether the graph is right as it is, and could only be faster."""
        return self.kind == "could-run-ahead"


def listed(names: Sequence[object]) -> str:
    """Return `'a', 'b' and 'c'`."""
    shown = [repr(name) for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        shown.append(f"{len(names) - _MOST_NAMES} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
