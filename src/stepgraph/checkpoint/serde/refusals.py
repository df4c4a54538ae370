"""Says which part of a value could not be saved, and where in the value it is."""

from __future__ import annotations

import reprlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from stepgraph.checkpoint.serde.fields import attributes
from stepgraph.checkpoint.serde.wire import Refusal
from stepgraph.errors import UnsavableValueError

_MAX_STEPS = 12


def _children(holder: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield what `holder` holds: a template for the step to it, the step's key, and the child."""
    if isinstance(holder, Mapping):
        for key, child in holder.items():
            yield "[{}]", key, child
            yield ".keys()", None, key
    elif isinstance(holder, list | tuple | deque):
        for index, child in enumerate(holder):
            yield "[{}]", index, child
    elif isinstance(holder, set | frozenset):
        for child in holder:
            yield "{{...}}", None, child
    named = {"tzinfo": getattr(holder, "tzinfo", None)} if hasattr(type(holder), "tzinfo") else {}
    with suppress(TypeError):
        named |= attributes(holder)
    for hidden in ("__pydantic_extra__", "__pydantic_private__"):
        named |= named.pop(hidden, None) or {}
    for name, child in named.items():
        yield f".{name}", None, child


def explain(value: Any, refusal: Refusal) -> UnsavableValueError:
    """Return the error for a refusal met while packing `value`."""
    steps, reason = [], refusal.reason
    culprit, visited = value, {id(value)}
    # The path also holds the temporary lists and dicts of the packer. They are skipped.
    for distance, part in reversed([*enumerate(refusal.path[:-1])]):
        found = next(((t, key) for t, key, child in _children(culprit) if child is part), None)
        if found is None and distance:
            continue
        if found is not None:
            steps.append(found[0].format(reprlib.repr(found[1])))
        culprit = part
        if id(part) in visited:
            reason = "it contains itself. Refer to the outer object by an id or a name instead"
            break
        visited.add(id(part))
    kind = type(culprit)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    path = "".join(steps[:_MAX_STEPS]) + ("..." if len(steps) > _MAX_STEPS else "")
    place = f" at value{path}" if path else ""
    return UnsavableValueError(f"Cannot save the {name}{place}: {reason}.")
