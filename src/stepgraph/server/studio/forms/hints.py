"""Takes type hints apart.

pydantic could read a whole hint, but it refuses `typing.TypedDict` before Python 3.12, gives up on
a class if one field is unknown to it, and drops misspelt keys. So records, unions and containers
are walked here, and pydantic gets only what is inside them.
"""

from __future__ import annotations

import dataclasses
import typing
from collections import abc, deque
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Final, NamedTuple, NotRequired, Required, get_args, get_origin

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter
from pydantic_core import PydanticUndefined
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

NO_DEFAULT: Final = PydanticUndefined

_COLLECTIONS: Final[dict[Any, type]] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{kind: kind for kind in (tuple, frozenset, deque)},
}


class Field(NamedTuple):
    """One field of a record.

    Attributes:
        has_reducer: Whether a reducer takes what is entered, which may then be of another type.
    """

    hint: Any
    is_required: bool = False
    default: Any = NO_DEFAULT
    description: str | None = None
    has_reducer: bool = False


def unqualified(hint: Any) -> Any:
    """Strip `Required`, `NotRequired` and `ReadOnly`, and keep constraints."""
    while get_origin(hint) in (Required, NotRequired, ReadOnly):
        hint = get_args(hint)[0]
    return hint


def bare(hint: Any) -> Any:
    """Strip all that is written around a type. What says nothing about a value becomes `Any`."""
    hint = unqualified(hint)
    if get_origin(hint) is Annotated:
        return bare(get_args(hint)[0])
    if type(hint).__name__ == "TypeAliasType":
        return bare(hint.__value__)
    says_nothing = hint is object or isinstance(hint, typing.TypeVar | typing.ForwardRef | str)
    return Any if says_nothing else hint


def class_of(hint: Any) -> Any:
    """Return `list` for `list[int]`, and a plain class as it is."""
    return get_origin(bare(hint)) or bare(hint)


def options_of(hint: Any) -> list[Any]:
    """Return the members of a union, or the hint alone."""
    if class_of(hint) not in (typing.Union, UnionType):
        return [hint]
    return [option for member in get_args(bare(hint)) for option in options_of(member)]


def is_message(hint: Any) -> bool:
    """Tell whether only LangChain's messages fit the hint."""
    kinds = [class_of(option) for option in options_of(hint)]
    return all(isinstance(kind, type) and issubclass(kind, BaseMessage) for kind in kinds)


def collection_of(hint: Any) -> type | None:
    """Return the class to make of a JSON list."""
    return _COLLECTIONS.get(class_of(hint))


def item_hint(hint: Any, index: int) -> Any:
    """Return the type of a collection's item."""
    arguments = get_args(bare(hint))
    if class_of(hint) is tuple and ... not in arguments:
        return arguments[index] if index < len(arguments) else Any
    return arguments[0] if arguments else Any


def entry_hints(hint: Any) -> tuple[Any, Any] | None:
    """Return the types of a mapping's keys and values."""
    if class_of(hint) not in (dict, abc.Mapping, abc.MutableMapping):
        return None
    key, value = get_args(bare(hint)) or (Any, Any)
    return key, value


def fields_of(hint: Any) -> dict[str, Field] | None:
    """Return the fields of a model, dataclass, `TypedDict` or named tuple."""
    kind = class_of(hint)
    if not isinstance(kind, type):
        return None
    if issubclass(kind, BaseModel):
        return {
            name: Field(each.annotation, each.is_required(), each.default, each.description)
            for name, each in kind.model_fields.items()
        }
    if is_typeddict(kind):
        required = kind.__required_keys__  # type: ignore[attr-defined]
        return {
            name: Field(each, _is_required(each, name in required))
            for name, each in _annotations(kind).items()
        }
    if dataclasses.is_dataclass(kind):
        hints = _annotations(kind)
        return {
            each.name: _dataclass_field(each, hints[each.name])
            for each in dataclasses.fields(kind)
            if each.init
        }
    if issubclass(kind, tuple) and (defaults := getattr(kind, "_field_defaults", None)) is not None:
        hints = _annotations(kind)
        return {
            name: Field(hints.get(name, Any), name not in defaults, defaults.get(name, NO_DEFAULT))
            for name in kind._fields  # type: ignore[attr-defined]
        }
    return None


def _is_required(hint: Any, by_class: bool) -> bool:
    # With postponed annotations, a `TypedDict` does not see its own `Required` and `NotRequired`.
    return {Required: True, NotRequired: False}.get(get_origin(hint), by_class)


def _dataclass_field(field: dataclasses.Field[Any], hint: Any) -> Field:
    if field.default is not dataclasses.MISSING:
        return Field(hint, default=field.default)
    return Field(hint, is_required=field.default_factory is dataclasses.MISSING)


def _annotations(kind: type) -> dict[str, Any]:
    try:
        return get_type_hints(kind, include_extras=True)
    except NameError:  # A name that is imported only for type checkers.
        bases = reversed(kind.__mro__)
        return {k: v for base in bases for k, v in getattr(base, "__annotations__", {}).items()}


def adapter_of(hint: Any) -> TypeAdapter[Any] | None:
    """Return pydantic's reader for a type, if it has one."""
    with suppress(PydanticUserError):
        return TypeAdapter(unqualified(hint), config=ConfigDict(val_json_bytes="base64"))
    return None
