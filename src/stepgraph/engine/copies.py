"""Copies that protect a value from code that may change it in place."""

from __future__ import annotations

from collections import deque
from copy import copy
from typing import Any

CONTAINERS = (list, dict, set, deque)


def copied(value: Any, done: dict[int, Any] | None = None) -> Any:
    """Copy nested containers, and share all else. `done` holds the copies so far, by id."""
    if not isinstance(value, CONTAINERS):
        return value
    done = {} if done is None else done
    if id(value) not in done:
        duplicate: Any = copy(value)
        done[id(value)] = duplicate
        # Most long containers are flat, which one pass in C shows.
        kinds = {*map(type, value.values() if isinstance(value, dict) else value)}
        if not isinstance(value, set) and any(issubclass(kind, CONTAINERS) for kind in kinds):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                duplicate[key] = copied(item, done)
    return done[id(value)]
