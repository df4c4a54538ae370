"""A Python value as the JSON that the page shows.

JSON has no NaN or infinity, so they are `{"$float": "NaN"}` and so on, in both directions. All
else is plain JSON, and says nothing of its type: `changes` gets that from the stored value.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any, Final

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stepgraph._json import dumps, jsonable

_FLOAT: Final = "$float"
_MAX_DEPTH: Final = 40  # An edit nests twice as deep as its value, and requests have a limit.


def shown(value: Any, depth: int = 0) -> Any:
    """Return the JSON for any value."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {_FLOAT: json.dumps(value)}
    if isinstance(value, Enum):
        return shown(value.value, depth)
    if depth >= _MAX_DEPTH:
        return jsonable(value)
    if (fields := fields_in(value)) is not None:
        return {name: shown(fields[key], depth + 1) for name, key in shown_keys(fields).items()}
    if (items := items_in(value)) is not None:
        return [shown(item, depth + 1) for item in items]
    # pydantic writes dates, durations and bytes in the forms in which `reading` takes them back.
    return to_jsonable_python(value, bytes_mode="base64", fallback=jsonable)


def fields_in(value: Any) -> Mapping[Any, Any] | None:
    """Return the parts of a value that is shown as an object."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    return None


def items_in(value: Any) -> list[Any] | None:
    """Return the parts of a value that is shown as a list, in the same order in every process."""
    if isinstance(value, Set):
        return sorted(value, key=lambda item: (dumps(shown(item)), type(item).__name__))
    return list(value) if isinstance(value, list | tuple | deque) else None


def shown_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Return each key by the name that it is shown under. `1` beside `"1"` is `1 (int)`."""
    named: dict[str, Any] = {}
    for key in fields:
        name = key if type(key) is str else as_text(shown(key))
        while name in named or (type(key) is not str and name in fields and name != key):
            name = f"{name} ({type(key).__name__})"
        named[name] = key
    return named


def as_text(plain: Any) -> str:
    """Return a string as it is, and any other JSON value as its text."""
    return plain if isinstance(plain, str) else dumps(plain).decode()


def entered(plain: Any) -> Any:
    """Return JSON from the page with its NaNs and infinities as floats."""
    if isinstance(plain, list):
        return [entered(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if len(plain) == 1 and plain.get(_FLOAT) in ("NaN", "Infinity", "-Infinity"):
        return float(plain[_FLOAT])
    return {key: entered(item) for key, item in plain.items()}
