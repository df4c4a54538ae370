"""Copies that protect a value from code that may change it in place."""

from __future__ import annotations

from collections import deque
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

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


def copied_with_models(value: Any, done: dict[int, Any] | None = None) -> Any:
    """Like `copied`, but copy Pydantic models and dataclasses too, and what is in their fields.

    Messages are shared: there are many, and an id that a reducer gives to one must hold everywhere.
    """
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, CONTAINERS):
        duplicate: Any = copy(value)
        done[id(value)] = duplicate
        if not isinstance(value, set):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                duplicate[key] = copied_with_models(item, done)
        return duplicate
    if isinstance(value, BaseModel) and not isinstance(value, BaseMessage):
        names = list(vars(value))
    elif is_dataclass(type(value)):
        names = [field.name for field in fields(value) if hasattr(value, field.name)]
    else:
        return value
    duplicate = done[id(value)] = copy(value)
    for name in names:  # the class may be frozen, or validate assignments
        object.__setattr__(duplicate, name, copied_with_models(getattr(value, name), done))
    return duplicate
