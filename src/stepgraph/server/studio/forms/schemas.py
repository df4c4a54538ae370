"""JSON Schemas: making the one for a type's form, and checking a value against a given one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import jsonschema_rs
from pydantic import PydanticUserError

from stepgraph._json import dumps, jsonable
from stepgraph.errors import suggest
from stepgraph.server.studio.forms import hints
from stepgraph.server.studio.forms.reading import REQUIRED, Fault, Misfit, Path
from stepgraph.server.studio.forms.showing import shown


def schema_of(hint: Any, outer: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Return the schema of a type. A record inside itself is left open, to be entered as JSON."""
    kind = hints.class_of(hint)
    if kind is Any or kind in outer:
        return {}
    if hints.is_message(hint):
        return {"format": "message"}
    if len(options := hints.options_of(hint)) > 1:
        return {"anyOf": [schema_of(option, outer) for option in options]}
    if (fields := hints.fields_of(hint)) is not None:
        return record_schema(fields, (*outer, kind))
    if collection := hints.collection_of(hint):
        items = {} if collection is tuple else schema_of(hints.item_hint(hint, 0), outer)
        return {"type": "array", "items": items}
    if entry := hints.entry_hints(hint):
        return {"type": "object", "additionalProperties": schema_of(entry[1], outer)}
    with suppress(PydanticUserError):
        if adapter := hints.adapter_of(hint):
            return adapter.json_schema()
    return {}


def record_schema(fields: Mapping[str, hints.Field], outer: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Return the schema of an object with these fields."""
    properties = {}
    for name, field in fields.items():
        properties[name] = schema = schema_of(field.hint, outer)
        if field.default is not hints.NO_DEFAULT:
            schema["default"] = shown(field.default)
        if field.description:
            schema["description"] = field.description
    required = [name for name, field in fields.items() if field.is_required]
    return {"type": "object", "properties": properties, "required": required}


def check(value: Any, schema: dict[str, Any], at: Path) -> None:
    """Raise `Misfit` unless a value fits a schema that a question came with."""
    plain = jsonable(schema)
    # The parts of an `allOf` each list only some of the keys.
    strict = plain if b'"allOf"' in dumps(plain) else _closed(plain)
    try:
        validator = jsonschema_rs.validator_for(strict, retriever=_refuse_to_fetch)
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        reason = str(error).partition("\n")[0]
        raise Misfit([(at, f"The question's schema cannot be used: {reason}")]) from None
    errors = validator.iter_errors(jsonable(value))
    if faults := [fault for error in errors for fault in _faults(error, strict, at)]:
        raise Misfit(faults)


def _closed(schema: Any) -> Any:
    """Forbid keys that an object does not list, unless it says that it takes them.

    A model drops such a key without a word, and it is nearly always a misspelling.
    """
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    for keyword in ("properties", "$defs"):
        if isinstance(parts := schema.get(keyword), dict):
            closed[keyword] = {name: _closed(part) for name, part in parts.items()}
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    if schema.get("properties") and schema.keys().isdisjoint(("anyOf", "oneOf", "if", "$ref")):
        closed.setdefault("additionalProperties", False)
    return closed


def _refuse_to_fetch(address: str) -> Any:
    raise ValueError("the server fetches no schemas")


def _faults(error: jsonschema_rs.ValidationError, schema: Any, at: Path) -> Iterator[Fault]:
    where, kind = (*at, *error.instance_path), error.kind
    if isinstance(kind, jsonschema_rs.ValidationErrorKind.Required):
        yield (*where, kind.property), REQUIRED
    elif isinstance(kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
        known = () if error.instance_path else schema.get("properties", ())
        for key in kind.unexpected:
            yield (*where, key), f"There is no such field.{suggest(key, known)}"
    else:
        yield where, error.message
