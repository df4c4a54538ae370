"""A channel whose value lasts one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph.channels.base import Guarded, Value

__all__ = ["EphemeralValue"]


class EphemeralValue(Guarded[Value]):
    """Holds the previous step's write. With `guard`, two writes in a step are an error."""

    def update(self, values: Sequence[Any]) -> bool:
        """Keep the last write, or forget the value if there is none."""
        return self._keep_last(values, only_one=self.guard) or self._clear()
