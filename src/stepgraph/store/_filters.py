"""What a search's `filter` and a listing's conditions mean."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from stepgraph.store._values import json_form
from stepgraph.store.base.items import ListNamespacesOp, MatchCondition

# Text that is compared as a number. Python and Postgres read this pattern alike.
NUMBER = r"-?[0-9]{1,255}(\.[0-9]{1,255})?([eE][-+]?[0-9]{1,3})?"

_NUMBER = re.compile(NUMBER)
_OPERATORS = {"$eq": "=", "$ne": "<>", "$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_ORDERINGS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Condition(NamedTuple):
    """One test of a value's JSON form. A field that is missing counts as null.

    Attributes:
        path: Keys from the top. A first key that is missing and has dots is read as a path.
        operator: One of SQL's comparisons, or `"object"`, which a dict passes.
        operand: JSON for `=` and `<>`; otherwise a `Decimal` or text. Other types then fail.
    """

    path: tuple[str, ...]
    operator: str
    operand: Any = None

    def holds(self, document: dict[str, Any]) -> bool:
        """Tell whether the JSON form of a value passes."""
        path, operator, operand = self
        found: Any = document
        for key in path if path[0] in document else (*path[0].split("."), *path[1:]):
            found = found.get(key) if type(found) is dict else None
        if operator == "=":
            return found == operand  # type: ignore[no-any-return]
        if operator == "<>":
            return found != operand  # type: ignore[no-any-return]
        if operator == "object":
            return type(found) is dict
        if type(operand) is str:
            return type(found) is str and _ORDERINGS[operator](found, operand)
        number = found if type(found) is int else as_number(found)
        return number is not None and _ORDERINGS[operator](number, operand)


def parse_filter(filter: Mapping[str, Any] | None) -> list[Condition]:
    """Flatten a filter to conditions that must all hold."""
    if not filter:
        return []
    if not isinstance(filter, Mapping):
        raise TypeError(f"A filter is a dict of fields, not a {type(filter).__name__}.")
    fields, _ = json_form(filter)
    return [test for key, wanted in fields.items() for test in _parse((key,), wanted)]


def _parse(path: tuple[str, ...], wanted: Any) -> Iterator[Condition]:
    if not isinstance(wanted, dict):
        yield Condition(path, "=", wanted)
    elif any(key.startswith("$") for key in wanted):
        for name, operand in wanted.items():
            yield _comparison(path, name, operand)
    else:
        yield Condition(path, "object")
        for key, inner in wanted.items():
            yield from _parse((*path, key), inner)


def _comparison(path: tuple[str, ...], name: str, operand: Any) -> Condition:
    where = f"The filter on {'.'.join(path)!r} has {name!r}"
    if name not in _OPERATORS:
        raise ValueError(f"{where}, but the operators are {', '.join(_OPERATORS)}.")
    if _OPERATORS[name] in _ORDERINGS:
        if (number := as_number(operand)) is not None:
            operand = number
        elif not isinstance(operand, str):
            raise ValueError(f"{where}, which needs a number, text or a time, not {operand!r}.")
    return Condition(path, _OPERATORS[name], operand)


def as_number(value: Any) -> Decimal | None:
    """Return a number, or text that spells one, as a `Decimal`."""
    if type(value) in (int, float) or (type(value) is str and _NUMBER.fullmatch(value)):
        return Decimal(str(value))
    return None


def fixed_prefix(op: ListNamespacesOp) -> tuple[str, ...]:
    """Return the labels before the first wildcard of the prefix condition."""
    for match_type, path in op.match_conditions or ():
        if match_type == "prefix":
            return tuple(path[: path.index("*")] if "*" in path else path)
    return ()


def page_of_namespaces(
    namespaces: Iterable[tuple[str, ...]], op: ListNamespacesOp
) -> list[tuple[str, ...]]:
    """Filter, sort and page `namespaces`, which are all those under `fixed_prefix(op)`."""
    already_met = ("prefix", fixed_prefix(op))
    for condition in op.match_conditions or ():
        if condition != already_met:
            namespaces = [each for each in namespaces if _meets(each, condition)]
    if op.max_depth is not None:
        namespaces = {each[: op.max_depth] for each in namespaces}
    return sorted(namespaces)[op.offset : op.offset + op.limit]


def _meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    step = {"prefix": 1, "suffix": -1}[condition.match_type]
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(condition.path) <= len(namespace) and all(
        wanted in ("*", label) for wanted, label in pairs
    )
