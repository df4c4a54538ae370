"""From what a node of a `StateGraph` returns to the writes of its task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any
from uuid import UUID

from stepgraph.channels import BaseChannel, DeltaChannel
from stepgraph.channels.binop import Reduced
from stepgraph.constants import CONF, ROOT
from stepgraph.engine.commands import fields_of, jumps, merged, mixed_engines, targets_of, update_of
from stepgraph.engine.plan import PregelNode, Write
from stepgraph.engine.run import Run
from stepgraph.engine.stored import is_jump
from stepgraph.engine.task import Attempt
from stepgraph.errors import InvalidUpdateError, ParentCommand, suggest
from stepgraph.graph._message_ids import (
    holds_messages,
    input_message_id,
    with_ids,
    with_named_objects,
)
from stepgraph.graph._schema import Channels, aliases_of, defaults_of
from stepgraph.pregel.protocol import PregelProtocol
from stepgraph.types import Command, Overwrite, Send


class Collector:
    """Knows a graph's keys, and turns results into writes to them.

    Attributes:
        check: In a strict graph, raises for a value that does not fit its key.
    """

    check: Callable[[str, Any, str], None] | None = None

    def __init__(self, channels: Channels, inputs: Channels, state_schema: Any, input_schema: Any):
        self._declared = channels
        self._keys = {key for key, each in channels.items() if isinstance(each, BaseChannel)}
        self._input_keys = self._keys.intersection(inputs)
        self._is_root = self._keys == {ROOT}
        self._chats = {key for key in self._keys if holds_messages(channels[key])}
        self._deltas = {key for key in self._keys if isinstance(channels[key], DeltaChannel)}
        self._simple = set() if self._is_root else self._keys - self._chats - self._deltas
        self._aliases = aliases_of(input_schema)
        self._seeds = {
            key: make
            for key, make in defaults_of(state_schema).items()
            if isinstance(channels.get(key), Reduced)
        }

    def collect(self, result: Any, attempt: Attempt, run: Run) -> None:
        """Add the writes that a node's result stands for to its attempt."""
        if type(result) is dict and self.check is None and not self._is_root:
            simple, writes = self._simple, attempt.writes
            for write in result.items():
                if write[0] in simple:
                    writes.append(write)
                else:
                    self._add(attempt, run, (write,), self._keys)
        elif result is not None:
            self._collect(result, attempt, run, self._keys)

    def collect_input(self, input: Any, attempt: Attempt, run: Run) -> None:
        """`collect` for the graph's input, which also starts reducer keys at their defaults."""
        if self._aliases and isinstance(input, dict):
            input = {self._aliases.get(key, key): value for key, value in input.items()}
        if type(input) is dict and not self._is_root:
            self._add(attempt, run, input.items(), self._input_keys)
        elif input is not None:
            self._collect(input, attempt, run, self._input_keys)
        if self._seeds:
            versions = run.position.state.versions
            written = {key for key, _ in attempt.writes}.union(
                versions.of_channels if versions else ()
            )
            for key in self._seeds.keys() - written:
                if not _is_empty(default := self._seeds[key]()):
                    attempt.writes.append((key, Overwrite(default)))

    def _collect(self, result: Any, attempt: Attempt, run: Run, keys: set[str]) -> None:
        is_several = isinstance(result, list | tuple) and any(
            isinstance(each, Command | Send) for each in result
        )
        results = result if is_several else (result,)
        commands = [each for each in results if isinstance(each, Command)]
        if handoffs := [each for each in commands if each.graph == Command.PARENT]:
            raise ParentCommand(merged(handoffs))
        source = f"node {attempt.task.node.name!r}"
        for each in results:
            if isinstance(each, Send):
                attempt.writes += jumps(run.settings.plan, (each,), source)
            elif isinstance(each, Command):
                self._add(attempt, run, self._update(each), keys)
                attempt.writes += jumps(
                    run.settings.plan, targets_of(each), f"the goto of {source}"
                )
            elif each is not None:
                self._add(attempt, run, self._fields(each, attempt.task.node), keys)
        attempt.gotos = sum(is_jump(key) for key, _ in attempt.writes)

    def _update(self, command: Command[Any]) -> Iterable[Write]:
        writes = update_of(command)
        if self._is_root and any(key != ROOT for key, _ in writes):
            return [(ROOT, command.update)]
        return writes

    def _fields(self, result: Any, node: PregelNode) -> Iterable[Write]:
        fields = [(ROOT, result)] if self._is_root else fields_of(result)
        if fields is None:
            who = "The input is" if node.action is None else f"Node {node.name!r} returned"
            raise InvalidUpdateError(
                f"{who} {result!r:.200}, a {type(result).__name__}. Expected dict of state keys, "
                f"or a Command.{mixed_engines(result)}"
            )
        return fields

    def _add(self, attempt: Attempt, run: Run, writes: Iterable[Write], keys: set[str]) -> None:
        for key, value in writes:
            if key in keys:
                if self.check is not None:
                    node = attempt.task.node
                    self.check(key, value, f"Node {node.name!r}" if node.action else "The input")
                attempt.writes.append((key, self._named(key, value)))
            elif key not in self._declared:
                self._warn(run, attempt.task.node, key)

    def _named(self, key: str, value: Any) -> Any:
        if key in self._chats:
            return with_ids(value)
        # In any other key an id would only make equal messages unequal, and spoil cache keys.
        return with_named_objects(value) if key in self._deltas else value

    def _warn(self, run: Run, node: PregelNode, key: Any) -> None:
        is_input = node.action is None
        # Graphs that call each other rightly differ in their keys.
        if run.parent is not None if is_input else isinstance(node.bound, PregelProtocol):
            return
        who = "The input has" if is_input else f"Node {node.name!r} wrote"
        run.settings.warn(f"unknown key {node.name} {key}", self._dropped(who, key), node)

    def _dropped(self, who: str, key: Any) -> str:
        message = f"{who} the key {key!r}, which is not in the state, so it is dropped."
        return message + suggest(key, self._keys)

    def prepare_writes(self, writes: list[Write], run: Run) -> list[Write]:
        """Check the keys of a caller's `Command`, and give ids to its messages."""
        for key, value in writes:
            if key in self._keys:
                if self.check is not None:
                    self.check(key, value, "The input Command")
            elif key not in self._declared and not is_jump(key):
                run.settings.warn(f"unknown key {key}", self._dropped("The input Command has", key))
        return [(key, self._named(key, value)) for key, value in writes]

    def prepare_input(self, input: Any, run: Run) -> Any:
        """Give ids to the messages of a run's input."""
        if not self._chats or not (self._is_root or isinstance(input, Mapping)):
            return input
        run_id = _as_uuid(run.settings.config[CONF].get("run_id")) if run.parent is None else None

        def named(key: str, value: Any) -> Any:
            return with_ids(value, partial(input_message_id, run_id, key) if run_id else None)

        if self._is_root:
            return named(ROOT, input)
        return {**input, **{key: named(key, input[key]) for key in self._chats if key in input}}


def _is_empty(value: Any) -> bool:
    return value is None or (
        isinstance(value, list | dict | set | tuple | str | int | float) and not value
    )


def _as_uuid(value: Any) -> UUID | None:
    try:
        return None if value is None else UUID(str(value))
    except ValueError:
        return None
