"""Instances of the program's own classes. They are filled in; no constructor of theirs runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Flag
from functools import lru_cache, reduce
from operator import or_
from typing import Any

from stepgraph.checkpoint.serde import known, models
from stepgraph.checkpoint.serde.fields import (
    Absent,
    ClassMismatch,
    attributes,
    match_fields,
    set_attributes,
    split_declared,
)
from stepgraph.checkpoint.serde.wire import (
    DATACLASS,
    ENUM,
    MODEL,
    MODEL_V1,
    NAMED_TUPLE,
    SUBCLASS,
    Build,
    Split,
    expect,
)


@lru_cache(maxsize=1024)
def _dataclass_fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind)}


def _dataclass_splitter(kind: Any) -> Split:
    declared, name = _dataclass_fields(kind), known.name_getter(kind)

    def split(instance: Any) -> tuple[int, Sequence[Any]]:
        fields, others = split_declared(attributes(instance), declared)
        return DATACLASS, [name(), fields, others] if others else [name(), fields]

    return split


def _build_dataclass(kind: Any, stored: dict[str, Any], others: Any = None) -> Any:
    declared = _dataclass_fields(kind)

    def default(name: str, _: dict[str, Any]) -> Any:
        field = declared[name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        return Absent if field.default is dataclasses.MISSING else field.default

    fields = match_fields(kind, stored, declared, default)
    return set_attributes(object.__new__(kind), fields | others if others else fields)


def _named_tuple_splitter(kind: Any) -> Split:
    name = known.name_getter(kind)

    def split(instance: Any) -> tuple[int, Sequence[Any]]:
        parts = [name(), dict(zip(kind._fields, tuple.__iter__(instance), strict=True))]
        others = attributes(instance)
        return NAMED_TUPLE, [*parts, others] if others else parts

    return split


def _build_named_tuple(kind: Any, stored: dict[str, Any], others: Any = None) -> Any:
    fields = match_fields(
        kind, stored, kind._fields, lambda name, _: kind._field_defaults.get(name, Absent)
    )
    if len(fields) != len(kind._fields):
        raise ValueError("a named tuple lacks an item")
    return set_attributes(tuple.__new__(kind, fields.values()), others or {})


def _enum_splitter(kind: Any) -> Split:
    name = known.name_getter(kind)

    def split(member: Any) -> tuple[int, Sequence[Any]]:
        # A member is found by name. A simple value is stored too, to find a renamed member.
        value = member._value_ if type(member._value_) in (str, int, float) else None
        return ENUM, [name(), {"name": member._name_, "value": value}]

    return split


def _build_enum(kind: Any, stored: dict[str, Any]) -> Any:
    name, value = stored.get("name"), stored.get("value")
    if name in kind._member_map_:
        return kind._member_map_[name]
    if issubclass(kind, Flag):
        parts = [kind.__members__.get(part) for part in (name or "").split("|")]
        with suppress(ValueError):
            return kind(expect(value, int)) if None in parts else reduce(or_, parts)
    elif value is not None:
        for member in kind:
            if member._value_ == value:
                return member
    raise ClassMismatch(f"it no longer has the member {name or value!r}")


def _subclass_splitter(kind: Any) -> Split:
    name = known.name_getter(kind)
    if known.is_struct_sequence(kind):
        # `__reduce__` gives the constructor's arguments: the items, and the fields that have
        # only a name, such as `tm_zone`.
        return lambda value: (SUBCLASS, [name(), {"value": (*value,)}, value.__reduce__()[1][1]])
    content = _CONTENT[known.builtin_base(kind)]

    def split(instance: Any) -> tuple[int, Sequence[Any]]:
        held = attributes(instance)
        own_dict = getattr(instance, "__dict__", None) is instance  # Keys double as attributes.
        return SUBCLASS, [name(), {"value": content(instance)}, None if own_dict else held]

    return split


# Each reads the built-in value without going through a method that the subclass may override.
_CONTENT: dict[Any, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    list: list.copy,
    dict: lambda instance: dict(dict.items(instance)),
    tuple: lambda instance: tuple(tuple.__iter__(instance)),
    set: lambda instance: set(set.__iter__(instance)),
    frozenset: lambda instance: frozenset(frozenset.__iter__(instance)),
}


def builtin_content(instance: Any) -> Any:
    """Return an instance of a subclass as the built-in type that it extends."""
    return _CONTENT[known.builtin_base(type(instance))](instance)


def _build_subclass(kind: Any, stored: dict[str, Any], held: Any) -> Any:
    content = stored["value"]
    if known.is_struct_sequence(kind):
        # Another platform or Python may lack some of the named fields.
        return kind(expect(content, tuple), {n: v for n, v in held.items() if hasattr(kind, n)})
    base: Any = known.builtin_base(kind)
    if type(content) is not base:
        raise ClassMismatch(f"it is no longer a {type(content).__name__}")
    instance = base.__new__(kind, content)
    if isinstance(content, list | dict | set):
        base.__init__(instance, content)
    if held is None:
        object.__setattr__(instance, "__dict__", instance)
    return set_attributes(instance, held or {})


_SPLITTERS: dict[int, Callable[[Any], Split]] = {
    DATACLASS: _dataclass_splitter,
    MODEL: models.splitter,
    MODEL_V1: models.splitter_v1,
    ENUM: _enum_splitter,
    NAMED_TUPLE: _named_tuple_splitter,
    SUBCLASS: _subclass_splitter,
}
BUILDERS: dict[int, Build] = {
    DATACLASS: _build_dataclass,
    MODEL: models.build,
    MODEL_V1: models.build_v1,
    ENUM: _build_enum,
    NAMED_TUPLE: _build_named_tuple,
    SUBCLASS: _build_subclass,
}
HAVE_FIELDS = {DATACLASS, MODEL, MODEL_V1, NAMED_TUPLE}


def splitter(kind: type) -> Split | None:
    """Return how to take apart instances of `kind`, if they can be rebuilt."""
    family = known.family(kind)
    return _SPLITTERS[family](kind) if family in _SPLITTERS else None


def build(tag: int, kind: type, stored: dict[str, Any], *rest: Any) -> Any:
    """Make an instance of `kind`, which was of the family `tag` when it was saved."""
    family = known.family(kind)
    if family == tag:
        return BUILDERS[tag](kind, stored, *rest)
    if family in HAVE_FIELDS and tag in HAVE_FIELDS:  # Such as a dataclass, now a model.
        return BUILDERS[family](kind, stored)
    raise ClassMismatch("it is now another kind of class")
