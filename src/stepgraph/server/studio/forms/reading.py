"""Reads what a person entered, as JSON, into a value of a declared type."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import NoneType
from typing import Any, Final, TypeAlias, TypeVar

from langchain_core.messages import convert_to_messages
from pydantic import BaseModel, ValidationError

from stepgraph.errors import suggest
from stepgraph.server.errors import Invalid
from stepgraph.server.studio.forms import hints

Key = TypeVar("Key")
Path: TypeAlias = tuple[str | int, ...]
Fault: TypeAlias = tuple[Path, str]

REQUIRED: Final = "This is required."


class Misfit(Invalid):
    """What was entered does not fit. The page shows each fault beside the field at its path."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(faults)
        self.faults = faults

    def is_inside(self, at: Path) -> bool:
        """Tell whether the value at a path was of the right kind, and only its parts were wrong."""
        return all(len(path) > len(at) for path, _ in self.faults)


def gather(
    readers: Mapping[Key, Callable[[], Any]], faults: Sequence[Fault] = ()
) -> dict[Key, Any]:
    """Call each reader, and raise the faults of all of them together."""
    values, found = {}, list(faults)
    for key, reader in readers.items():
        try:
            values[key] = reader()
        except Misfit as misfit:
            found += misfit.faults
    if found:
        raise Misfit(found)
    return values


@contextmanager
def building(at: Path) -> Iterator[None]:
    """Report what a class's own checks raise as faults of the value at a path."""
    try:
        yield
    except ValidationError as error:
        raise Misfit([((*at, *each["loc"]), each["msg"]) for each in error.errors()]) from None
    except (ValueError, TypeError, NotImplementedError, AssertionError) as error:
        raise Misfit([(at, str(error).partition("\n")[0] or type(error).__name__)]) from None


def read(value: Any, hint: Any, at: Path) -> Any:
    """Return the value of type `hint` that some JSON stands for, or raise `Misfit`."""
    if hints.bare(hint) is Any or type(value) is hint:
        return value
    if hints.is_message(hint):
        with building(at):
            return convert_to_messages([value])[0]
    if len(options := hints.options_of(hint)) > 1:
        return _read_union(value, options, at)
    if (fields := hints.fields_of(hint)) is not None:
        kind = hints.class_of(hint)
        takes_more = getattr(kind, "model_config", {}).get("extra") == "allow"
        values = read_fields(value, fields, at, takes_more=takes_more)
        with building(at):
            is_model = issubclass(kind, BaseModel)
            return kind.model_validate(values, by_name=True) if is_model else kind(**values)
    if collection := hints.collection_of(hint):
        _expect(list, value, at)
        readers = {
            index: partial(read, item, hints.item_hint(hint, index), (*at, index))
            for index, item in enumerate(value)
        }
        items = gather(readers).values()
        with building(at):
            return collection(items)
    if entry := hints.entry_hints(hint):
        _expect(dict, value, at)
        readers_by_key = {
            read_key(key, entry[0], at): partial(read, item, entry[1], (*at, key))
            for key, item in value.items()
        }
        return gather(readers_by_key)
    if (adapter := hints.adapter_of(hint)) is None:
        raise Misfit([(at, f"A {getattr(hint, '__name__', hint)} cannot be entered in a form.")])
    # Strict JSON takes a date as text and 20 as a float, but never "20" as a number.
    with building(at):
        return adapter.validate_json(json.dumps(value), strict=True)


def read_key(key: str, hint: Any, at: Path) -> Any:
    """Read a mapping's key, which JSON always has as text."""
    adapter = hints.adapter_of(hint)
    with building((*at, key)):
        return adapter.validate_python(key) if adapter else key


def read_fields(
    value: Any, fields: Mapping[str, hints.Field], at: Path, *, takes_more: bool = False
) -> dict[str, Any]:
    """Read an object whose keys are `fields`. An absent key stays absent."""
    _expect(dict, value, at)
    known = dict.fromkeys(value, hints.Field(Any)) | dict(fields) if takes_more else fields
    absent = [name for name, each in fields.items() if each.is_required and name not in value]
    readers = {key: partial(read_field, item, key, known, at) for key, item in value.items()}
    return gather(readers, [((*at, name), REQUIRED) for name in absent])


def read_field(value: Any, name: str, fields: Mapping[str, hints.Field], at: Path) -> Any:
    """Read one field of the object at a path."""
    field, here = field_named(name, fields, at), (*at, name)
    try:
        return read(value, field.hint, here)
    except Misfit as misfit:
        if field.has_reducer and not misfit.is_inside(here):
            return value
        raise


def field_named(name: str, fields: Mapping[str, hints.Field], at: Path) -> hints.Field:
    """Return a field, or refuse a misspelt name."""
    if name not in fields:
        raise Misfit([((*at, name), f"There is no such field.{suggest(name, fields)}")])
    return fields[name]


def _read_union(value: Any, options: Sequence[Any], at: Path) -> Any:
    if type(value) in options and not isinstance(value, list | dict):
        return value
    misfits = []
    for option in options:
        try:
            return read(value, option, at)
        except Misfit as misfit:
            misfits += [] if option is NoneType else [misfit]
    # The member that came nearest has the faults that the person can act on.
    raise min(misfits, key=lambda each: (not each.is_inside(at), len(each.faults)))


def _expect(kind: type, value: Any, at: Path) -> None:
    if not isinstance(value, kind):
        raise Misfit([(at, f"This must be {'a list' if kind is list else 'an object'}.")])
