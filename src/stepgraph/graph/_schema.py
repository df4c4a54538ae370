"""Reading a state schema: a channel for each key, its defaults, and how to make an instance."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Callable
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, cast, get_args, get_origin, get_type_hints

from langchain_core.utils.pydantic import create_model_v2
from pydantic import BaseModel, TypeAdapter
from typing_extensions import ReadOnly, TypedDict, is_typeddict

from stepgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel, LastValue
from stepgraph.constants import ROOT
from stepgraph.engine.plan import Keys, Mapper
from stepgraph.managed.base import ManagedValueSpec, is_managed_value

Channels = dict[str, BaseChannel | ManagedValueSpec]


def hints_of(schema: Any) -> dict[str, Any]:
    """Return the annotation of each key. A schema with no keys, such as `dict`, is one value."""
    if not isinstance(schema, type) and isinstance(get_origin(schema), type):
        origin = get_origin(schema)  # a generic class, given its parameters
        schema = origin if origin is not Annotated and _has_keys(origin) else schema
    if not _has_keys(schema):
        return {ROOT: schema}
    if issubclass(schema, BaseModel):
        return {name: field.rebuild_annotation() for name, field in schema.model_fields.items()}
    hints = get_type_hints(schema, include_extras=True)
    if dataclasses.is_dataclass(schema):
        return {field.name: hints[field.name] for field in dataclasses.fields(schema)}
    return hints


def declares_keys(schema: Any) -> bool:
    """Tell whether this is a class with an annotation of its own or of a base's."""
    return isinstance(schema, type) and any(map(inspect.get_annotations, schema.__mro__))


def _has_keys(schema: Any) -> bool:
    return declares_keys(schema) or is_typeddict(schema)  # An empty one is no single value.


def channels_of(schema: Any) -> Channels:
    """Return the channel or managed value that each key declares."""
    channels = {key: _channel(key, hint) for key, hint in hints_of(schema).items()}
    for key, channel in channels.items():
        if isinstance(channel, BaseChannel):
            channel.key = key
    return channels


def unqualified(hint: Any) -> Any:
    """Strip `Required`, `NotRequired` and `ReadOnly`."""
    while get_origin(hint) in (Required, NotRequired, ReadOnly):
        hint = get_args(hint)[0]
    return hint


def _channel(key: str, hint: Any) -> BaseChannel | ManagedValueSpec:
    hint = unqualified(hint)
    if get_origin(hint) is not Annotated:
        return LastValue(hint)
    typ, *extras = get_args(hint)
    if get_origin(inner := unqualified(typ)) is Annotated:
        typ, *earlier = get_args(inner)
        extras = [*earlier, *extras]
    for extra in extras:
        if is_managed_value(extra):
            return extra
        if isinstance(extra, DeltaChannel):
            return extra.with_type(typ)
        if isinstance(extra, BaseChannel):
            return extra.copy()
        if isinstance(extra, type) and issubclass(extra, BaseChannel):
            return extra(typ)
    reducer = next(filter(callable, reversed(extras)), None)
    if reducer is None or not _takes_two(reducer, key, is_last=reducer is extras[-1]):
        return LastValue(hint)
    return BinaryOperatorAggregate(typ, reducer)


def _takes_two(reducer: Callable[..., Any], key: str, *, is_last: bool) -> bool:
    try:
        signature = inspect.signature(reducer)
    except ValueError:  # a builtin, such as `max`
        return is_last
    try:
        signature.bind(None, None)
    except TypeError:
        if is_last:
            raise ValueError(
                f"Invalid reducer for key {key!r}: it must take (current, update), not {signature}."
            ) from None
        return False
    return True


def keys_of(channels: Channels, *, managed: bool) -> Keys:
    """Return what to read to get a state of these channels."""
    if list(channels) == [ROOT]:
        return ROOT
    return [key for key, each in channels.items() if managed or isinstance(each, BaseChannel)]


def mapper_of(schema: Any) -> Mapper | None:
    """Return what turns a dict of values into an instance, for models and dataclasses."""
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        if any(field.validation_alias for field in schema.model_fields.values()):
            return partial(schema.model_validate, by_name=True)
        return lambda values: schema(**values)
    if dataclasses.is_dataclass(get_origin(schema) or schema):
        return lambda values: schema(**values)
    return None


def aliases_of(schema: Any) -> dict[str, str]:
    """Return the key that each of a model's aliases stands for."""
    fields = getattr(schema, "model_fields", {}) if isinstance(schema, type) else {}
    return {
        field.validation_alias: key
        for key, field in fields.items()
        if isinstance(field.validation_alias, str) and field.validation_alias not in fields
    }


def defaults_of(schema: Any) -> dict[str, Callable[[], Any]]:
    """Return, for each key that declares a default, what makes it."""
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return {
            key: partial(field.get_default, call_default_factory=True)
            for key, field in schema.model_fields.items()
            if not field.is_required() and not field.default_factory_takes_validated_data
        }
    defaults: dict[str, Callable[[], Any]] = {}
    for each in dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ():
        if each.default_factory is not dataclasses.MISSING:
            defaults[each.name] = each.default_factory
        elif each.default is not dataclasses.MISSING:
            defaults[each.name] = partial(getattr, each, "default")
    return defaults


def json_schema(schema: Any, name: str) -> dict[str, Any]:
    """Return the JSON Schema of a state, input or output schema."""
    hints = hints_of(schema)
    if ROOT in hints:
        return create_model_v2(name, root=schema).model_json_schema()
    origin = get_origin(schema) or schema
    if typing.is_typeddict(origin):  # which pydantic refuses before Python 3.12
        schema = cast(Any, TypedDict)(origin.__name__, hints)
        schema.__required_keys__, schema.__doc__ = origin.__required_keys__, origin.__doc__
    if is_typeddict(origin) or hasattr(schema, "model_json_schema"):
        return TypeAdapter(schema).json_schema()
    defaults = {key: make() for key, make in defaults_of(schema).items()}
    fields = {
        key: (hint, defaults.get(key, None if _allows_none(hint) else ...))
        for key, hint in hints.items()
    }
    return create_model_v2(name, field_definitions=fields).model_json_schema()


def _allows_none(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _allows_none(arguments[0])
    return origin in (typing.Union, UnionType) and NoneType in arguments
