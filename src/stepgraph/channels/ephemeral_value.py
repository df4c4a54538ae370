"""A channel whose value lasts one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph.channels.base import Cell, Value

__all__ = ["EphemeralValue"]


class EphemeralValue(Cell[Value]):
    """Holds the previous step's write. With `guard`, two writes in a step are an error."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def _settings(self) -> object:
        return self.guard

    def update(self, values: Sequence[Any]) -> bool:
        """Keep the last write, or forget the value if there is none."""
        return self._keep_last(values, only_one=self.guard) or self._clear()
