"""Checks a run's input against its graph, so that a mistake is a 422 and not a failed run.

Only what is certainly wrong is refused. A key may be missing or `null`, a custom reducer may take
anything, and a class that has no JSON form is not checked.
"""

from __future__ import annotations

import operator
from collections import abc
from collections.abc import Iterator, Sequence
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NotRequired,
    Required,
    TypeAlias,
    Union,
    get_args,
    get_origin,
)

from langchain_core.messages import convert_to_messages
from pydantic import BaseModel, ValidationError

from stepgraph.channels import BinaryOperatorAggregate, LastValue
from stepgraph.constants import END
from stepgraph.errors import suggest
from stepgraph.graph.message import add_messages
from stepgraph.server.errors import Invalid
from stepgraph.server.graphs import Graph, field_names
from stepgraph.types import Command, Send

Path: TypeAlias = Sequence[str | int]
Faults: TypeAlias = Iterator[tuple[Path, str]]

_KINDS: Final[dict[Any, tuple[str, tuple[type, ...]]]] = {
    str: ("a string", (str,)),
    bool: ("true or false", (bool,)),
    int: ("an integer", (int,)),
    float: ("a number", (int, float)),
    list: ("a list", (list,)),
    abc.Sequence: ("a list", (list, str)),
    dict: ("an object", (dict,)),
    abc.Mapping: ("an object", (dict,)),
}


def as_command(given: dict[str, Any]) -> Command[Any]:
    """Return the `Command` for its JSON form."""
    goto = [
        each if isinstance(each, str) else Send(each["node"], each["input"])
        for each in _targets(given)
    ]
    update = given["update"]
    pairs = [tuple(pair) for pair in update] if isinstance(update, list) else update
    return Command(resume=given["resume"], update=pairs, goto=goto)


def _targets(command: dict[str, Any]) -> list[Any]:
    goto = command["goto"] or []
    return goto if isinstance(goto, list) else [goto]


def check_run(graph: Graph, kwargs: dict[str, Any]) -> None:
    """Raise `Invalid` if a run's arguments cannot be right for its graph."""
    if faults := list(_run_faults(graph, kwargs)):
        raise Invalid(faults)


def check_update(graph: Graph, values: Any, at: Path) -> None:
    """Raise `Invalid` if `values` cannot be written to the graph's state."""
    if isinstance(values, dict) and (faults := list(_key_faults(graph, values, at))):
        raise Invalid(faults)


def _run_faults(graph: Graph, kwargs: dict[str, Any]) -> Faults:
    given, command = kwargs["input"], kwargs["command"]
    # An input with Python values was read through the schema already, by the studio.
    if given is not None and "typed" not in kwargs:
        yield from _input_faults(graph, given)
    named = [(key, kwargs[key]) for key in ("interrupt_before", "interrupt_after")]
    if command is not None:
        yield from _key_faults(graph, dict(command["update"] or ()), ["command", "update"])
        nodes = [each if isinstance(each, str) else each["node"] for each in _targets(command)]
        named.append(("command.goto", [node for node in nodes if node != END]))
    for field, nodes in named:
        for node in nodes if isinstance(nodes, list) else ():
            if node not in graph.nodes:
                yield (
                    field.split("."),
                    f"the graph has no node {node!r}.{suggest(node, graph.nodes)}",
                )


def _input_faults(graph: Graph, given: Any) -> Faults:
    schema: Any = getattr(getattr(graph, "builder", None), "input_schema", None)
    if not (names := field_names(schema)):
        return
    if not isinstance(given, dict):
        yield ["input"], f"expected an object with keys among {', '.join(sorted(names))}"
        return
    known = {key: value for key, value in given.items() if key in names}
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        # Pydantic coerces values, so let the model itself validate the keys that have no reducer.
        plain = {key for key in known if isinstance(graph.channels.get(key), LastValue)}
        try:
            schema.model_validate({key: known[key] for key in plain}, by_name=True)
        except ValidationError as error:
            for each in error.errors():
                if each["loc"] and each["loc"][0] in plain:
                    yield ["input", *each["loc"]], each["msg"]
        known = {key: value for key, value in known.items() if key not in plain}
    yield from _key_faults(graph, known, ["input"])


def _key_faults(graph: Graph, values: dict[str, Any], at: Path) -> Faults:
    for key, value in values.items():
        channel = graph.channels.get(key)
        if isinstance(channel, LastValue):
            yield from _type_faults(channel.ValueType, value, [*at, key])
        elif isinstance(channel, BinaryOperatorAggregate) and not _is_overwrite(value):
            if channel.operator is operator.add:
                yield from _type_faults(channel.ValueType, value, [*at, key])
            elif channel.operator is add_messages:
                try:
                    convert_to_messages(value if isinstance(value, list) else [value])
                except Exception as error:
                    yield [*at, key], f"expected messages: {str(error).splitlines()[0]:.200}"


def _is_overwrite(value: Any) -> bool:
    return isinstance(value, dict) and "__overwrite__" in (*value, value.get("type"))


def _type_faults(expected: Any, value: Any, at: Path) -> Faults:
    origin, arguments = get_origin(expected) or expected, get_args(expected)
    if value is None:
        return
    if origin in (Annotated, Required, NotRequired):
        yield from _type_faults(arguments[0], value, at)
    elif origin in (Union, UnionType):
        options = [
            list(_type_faults(each, value, at)) for each in arguments if each is not NoneType
        ]
        yield from options[0] if all(options) else ()
    elif origin is Literal:
        if value not in arguments:
            yield at, f"expected one of {', '.join(map(repr, arguments))}"
    elif isinstance(origin, type) and origin in _KINDS:
        name, accepted = _KINDS[origin]
        if type(value) not in accepted:
            yield at, f"expected {name}, got {_KINDS[type(value)][0]}"
        elif isinstance(value, list) and arguments:
            for place, item in enumerate(value):
                yield from _type_faults(arguments[0], item, [*at, place])
        elif isinstance(value, dict) and len(arguments) == 2:
            for key, item in value.items():
                yield from _type_faults(arguments[1], item, [*at, key])
