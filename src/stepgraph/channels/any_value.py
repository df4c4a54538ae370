"""A channel for writers that agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph.channels.base import Cell, Value

__all__ = ["AnyValue"]


class AnyValue(Cell[Value]):
    """Holds any one of a step's writes, which are taken to be equal, for one step."""

    def update(self, values: Sequence[Any]) -> bool:
        """Keep the last write, or forget the value if there is none."""
        return self._keep_last(values, only_one=False) or self._clear()
