"""Strict graphs check each write against its key's type, at the node that made it."""

from __future__ import annotations

import inspect
import operator
from functools import cache
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from stepgraph.channels import BinaryOperatorAggregate
from stepgraph.channels.binop import Reduced, is_overwrite, replacement_of
from stepgraph.errors import StrictModeError
from stepgraph.graph._schema import Channels, unqualified


class WriteChecker:
    """Call it with a key, a value and its writer. Any value fits a type that is unknown."""

    def __init__(self, channels: Channels, state_schema: Any) -> None:
        self._channels = channels
        # A pydantic state converts what it reads; any other holds exactly what was written.
        self._converts = isinstance(state_schema, type) and issubclass(state_schema, BaseModel)
        self._adapter = cache(self._make_adapter)

    def __call__(self, key: str, value: Any, writer: str) -> None:
        """Raise `StrictModeError` if `value` is no valid write to `key`."""
        is_whole = is_overwrite(value)
        value = replacement_of(value) if is_whole else value
        if (adapter := self._adapter(key, is_whole)) is None:
            return
        try:
            adapter.validate_python([value], strict=not self._converts)
        except ValidationError as error:
            problem = error.errors()[0]
            where = "".join(f"[{part!r}]" for part in problem["loc"][1:])
            raise StrictModeError(
                f"{writer} wrote {problem['input']!r:.200} to {key}{where}: {problem['msg']}."
            ) from error

    def _make_adapter(self, key: str, is_whole: bool) -> TypeAdapter[Any] | None:
        channel: Any = self._channels[key]
        try:
            hint = channel.ValueType if is_whole else _write_type(channel)
            # In a list, because pydantic takes a config only for types that have none of their own.
            listed: Any = list[unqualified(hint)]  # type: ignore[misc]
            return TypeAdapter(listed, config=ConfigDict(arbitrary_types_allowed=True))
        except (PydanticUserError, NameError, TypeError, ValueError):
            return None


def _write_type(channel: Any) -> Any:
    if not isinstance(channel, Reduced):
        return channel.UpdateType
    if channel.reducer in (operator.add, operator.or_):
        return channel.typ
    if not isinstance(channel, BinaryOperatorAggregate):
        return Any
    second = list(inspect.signature(channel.reducer).parameters)[1]
    return get_type_hints(channel.reducer).get(second, Any)
