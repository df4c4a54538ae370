"""From what users return, `Command`s, routes and state objects, to writes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from stepgraph.constants import END, ROOT, START, TASKS
from stepgraph.engine.plan import Plan, Router, Write
from stepgraph.errors import InvalidUpdateError, UnknownNodeError, suggest
from stepgraph.types import Command, Send


def fields_of(update: Any) -> Iterable[Write] | None:
    """Return the keys and values that a dict, model or dataclass sets; `None` for other things."""
    if isinstance(update, Mapping):
        return update.items()
    if isinstance(update, BaseModel):
        # A `None` that is only the field's default says nothing, so it must not clear the key.
        given = update.model_fields_set
        return [
            (name, value)
            for name, field in type(update).model_fields.items()
            if (value := getattr(update, name)) is not None
            or name in given
            or field.default is not None
        ]
    if isinstance(update, Command | type) or is_langgraph(update):
        return None
    if dataclasses.is_dataclass(update):
        return [(field.name, getattr(update, field.name)) for field in dataclasses.fields(update)]
    names = [name for base in type(update).__mro__ for name in getattr(base, "__annotations__", ())]
    return [(name, getattr(update, name)) for name in names if hasattr(update, name)] or None


def update_of(command: Command[Any]) -> Iterable[Write]:
    """Return the keys and values that a command sets."""
    update = command.update
    if update is None:
        return ()
    if isinstance(update, list | tuple) and all(_is_write(item) for item in update):
        return update
    found = fields_of(update)
    return [(ROOT, update)] if found is None else found


def _is_write(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def targets_of(command: Command[Any]) -> Sequence[Any]:
    """Return a command's `goto` as a sequence."""
    goto = command.goto
    if goto is None:
        return ()
    return goto if isinstance(goto, list | tuple) else (goto,)


def merged(commands: Sequence[Command[Any]]) -> Command[Any]:
    """Return one command that does what all of `commands`, addressed to one graph, do."""
    if len(commands) == 1:
        return commands[0]
    return Command(
        graph=commands[0].graph,
        update=[write for command in commands for write in update_of(command)],
        goto=[target for command in commands for target in targets_of(command)],
    )


def jumps(plan: Plan, targets: Iterable[Any], source: str) -> list[Write]:
    """Return the writes that start `targets`, which `source` chose, in the next step."""
    writes: list[Write] = []
    for target in targets:
        if isinstance(target, Send):
            if target.node not in plan.nodes:
                raise _unknown_node(plan, target.node, f"A Send from {source}")
            writes.append((TASKS, target))
        elif isinstance(target, str) and target in plan.jumps:
            writes.append(plan.jumps[target])
        elif target != END:
            raise _unknown_node(plan, target, source[:1].upper() + source[1:])
    return writes


def routes(plan: Plan, router: Router, choice: Any, node: str) -> list[Write]:
    """Return the writes for what a router returned."""
    source = f"the router {router.name!r} after node {node!r}"
    targets = choice if isinstance(choice, list | tuple) else (choice,)
    if router.ends:
        targets = [_look_up(router.ends, target, source) for target in targets]
    return jumps(plan, targets, source)


def _look_up(ends: Mapping[Any, str], choice: Any, source: str) -> Any:
    if isinstance(choice, Send):
        return choice
    if choice in ends:
        return ends[choice]
    if choice == END:
        return END
    raise KeyError(
        f"{choice!r}, returned by {source}, is not in its path map {list(ends)}."
        + (mixed_engines(choice) or suggest(choice, map(str, ends)))
    )


def _unknown_node(plan: Plan, target: Any, source: str) -> InvalidUpdateError:
    if target is None:
        hint = " Return END to stop."
    elif target in (START, END):
        hint = ""
    else:
        hint = mixed_engines(target) or suggest(target, plan.jumps)
    return UnknownNodeError(
        f"{source} leads to {target!r}, which is not a node that can run.{hint}"
    )


def is_langgraph(thing: Any) -> bool:
    """Tell whether `thing` is an object of the real LangGraph."""
    return type(thing).__module__.startswith("langgraph.")


MIXED_ENGINES = (
    " This program mixes LangGraph and stepgraph. Import everything from `stepgraph`, or call "
    "`stepgraph.compat.install()` before anything imports `langgraph`."
)


def mixed_engines(thing: Any) -> str:
    """Return advice if `thing` belongs to the real LangGraph, and otherwise nothing."""
    return MIXED_ENGINES if is_langgraph(thing) else ""
