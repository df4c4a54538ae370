"""A value's JSON form, which is what filters, embeddings and SQL queries see."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

MAX_DEPTH = 200
_BIG = 2**999  # Larger integers do not fit a float.

# Postgres cannot hold NUL in JSON, and UTF-8 cannot hold half of a surrogate pair.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def json_form(value: Any) -> tuple[Any, bool]:
    """Return a copy of `value` in JSON's types, and whether the conversion lost nothing.

    Raises:
        ValueError: The value contains itself, or is nested more than `MAX_DEPTH` deep.
    """
    changed: list[Any] = []
    return _convert(value, 0, changed), not changed


def _convert(value: Any, depth: int, changed: list[Any]) -> Any:
    """Return the JSON form of a value. Each part that does not stay as it is goes in `changed`."""
    kind = type(value)
    if kind is str and ("\0" not in value if value.isascii() else not _UNSTORABLE.search(value)):
        return value
    if kind is int and abs(value) < _BIG:
        return value
    if value is None or kind is bool or (kind is float and math.isfinite(value)):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
    depth += 1
    if kind is not dict and kind is not list:
        changed.append(value)
    if kind is dict or (kind is not list and isinstance(value, Mapping)):
        fields = {}
        for key, member in value.items():
            if type(key) is not str or not key.isprintable():
                changed += [] if type(key) is str else [key]
                key = str(_convert(key, depth, changed))
            kind = type(member)  # The commonest members are tested here, which saves a call.
            is_plain_text = kind is str and member.isascii() and "\0" not in member
            if is_plain_text or (kind is int and abs(member) < _BIG):
                fields[key] = member
            else:
                fields[key] = _convert(member, depth, changed)
        return fields
    if isinstance(value, (list, tuple)):
        return [_convert(member, depth, changed) for member in value]
    if kind is str:
        return _UNSTORABLE.sub("\ufffd", value)
    if kind in (int, float):
        return None
    return _convert(to_jsonable_python(value, bytes_mode="base64", fallback=repr), depth, changed)
