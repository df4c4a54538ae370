"""A channel whose reducer takes a step's writes all at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Final, Self
from uuid import uuid4

from langchain_core.messages import BaseMessage

from stepgraph.channels.base import MISSING, Value
from stepgraph.channels.binop import Reduced

__all__ = ["DeltaChannel"]

# The keys of a *backlog*, which is how a value imported from LangGraph is stored until it changes.
STEPS: Final = "__delta_writes__"
SEED: Final = "seed"


def is_backlog(stored: Any) -> bool:
    """Tell whether a stored value is some steps' writes, and perhaps the value before them."""
    return type(stored) is dict and STEPS in stored


def _name_new_messages(value: Any, writes: Sequence[Any]) -> None:
    """Give ids to the messages that a reducer has just made from strings or `(role, text)` pairs.

    Before the reducer has run, nothing tells such a write from other data.
    """
    if type(value) is list:
        written = sum(len(write) if type(write) is list else 1 for write in writes)
        for item in value[max(len(value) - written, 0) :]:
            if getattr(item, "id", "") is None and isinstance(item, BaseMessage):
                item.id = str(uuid4())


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

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Return a channel holding `checkpoint`, folded first if it is a backlog."""
        if not is_backlog(checkpoint):
            return super().from_checkpoint(checkpoint)
        backlog = deepcopy(checkpoint)  # It may be stored again, and reducers may work in place.
        channel = super().from_checkpoint(backlog.get(SEED, MISSING))
        for writes in backlog[STEPS]:
            channel.update(writes)
        return channel

    def update(self, values: Sequence[Any]) -> bool:
        """Fold the step's writes into the value."""
        if values and not self._overwritten(values):
            self.value = self.reducer(self.value if self.is_available() else None, list(values))
            _name_new_messages(self.value, values)
        return bool(values)

    def replay_writes(self, writes: Sequence[tuple[str, str, Any]]) -> None:
        """Fold in stored `(task id, channel, value)` writes, oldest first."""
        for _, _, value in writes:
            self.update([value])
