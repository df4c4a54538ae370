"""Matches stored fields to a class, which may have changed since or may be unavailable."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any

from stepgraph.warnings import GraphWarning

__all__ = ["UnknownObject"]


class Absent:
    """Marks a declared field that was unset on the saved instance. It stays unset on loading."""


class ClassMismatch(Exception):
    """The class cannot be made from the stored fields. The text says why."""


class UnknownObject(dict[str, Any]):
    """The fields of a stored object whose class is not available in this process.

    Saved again, with any edits, it still names that class: a program that has the class gets an
    instance.

    Attributes:
        type_name: The class, as `module.QualifiedName`.
    """

    __slots__ = ("origin", "type_name")

    type_name: str
    origin: tuple[int, Any, tuple[Any, ...], tuple[str, ...]]  # tag, class, other parts, absent

    def __hash__(self) -> int:  # type: ignore[override]
        # The object may have been a key or a member of a set.
        scalars = (value for value in self.values() if type(value) in (str, int, UnknownObject))
        return hash((self.type_name, frozenset(scalars)))

    def __reduce__(self) -> tuple[Any, ...]:
        return UnknownObject, (dict(self),), (None, {n: getattr(self, n) for n in self.__slots__})


def split_unknown(value: UnknownObject) -> tuple[int, list[Any]]:
    """Return the tag and parts that `value` was loaded from."""
    tag, name, rest, absent = value.origin
    return tag, [name, dict.fromkeys(absent, Absent()) | value, *rest]


@lru_cache(maxsize=1024)
def _descriptors(kind: type) -> tuple[dict[str, MemberDescriptorType], frozenset[str]]:
    """Return a class's slots, and the attributes not to save: cached properties and the like."""
    members = {name: m for base in reversed(kind.__mro__) for name, m in vars(base).items()}
    slots = {name: m for name, m in members.items() if type(m) is MemberDescriptorType}
    cached = [name for name, member in members.items() if isinstance(member, cached_property)]
    return slots, frozenset([*cached, "__orig_class__"])


def attributes(instance: Any) -> dict[str, Any]:
    """Return what an instance holds in its `__dict__` and slots, except cached results."""
    state: Any = object.__getstate__(instance)
    held = {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}
    return uncached(type(instance), held)


def uncached(kind: type, held: dict[str, Any]) -> dict[str, Any]:
    """Return `held` without cached results."""
    _, cached = _descriptors(kind)
    return held if cached.isdisjoint(held) else {n: v for n, v in held.items() if n not in cached}


def set_attributes(instance: Any, values: Mapping[str, Any]) -> Any:
    """Fill `instance` without running any setter of its class, and return it."""
    slots, _ = _descriptors(instance.__class__)
    for name, value in values.items():
        if name in slots:
            slots[name].__set__(instance, value)
        elif hasattr(instance, "__dict__"):
            instance.__dict__[name] = value
        else:
            raise ClassMismatch(f"it can no longer hold the attribute {name!r}")
    return instance


def split_declared(held: dict[str, Any], declared: Collection[str]) -> tuple[dict[str, Any], ...]:
    """Return the declared fields among what an instance holds, and the rest."""
    if [*held] == [*declared]:
        return held, {}
    fields = {name: held[name] if name in held else Absent() for name in declared}
    return fields, {name: value for name, value in held.items() if name not in fields}


def match_fields(
    kind: type,
    stored: dict[str, Any],
    declared: Collection[str],
    default: Callable[[str, dict[str, Any]], Any],
) -> dict[str, Any]:
    """Return a value for each field that `kind` declares today.

    Args:
        default: Given a field's name and the fields before it, returns its default, or `Absent`.
    """
    if [*stored] == [*declared] and Absent not in map(type, stored.values()):
        return stored
    fields: dict[str, Any] = {}
    for name in declared:
        value = stored[name] if name in stored else default(name, fields)
        if value is Absent:
            raise ClassMismatch(f"it has gained the field {name!r}, which has no default")
        if type(value) is not Absent:
            fields[name] = value
    if lost := [name for name in stored if name not in declared]:
        warnings.warn(
            f"A stored {kind.__qualname__} has the fields {lost}, which its class no longer has. "
            "They were left out; the checkpoints already stored keep them.",
            GraphWarning,
            stacklevel=2,
        )
    return fields
