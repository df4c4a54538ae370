"""Testing a value against a JSON Schema, without ever fetching a schema that it refers to."""

from __future__ import annotations

from typing import Any

from pydantic_core import to_jsonable_python


def validator_for(schema: Any) -> Any:
    """Compile a schema that is plain JSON, or raise `ValueError` saying what is wrong with it."""
    import jsonschema_rs  # Few programs need it, and it is slow to import.

    try:
        return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"The question's schema cannot be used: {reason}") from None


def first_misfit(value: Any, schema: dict[str, Any]) -> str | None:
    """Say why a value does not fit a schema, or return `None` if it does."""
    errors = validator_for(to_jsonable_python(schema)).iter_errors(to_jsonable_python(value))
    return next((error.message for error in errors), None)


def _refuse_to_fetch(address: str) -> Any:
    raise ValueError("stepgraph fetches no schemas")
