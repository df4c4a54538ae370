"""Channels that wait for several named writers: the joins of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from stepgraph.channels.base import MISSING, Cell, Value
from stepgraph.errors import InvalidUpdateError

__all__ = ["NamedBarrierValue", "NamedBarrierValueAfterFinish"]


class NamedBarrierValue(Cell[Value]):
    """Opens once each of `names` has been written, over any number of steps, and then resets."""

    _may_expire = False
    value = None

    def __init__(self, typ: Any, names: set[Value]) -> None:
        super().__init__(typ)
        self.names = names
        self.seen: set[Value] = set()

    def _settings(self) -> object:
        return self.names

    def copy(self) -> Self:
        """Return a barrier that has seen the same names."""
        twin = super().copy()
        twin.seen = set(self.seen)
        return twin

    def checkpoint(self) -> Any:
        """Return the names seen."""
        return set(self.seen)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Return a barrier that has seen the saved names."""
        twin = self.copy()
        twin.seen = set() if checkpoint is MISSING else set(checkpoint)
        return twin

    def update(self, values: Sequence[Any]) -> bool:
        """Note the names written."""
        for name in values:
            if name not in self.names:
                raise InvalidUpdateError(f"{self.key!r} waits for {self.names}, not for {name!r}.")
        before = len(self.seen)
        self.seen.update(values)
        return len(self.seen) > before

    def is_available(self) -> bool:
        """Tell whether every name has been seen."""
        return self.seen == self.names

    def consume(self) -> bool:
        """Reset, if open."""
        is_open = self.is_available()
        if is_open:
            self.seen = set()
        return is_open


class NamedBarrierValueAfterFinish(NamedBarrierValue[Value]):
    """A barrier that also waits until nothing else is left to run."""

    finished = False

    def checkpoint(self) -> Any:
        """Return the names seen and whether the barrier is released."""
        return set(self.seen), self.finished

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Return a barrier in the saved condition."""
        seen, finished = ((), False) if checkpoint is MISSING else checkpoint
        twin = super().from_checkpoint(seen)
        twin.finished = finished
        return twin

    def is_available(self) -> bool:
        """Tell whether the barrier is full and released."""
        return self.finished and self.seen == self.names

    def finish(self) -> bool:
        """Release the barrier, if full."""
        released = not self.finished and self.seen == self.names
        self.finished = self.finished or released
        return released

    def consume(self) -> bool:
        """Reset, if open."""
        was_open = super().consume()
        self.finished = self.finished and not was_open
        return was_open
