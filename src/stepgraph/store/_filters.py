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
        path = self.path
        found: Any = document
        for key in path if path[0] in document else (*path[0].split("."), *path[1:]):
            found = found.get(key) if isinstance(found, dict) else None
        if self.operator == "object":
            return isinstance(found, dict)
        if self.operator not in _ORDERINGS:
            return bool(found == self.operand) == (self.operator == "=")
        if isinstance(self.operand, Decimal):
            found = _as_number(found)
        return type(found) is type(self.operand) and _ORDERINGS[self.operator](found, self.operand)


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
        if (number := _as_number(operand)) is not None:
            operand = number
        elif not isinstance(operand, str):
            raise ValueError(f"{where}, which needs a number, text or a time, not {operand!r}.")
    return Condition(path, _OPERATORS[name], operand)


def _as_number(value: Any) -> Decimal | None:
    if type(value) in (int, float) or (type(value) is str and _NUMBER.fullmatch(value)):
        return Decimal(str(value))
    return None


def page_of_namespaces(
    namespaces: Iterable[tuple[str, ...]], op: ListNamespacesOp
) -> list[tuple[str, ...]]:
    """Filter, sort and page `namespaces`, which must include every match of `op`."""
    matching = {
        namespace[: op.max_depth]
        for namespace in namespaces
        if all(_meets(namespace, condition) for condition in op.match_conditions or ())
    }
    return sorted(matching)[op.offset : op.offset + op.limit]


def _meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    step = {"prefix": 1, "suffix": -1}[condition.match_type]
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(condition.path) <= len(namespace) and all(
        wanted in ("*", label) for wanted, label in pairs
    )
