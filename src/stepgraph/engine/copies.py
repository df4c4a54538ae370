"""Copies that protect a value from code that may change it in place."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import Any

CONTAINERS = (list, dict, set, deque)


def copied(value: Any, keys: Iterable[Any] | None = None) -> Any:
    """Copy nested containers, and share all else. With `keys`, go down only those of a dict."""
    return _copied(value, {}, keys)


def _copied(value: Any, done: dict[int, Any], keys: Iterable[Any] | None = None) -> Any:
    if not isinstance(value, CONTAINERS):
        return value
    if id(value) not in done:
        duplicate: Any = copy(value)
        done[id(value)] = duplicate
        if isinstance(value, dict):
            for key in value if keys is None else value.keys() & keys:
                duplicate[key] = _copied(value[key], done)
        elif not isinstance(value, set):
            for index, item in enumerate(value):
                if isinstance(item, CONTAINERS):
                    duplicate[index] = _copied(item, done)
    return done[id(value)]
