"""The values that a replay should produce, rebuilt from a recording one checkpoint at a time."""

from __future__ import annotations

from typing import Any

from stepgraph.analysis._recording import Step
from stepgraph.analysis._values import from_json
from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.serde.capture import count_unchanged, private_copy, unchanged
from stepgraph.engine.stored import is_state_key


class Expected:
    """A recorded thread's channels. Each read returns a new copy, which callers may change."""

    def __init__(self) -> None:
        self._data: dict[str, Any] = {}
        self._copies: dict[str, Any] = {}
        self._control: set[str] = set()

    def advance(self, step: Step) -> set[str]:
        """Apply the next checkpoint, and return the keys of the state that it changed."""
        for name in step.unset:
            self._data.pop(name, None)
            self._control.discard(name)
        for name, data in step.set.items():
            is_list = type(data) is list
            self._data[name] = list(data) if is_list else data
            self._copies[name] = _copies_of(data) if is_list else private_copy(from_json(data))
            if not is_state_key(name):
                self._control.add(name)
        for name, edits in step.splice.items():
            for start, count, items in edits:
                self._data[name][start : start + count] = items
                self._copies[name][start : start + count] = _copies_of(items)
        return set(filter(is_state_key, (*step.unset, *step.set, *step.splice)))

    def value(self, name: str) -> Any:
        """Return a channel's value, or `MISSING`."""
        return from_json(self._data[name]) if name in self._data else MISSING

    def control(self) -> dict[str, Any]:
        """Return the channels that are not keys of the state."""
        return {name: self.value(name) for name in self._control}

    def has(self, name: str, value: Any) -> bool:
        """A fast test that a key has exactly this value. After `False`, it may still be equal."""
        if name not in self._data or value is MISSING:
            return name not in self._data and value is MISSING
        copies = self._copies[name]
        if type(self._data[name]) is not list:
            return unchanged(value, copies)
        is_alike = type(value) is list and len(value) == len(copies)
        return is_alike and count_unchanged(value, copies) == len(value)


def _copies_of(items: list[Any]) -> list[Any]:
    return [private_copy(from_json(item)) for item in items]
