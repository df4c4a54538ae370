"""Format 1: MessagePack, with an extension tag for each type that MessagePack lacks.

An extension's payload is an array, the value's *parts*. Tags are stored, so they never change.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

FORMAT: Final = 1

MAX_BYTES: Final = 256 * 2**20
ITEM_BYTES: Final = 8  # What an item of a container counts for against MAX_BYTES, at least.
MAX_DEPTH: Final = 256

Split: TypeAlias = Callable[[Any], tuple[int, Sequence[Any]]]
"""Takes a value apart: its tag and its parts."""
Build: TypeAlias = Callable[..., Any]
"""Puts the parts together again. They may be damaged: it raises rather than trusts them."""

# Tags 0-9 stretch MessagePack's own types, 10-63 are in `standard`, and 96-127 in `messages`.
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
FOREIGN: Final = 70  # Written by LangGraph, and carried over while its class was not at hand.


class Refusal(Exception):
    """Part of a value cannot be saved. `trail` gathers that part and what holds it, outwards."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.trail: list[Any] = []


def expect(value: Any, *kinds: type) -> Any:
    """Return a stored part, having checked its type."""
    if type(value) not in kinds:
        raise TypeError(f"found {type(value).__name__} where {kinds[0].__name__} belongs")
    return value


def flatten(mapping: Any) -> list[Any]:
    """Return a mapping's keys and values in turn."""
    return [part for pair in mapping.items() for part in pair]


def paired(*parts: Any) -> dict[Any, Any]:
    """Undo `flatten`."""
    return dict(zip(parts[::2], parts[1::2], strict=True))
