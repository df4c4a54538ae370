"""What a checkpoint's channels mean, told from their names alone, with no graph at hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepgraph.constants import BRANCH_PREFIX, END, JOIN_PREFIX, ROOT, START, TASKS


def is_state_key(channel: str) -> bool:
    """Tell a key of the user's state from the channels that the engine keeps for itself."""
    return channel in (ROOT, END) or not channel.startswith(("__", BRANCH_PREFIX, JOIN_PREFIX))


def is_jump(channel: str) -> bool:
    """Tell whether a write to `channel` starts a node by itself."""
    return channel == TASKS or channel.startswith(BRANCH_PREFIX)


def state_in(channels: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of the state, with their values."""
    return {key: value for key, value in channels.items() if is_state_key(key)}


def join_of(channel: str) -> tuple[str, str]:
    """Return a join's sources, with `+` between them, and its node."""
    sources, _, node = channel.removeprefix(JOIN_PREFIX).rpartition(":")
    return sources, node


def arrivals(join: Any) -> set[str]:
    """Return the nodes that a stored join has seen."""
    return join if isinstance(join, set) else set(join[0])


def due_in(channels: Mapping[str, Any]) -> Iterator[str]:
    """Yield the node of each task that runs next."""
    for key, value in channels.items():
        if key == START:
            yield START
        elif key == TASKS:
            yield from (send.node for send in value)
        elif key.startswith(BRANCH_PREFIX):
            # A deferred node's channel holds its value and whether it has been released.
            if not isinstance(value, tuple | list) or value[1]:
                yield key.removeprefix(BRANCH_PREFIX)
        elif key.startswith(JOIN_PREFIX):
            sources, node = join_of(key)
            is_released = isinstance(value, set) or value[1]
            if is_released and len("+".join(arrivals(value))) == len(sources):
                yield node


def awaited_in(channels: Mapping[str, Any]) -> Iterator[str]:
    """Yield the nodes that run next, and those that are deferred or whose join has begun."""
    for key, value in channels.items():
        if key == TASKS:
            yield from (send.node for send in value)
        elif key.startswith(BRANCH_PREFIX) or (key.startswith(JOIN_PREFIX) and arrivals(value)):
            yield started_by(key)


def started_by(channel: str) -> str:
    """Return the node that an edge's or a join's channel starts; for any other, nothing."""
    is_trigger = channel.startswith((BRANCH_PREFIX, JOIN_PREFIX))
    return channel.rpartition(":")[2] if is_trigger else ""
