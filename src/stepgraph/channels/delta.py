"""A channel whose reducer takes a step's writes all at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from stepgraph.channels.base import Value
from stepgraph.channels.binop import Reduced

__all__ = ["DeltaChannel"]


class DeltaChannel(Reduced[Value]):
    """Calls `reducer(current, writes)` once a step.

    LangGraph stores only this channel's writes. Our savers store every channel by its changes, so
    here it is saved like any other and `snapshot_frequency` has no effect.
    """

    def __init__(
        self,
        reducer: Callable[[Any, Sequence[Any]], Any],
        typ: Any = None,
        *,
        snapshot_frequency: int = 100,
    ) -> None:
        if snapshot_frequency <= 0:
            raise ValueError(f"snapshot_frequency has to be positive, not {snapshot_frequency}.")
        super().__init__(list if typ is None else typ, reducer)
        self.snapshot_frequency = snapshot_frequency

    def with_type(self, typ: Any) -> Self:
        """Return a channel like this one whose empty value is that of `typ`."""
        return type(self)(self.reducer, typ, snapshot_frequency=self.snapshot_frequency)

    def update(self, values: Sequence[Any]) -> bool:
        """Fold the step's writes into the value."""
        if values and not self._overwritten(values):
            self.value = self.reducer(self.value if self.is_available() else None, list(values))
        return bool(values)

    def replay_writes(self, writes: Sequence[tuple[str, str, Any]]) -> None:
        """Fold in stored `(task id, channel, value)` writes, oldest first."""
        for _, _, value in writes:
            self.update([value])
