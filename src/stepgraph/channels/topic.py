"""A channel that collects writes in a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph.channels.base import MISSING, Cell, Value

__all__ = ["Topic"]


class Topic(Cell[Sequence[Value]]):
    """Holds the previous step's writes, or with `accumulate` all of them. Lists are flattened."""

    def __init__(self, typ: Any, accumulate: bool = False) -> None:
        super().__init__(typ)
        self.accumulate = accumulate

    def _settings(self) -> object:
        return self.accumulate

    @property
    def ValueType(self) -> Any:
        """A sequence of the declared type."""
        return Sequence[self.typ]  # type: ignore[name-defined]

    @property
    def UpdateType(self) -> Any:
        """The declared type, or a list of it."""
        return self.typ | list[self.typ]  # type: ignore[name-defined]

    def is_available(self) -> bool:
        """Tell whether there is at least one item."""
        return self.value is not MISSING and bool(self.value)

    def get(self) -> Sequence[Value]:
        """Return the items in a new list."""
        return list(super().get())

    def checkpoint(self) -> Any:
        """Return the items."""
        return [] if self.value is MISSING else self.value

    def update(self, values: Sequence[Any]) -> bool:
        """Add the step's writes."""
        new = [item for value in values for item in (value if isinstance(value, list) else [value])]
        old = self.checkpoint()
        self.value = old + new if self.accumulate else new
        return bool(new or (old and not self.accumulate))
