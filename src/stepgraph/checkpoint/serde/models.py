"""pydantic models, v2 and v1. They were valid when saved, so no validator runs again."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from stepgraph.checkpoint.serde import known
from stepgraph.checkpoint.serde.fields import (
    Absent,
    match_fields,
    set_attributes,
    split_declared,
    uncached,
)
from stepgraph.checkpoint.serde.wire import MODEL, MODEL_V1, Split, expect

# Calling a slot's own setter is twice as fast as `object.__setattr__`.
set_dict, set_fields_set, set_extra, set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def texts(names: Any) -> list[str]:
    """Return a stored list of names, having checked that it is one."""
    return [expect(name, str) for name in expect(names, list)]


def splitter(kind: Any) -> Split:
    """Return how to take apart a v2 model of class `kind`."""
    declared, name = kind.__pydantic_fields__.keys(), known.name_getter(kind)

    def split(model: Any) -> tuple[int, Sequence[Any]]:
        fields, given = model.__dict__, model.__pydantic_fields_set__
        others: dict[str, Any] = {}
        if fields.keys() != declared:
            fields, others = split_declared(uncached(kind, fields), declared)
        # A RootModel keeps these two on its class.
        extra, private = model.__pydantic_extra__, model.__pydantic_private__
        parts = [name(), fields, None if given == declared else sorted(given)]
        return MODEL, [*parts, extra, private, others] if extra or private or others else parts

    return split


def build(
    kind: Any,
    stored: dict[str, Any],
    given: Any = None,
    extra: Any = None,
    private: Any = None,
    others: Any = None,
) -> Any:
    """Make a v2 model. `given` names the fields that were set, or is `None` for all of them."""
    declared = kind.__pydantic_fields__
    fields_set = set(stored if given is None else texts(given))

    def default(name: str, earlier: dict[str, Any]) -> Any:
        if extra and name in extra:
            return extra.pop(name)
        if declared[name].is_required():
            return Absent
        return declared[name].get_default(call_default_factory=True, validated_data=earlier)

    if extra is not None:
        extra = dict(expect(extra, dict))
    if kind.model_config.get("extra") == "allow":
        extra = {name: stored[name] for name in stored if name not in declared} | (extra or {})
        stored = {name: stored[name] for name in stored if name in declared}
    fields = match_fields(kind, stored, declared, default)
    if stored.keys() != declared.keys():
        fields_set &= {*fields, *(extra or ())}
    if kind.__private_attributes__:
        private = _private_defaults(kind, private or ()) | (private or {})
    model = object.__new__(kind)
    set_dict(model, fields | others if others else fields)
    set_fields_set(model, fields_set)
    if kind.__pydantic_root_model__:
        if private is not None:
            object.__setattr__(model, "__pydantic_private__", private)
    else:
        set_extra(model, extra)
        set_private(model, private)
    return model


def _private_defaults(kind: Any, stored: Any) -> dict[str, Any]:
    defaults = {
        name: attribute.default_factory() if attribute.default_factory else attribute.get_default()
        for name, attribute in kind.__private_attributes__.items()
        if name not in stored
    }
    undefined = getattr(sys.modules.get("pydantic.v1.fields"), "Undefined", PydanticUndefined)
    return {
        name: value
        for name, value in defaults.items()
        if value is not PydanticUndefined and value is not undefined
    }


def splitter_v1(kind: Any) -> Split:
    """Return how to take apart a v1 model of class `kind`."""
    name = known.name_getter(kind)

    def split(model: Any) -> tuple[int, Sequence[Any]]:
        fields, extra = split_declared(uncached(kind, model.__dict__), kind.__fields__)
        private = {n: getattr(model, n) for n in kind.__private_attributes__ if hasattr(model, n)}
        return MODEL_V1, [name(), fields, sorted(model.__fields_set__), extra, private]

    return split


def build_v1(
    kind: Any, stored: dict[str, Any], given: Any = None, extra: Any = None, private: Any = None
) -> Any:
    """Make a v1 model."""

    def default(name: str, _: dict[str, Any]) -> Any:
        field = kind.__fields__[name]
        return Absent if field.required else field.get_default()

    fields = match_fields(kind, stored, kind.__fields__, default) | (extra or {})
    model = object.__new__(kind)
    object.__setattr__(model, "__dict__", fields)
    fields_set = fields.keys() & (stored if given is None else texts(given))
    object.__setattr__(model, "__fields_set__", fields_set)
    kept = {n: v for n, v in (private or {}).items() if n in kind.__private_attributes__}
    return set_attributes(model, _private_defaults(kind, kept) | kept)
