"""Channels that keep the last value written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from stepgraph.channels.base import MISSING, Cell, Value

__all__ = ["LastValue", "LastValueAfterFinish"]


class LastValue(Cell[Value]):
    """Keeps its value until the next write, and takes one write a step. The default for a key."""

    _may_expire = False

    def update(self, values: Sequence[Any]) -> bool:
        """Keep the step's one write."""
        return self._keep_last(values, only_one=True)


class LastValueAfterFinish(Cell[Value]):
    """Shows its value only once nothing else is left to run, and only until a node has used it."""

    _may_expire = False
    finished = False

    def update(self, values: Sequence[Any]) -> bool:
        """Keep the last write, and hide it."""
        self.finished = self.finished and not values
        return self._keep_last(values, only_one=False)

    def is_available(self) -> bool:
        """Tell whether the value has been released."""
        return self.finished and self.value is not MISSING

    def finish(self) -> bool:
        """Release the value."""
        released = not self.finished and self.value is not MISSING
        self.finished = self.finished or released
        return released

    def consume(self) -> bool:
        """Forget a released value."""
        released, self.finished = self.finished, False
        return released and self._clear()

    def checkpoint(self) -> Any:
        """Return the value and whether it is released."""
        return MISSING if self.value is MISSING else (self.value, self.finished)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Return a channel in the saved condition."""
        twin = self.copy()
        twin.value, twin.finished = (MISSING, False) if checkpoint is MISSING else checkpoint
        return twin
