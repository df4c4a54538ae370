"""Python values in a run's arguments, which are otherwise JSON.

The studio reads its forms through the graph's types, so it may have an enum, a date or a model
where JSON has only text and objects. The run's arguments hold the JSON, which is what clients and
auth handlers see. Beside it, under `typed`, they hold each such value as the saver would store it.

A value is used only while the JSON that it stands for is unchanged. So an auth handler that
rewrites an argument has the last word.
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from copy import deepcopy
from hashlib import sha256
from typing import Any

from stepgraph.checkpoint.serde.base import SerializerProtocol


def typed_arguments(
    parts: Iterable[tuple[Sequence[str], Any, Any]], serde: SerializerProtocol
) -> dict[str, Any]:
    """Return what to add to a run's arguments, given each part's path, JSON and Python value."""
    typed = []
    for path, plain, value in parts:
        kind, data = serde.dumps_typed(value)
        if (kind, data) != serde.dumps_typed(plain):
            stored = [kind, b64encode(data).decode()]
            typed.append({"path": path, "digest": _digest(plain), "value": stored})
    return {"typed": typed} if typed else {}


def with_types(kwargs: dict[str, Any], serde: SerializerProtocol) -> dict[str, Any]:
    """Return a run's arguments with each Python value in the place of its JSON."""
    if "typed" not in kwargs:
        return kwargs
    kwargs = deepcopy(kwargs)
    for part in kwargs["typed"]:
        *parents, key = part["path"]
        holder: Any = kwargs
        for name in parents:
            holder = holder.get(name) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and key in holder and _digest(holder[key]) == part["digest"]:
            kind, data = part["value"]
            holder[key] = serde.loads_typed((kind, b64decode(data)))
    return kwargs


def _digest(plain: Any) -> str:
    return sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
