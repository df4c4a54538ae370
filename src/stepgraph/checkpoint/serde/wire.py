"""Format 1: MessagePack, with an extension tag for each type that MessagePack lacks.

An extension's payload is an array, the value's *parts*. Tags are stored, so they never change.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

FORMAT: Final = 1

MAX_BYTES: Final = 256 * 2**20
ITEM_BYTES: Final = 8  # Each item of a container counts as at least this much towards MAX_BYTES.
MAX_DEPTH: Final = 256

Split: TypeAlias = Callable[[Any], tuple[int, Sequence[Any]]]
"""Encodes one layer of a value: returns its extension tag and its parts."""
Build: TypeAlias = Callable[..., Any]
"""Rebuilds a value from its parts. It must check them, because stored data can be damaged."""

# Tags 0-9 extend MessagePack's own types, 10-63 and 80-95 are in `standard`, and 96-127 in
# `messages`.
BIG_INT: Final = 0
SURROGATES: Final = 1
PAIRS: Final = 2
PICKLE: Final = 3
ABSENT: Final = 4

# Instances of the program's classes. Their parts begin with a class's name and a dict of fields.
DATACLASS: Final = 64
MODEL: Final = 65
MODEL_V1: Final = 66
ENUM: Final = 67
NAMED_TUPLE: Final = 68
SUBCLASS: Final = 69
FOREIGN: Final = 70  # A constructor's arguments, which is how LangGraph stores an object.
DERIVED: Final = 71  # A subclass of a type in `standard`, and its value as that type.


class Refusal(Exception):
    """Part of a value cannot be saved. `path` lists that part, then each container around it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[Any] = []


class OverLimit(Refusal):
    """The value is too large or too deep, so no other way of saving it is tried."""


def expect(value: Any, *kinds: type) -> Any:
    """Return a stored part, having checked its type."""
    if type(value) not in kinds:
        raise TypeError(f"found {type(value).__name__} where {kinds[0].__name__} belongs")
    return value


def flatten(mapping: Any) -> list[Any]:
    """Return `[key, value, key, value, ...]` for a mapping."""
    return [part for pair in mapping.items() for part in pair]


def paired(*parts: Any) -> dict[Any, Any]:
    """Undo `flatten`."""
    return dict(zip(parts[::2], parts[1::2], strict=True))
