"""A value's JSON form, which is what filters, embeddings and SQL queries see."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

MAX_DEPTH = 200

# Postgres cannot hold NUL in JSON, and UTF-8 cannot hold half of a surrogate pair.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def json_form(value: Any) -> tuple[Any, bool]:
    """Return a copy of `value` in JSON's types, and whether the conversion lost nothing.

    Raises:
        ValueError: The value contains itself, or is nested more than `MAX_DEPTH` deep.
    """
    exact = True

    def convert(value: Any, depth: int) -> Any:
        nonlocal exact
        kind = type(value)
        if kind is str and (
            "\0" not in value if value.isascii() else not _UNSTORABLE.search(value)
        ):
            return value
        if value is None or kind is bool or (kind is float and math.isfinite(value)):
            return value
        if kind is int and value.bit_length() < 1000:
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if kind is dict or (kind is not list and isinstance(value, Mapping)):
            exact &= kind is dict and {str}.issuperset(map(type, value))
            return {str(convert(k, depth + 1)): convert(v, depth + 1) for k, v in value.items()}
        if isinstance(value, (list, tuple)):
            exact &= kind is list
            return [convert(member, depth + 1) for member in value]
        exact = False
        if kind is str:
            return _UNSTORABLE.sub("\ufffd", value)
        if kind in (int, float):
            return None
        return convert(to_jsonable_python(value, bytes_mode="base64", fallback=repr), depth + 1)

    converted = convert(value, 0)
    return converted, exact
