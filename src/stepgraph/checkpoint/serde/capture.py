"""Telling whether a value was edited in place since it was saved."""

from __future__ import annotations

from typing import Any

from stepgraph.checkpoint.serde.packer import pack
from stepgraph.errors import UnsavableValueError


def private_copy(value: Any) -> Any:
    """Return an opaque, immutable record of `value` as it is now, for `unchanged`."""
    try:
        return pack(value, True)
    except UnsavableValueError:
        return object()


def unchanged(value: Any, copy: Any) -> bool:
    """Tell whether `value` equals, with the same type at every depth, the one `copy` is of."""
    return bool(private_copy(value) == copy)
