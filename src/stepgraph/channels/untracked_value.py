"""A channel that is never saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph.channels.base import MISSING, Guarded, Value

__all__ = ["UntrackedValue"]


class UntrackedValue(Guarded[Value]):
    """Keeps its value for one call only: a connection, say. `guard` forbids two writes a step."""

    _may_expire = False

    def update(self, values: Sequence[Any]) -> bool:
        """Keep the last write."""
        return self._keep_last(values, only_one=self.guard)

    def checkpoint(self) -> Any:
        """Save nothing."""
        return MISSING
