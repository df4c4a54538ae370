"""Converts values to mostly readable JSON and back, keeping their types."""

from __future__ import annotations

from base64 import b64decode, b64encode
from functools import cache
from math import isfinite
from typing import Any, Final

from pydantic import BaseModel

from stepgraph.checkpoint.serde.jsonplus import pack, unpack
from stepgraph.checkpoint.serde.messages import TAGS
from stepgraph.types import Send

_MAX_DEPTH: Final = 32  # Deeper values are serialized as bytes.
_MESSAGES: Final[dict[str, Any]] = {kind.__name__: kind for kind in TAGS}
_TAG: Final = "$"


def to_json(value: Any, depth: int = 0) -> Any:
    """Return plain data as it is. Anything else becomes a dict whose `$` says what it holds."""
    kind = type(value)
    if value is None or kind is bool or _is_text(value) or (kind is float and isfinite(value)):
        return value
    if kind is int and value.bit_length() < 64:
        return value
    if depth < _MAX_DEPTH:
        if kind is list:
            return [to_json(item, depth + 1) for item in value]
        if kind is dict and _TAG not in value and all(map(_is_text, value)):
            return {key: to_json(item, depth + 1) for key, item in value.items()}
        if kind is Send and value.timeout is None:
            return {_TAG: "Send", "node": value.node, "arg": to_json(value.arg, depth + 1)}
        if kind in TAGS and not value.model_extra:
            defaults = _defaults(kind)
            given = {k: v for k, v in value if k not in defaults or not _is(v, defaults[k])}
            return {_TAG: kind.__name__} | {k: to_json(v, depth + 1) for k, v in given.items()}
    return {_TAG: "packed", "base64": b64encode(pack(value)).decode()}


@cache
def _defaults(kind: type[BaseModel]) -> dict[str, Any]:
    optional = {name: field for name, field in kind.model_fields.items() if not field.is_required()}
    return {name: field.get_default(call_default_factory=True) for name, field in optional.items()}


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _is_text(value: Any) -> bool:
    """Tell whether a value is a string that UTF-8 can hold."""
    return type(value) is str and value.encode(errors="replace").decode() == value


def from_json(data: Any) -> Any:
    """Return a new value each time, which shares nothing with `data`."""
    if type(data) is list:
        return [from_json(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {key: from_json(item) for key, item in data.items()}
    match fields.pop(_TAG, None):
        case None:
            return fields
        case "packed":
            return unpack(b64decode(fields["base64"], validate=True))
        case "Send":
            return Send(fields["node"], fields["arg"])
        case name:
            kind = _MESSAGES[name]
            # Passing the defaults is much faster than letting pydantic work them out.
            return kind.model_construct(set(fields), **from_json(_defaults(kind)) | fields)
