"""The channel behind `Annotated[type, reducer]`."""

from __future__ import annotations

from collections import abc
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import add
from typing import Annotated, Any, NotRequired, Required, Self, get_args, get_origin

from stepgraph.channels.base import MISSING, Cell, Value
from stepgraph.errors import InvalidUpdateError
from stepgraph.types.values import Overwrite

__all__ = ["BinaryOperatorAggregate"]

_OVERWRITE = "__overwrite__"
_ADD_MESSAGES = [(f"{each}.graph.message", "add_messages") for each in ("stepgraph", "langgraph")]
_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: set,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


class Reduced(Cell[Value]):
    """A channel that folds writes into its value, starting from the empty value of its type."""

    _may_expire = False

    def __init__(self, typ: Any, reducer: Callable[[Any, Any], Any]) -> None:
        super().__init__(typ)
        self.reducer = reducer
        self._empty = _empty_factory(typ)
        self.value = self._empty()

    def _settings(self) -> object:
        # Each evaluation of an annotation makes a new lambda, so lambdas cannot be told apart.
        is_lambda = getattr(self.reducer, "__name__", None) == "<lambda>"
        return "<lambda>" if is_lambda else self.reducer

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Return a channel holding `checkpoint`, or a new empty value."""
        return super().from_checkpoint(self._empty() if checkpoint is MISSING else checkpoint)

    def _overwritten(self, values: Sequence[Any]) -> bool:
        """Take the step's `Overwrite`, which beats its other writes, if it has one."""
        found = MISSING
        for value in values:
            replacement = replacement_of(value)
            if replacement is not MISSING:
                if found is not MISSING:
                    raise InvalidUpdateError(
                        f"Key {self.key!r} was given more than one Overwrite in one step."
                    )
                found = replacement
        if found is not MISSING:
            self.value = found
        return found is not MISSING


class BinaryOperatorAggregate(Reduced[Value]):
    """Calls `operator(current, write)` for each write."""

    def __init__(self, typ: Any, operator: Callable[[Value, Value], Value]) -> None:
        super().__init__(typ, operator)
        self.operator = operator

    def update(self, values: Sequence[Any]) -> bool:
        """Fold the step's writes into the value. With no value yet, the first write becomes it."""
        if not self._overwritten(values):
            if len(values) > 2 and _can_be_joined(self.operator, values):
                # One by one takes quadratic time. The first stays apart, as it may be the value.
                values = [values[0], list(chain.from_iterable(values[1:]))]
            for write in values:
                self.value = write if self.value is MISSING else self.operator(self.value, write)
        return bool(values)


def is_add_messages(reducer: Any) -> bool:
    """Tell `add_messages`, ours or LangGraph's, from a user's own function of that name."""
    function = reducer.func if isinstance(reducer, partial) else reducer
    origin = getattr(function, "__module__", None), getattr(function, "__name__", None)
    return origin in _ADD_MESSAGES


def _can_be_joined(reducer: Any, writes: Sequence[Any]) -> bool:
    """Tell whether one call on the joined lists does the same as a call on each."""
    if {*map(type, writes)} != {list}:
        return False
    kinds = (getattr(item, "type", "remove") for item in chain.from_iterable(writes))
    return reducer is add or (is_add_messages(reducer) and "remove" not in kinds)


def is_overwrite(write: Any) -> bool:
    """Tell whether a write is an `Overwrite`, in any of its forms."""
    return replacement_of(write) is not MISSING


def replacement_of(write: Any) -> Any:
    """Return the value of an `Overwrite`, or `MISSING` for any other write."""
    if isinstance(write, Overwrite):
        return write.value
    if isinstance(write, dict):  # the two forms that an `Overwrite` takes in JSON
        if len(write) == 1:
            return write.get(_OVERWRITE, MISSING)
        if len(write) == 2 and isinstance(kind := write.get("type"), str) and kind == _OVERWRITE:
            return write.get("value", MISSING)
    return MISSING


def _empty_factory(typ: Any) -> Callable[[], Any]:
    while get_origin(typ) in (Annotated, Required, NotRequired):
        typ = get_args(typ)[0]
    origin = get_origin(typ) or typ
    factory: Callable[[], Any] = _CONCRETE.get(origin, origin)
    try:
        factory()
    except Exception:  # unions, `Any` and classes that need arguments have no empty value
        return _nothing
    return factory


def _nothing() -> Any:
    return MISSING
