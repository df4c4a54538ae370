"""Package metadata for LangGraph, in an environment that does not have it.

Tracing libraries look up LangGraph's version, and do nothing if they find none.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
from pathlib import Path

LANGGRAPH_VERSION = "1.3.6"
"""The release of LangGraph whose behaviour stepgraph has."""


class _StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: langgraph\nVersion: {LANGGRAPH_VERSION}\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


def stand_in_if_missing() -> Iterator[Distribution]:
    """Yield a distribution named `langgraph`, unless the real one is installed."""
    installed = MetadataPathFinder().find_distributions(
        DistributionFinder.Context(name="langgraph")
    )
    if next(iter(installed), None) is None:
        yield _StandIn()
