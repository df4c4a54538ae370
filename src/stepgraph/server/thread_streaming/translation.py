"""Rewrites the stored events of one attempt at a run as the protocol's events.

The result depends only on the stored events and the run's record. So every connection, to any
process, gives an event the same `event_id` and `seq`, which is how clients drop repeats.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from time import time_ns
from typing import Any, Final, TypeAlias

from pydantic_core import from_json

from stepgraph._json import dumps
from stepgraph.checkpoint.base.id import created_at
from stepgraph.constants import INTERRUPT, NS_SEP
from stepgraph.engine.answers import is_id_map
from stepgraph.server.events import Event
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.thread_streaming.messages import MessageTranslation

Namespace: TypeAlias = tuple[str, ...]

# What a run must record for every channel to have its events.
STREAM_MODES: Final = [
    "values",
    "updates",
    "messages-tuple",
    "tools",
    "custom",
    "checkpoints",
    "tasks",
]

# A `seq` must grow along a thread and fit the 53 bits of a JavaScript number. An attempt's events
# count up from its turn, which is a time in milliseconds, multiplied by `_SEQS_PER_TURN`. No run
# records events fast enough for that count to reach the turn of the attempt that follows it.
_SEQS_PER_TURN: Final = 1024
# Each stored event has room for this many, so that a reader who missed some still counts alike.
_SEQS_PER_EVENT: Final = 4
_LONGEST_COUNT_IN_TURNS: Final = 10_000  # That is 2.5 million stored events.


def first_seq(turn: int) -> int:
    """Return a `seq` that is below those of this turn's events, and above all earlier ones."""
    return turn * _SEQS_PER_TURN


def earliest_turn(seq: int) -> int:
    """Return a turn that is no later than that of the attempt which has this `seq`."""
    return max(seq // _SEQS_PER_TURN - _LONGEST_COUNT_IN_TURNS, 0)


@dataclass(slots=True)
class ProtocolEvent:
    """An event as the protocol has it.

    Attributes:
        timestamp: In milliseconds. Clients ignore state that is older than the one they loaded, so
            `values` and `checkpoints` have their checkpoint's time. Others have that of sending.
    """

    method: str
    namespace: Namespace
    data: Any
    node: str | None = None
    timestamp: int = field(default_factory=lambda: time_ns() // 10**6)
    seq: int = 0
    id: str = ""

    @property
    def channel(self) -> str:
        """The channel that a client subscribes to for it."""
        if self.method == "custom" and "name" in self.data:
            return f"custom:{self.data['name']}"
        return self.method.partition(".")[0]

    def shown(self) -> dict[str, Any]:
        """Return the event as it is sent."""
        params = {"namespace": self.namespace, "timestamp": self.timestamp, "data": self.data}
        return {
            "type": "event",
            "event_id": self.id,
            "seq": self.seq,
            "method": self.method,
            "params": params if self.node is None else params | {"node": self.node},
        }


class Translation:
    """The state that translating one attempt needs. `run` is `None` if its record was deleted."""

    def __init__(self, run_id: str, turn: int, run: RunRecord | None) -> None:
        self.run_id = run_id
        self.has_ended = False
        self._turn = turn
        self._seq = 0
        self._run = run
        self._is_new_fork = run is not None and bool(run.kwargs["checkpoint"])
        self._has_started = False
        self._messages: dict[str, dict[str, _OpenMessage]] = {}  # By task, and then by id.
        # For each graph that is at work, the subgraphs that it has started.
        self._subgraphs: dict[Namespace, list[Namespace]] = {(): []}
        self._interrupts: dict[str, tuple[Namespace, dict[str, Any]]] = {}
        self._is_paused = False
        # A run records a step's values and then its checkpoint. Clients need the reverse order.
        self._holds_values = run is not None and "checkpoints" in run.kwargs["stream_mode"]
        self._held_values: dict[Namespace, Any] = {}

    def translate(self, event: Event) -> list[ProtocolEvent]:
        """Return what the attempt's next stored event becomes."""
        mode, *path = event.name.split(NS_SEP)
        events = self._events(mode, tuple(path), from_json(event.data))
        return self._numbered(event.number, [*self._start(), *events])

    def end(self, number: int, run: RunRecord | None) -> list[ProtocolEvent]:
        """Return the last events, given the record of the run that has ended."""
        self.has_ended = True
        events = [*self._start(), *self._release_values(())]
        outcome: dict[str, Any] = {"event": "completed"}
        if run is not None and run.error is not None:
            outcome = {"event": "failed", "error": f"{run.error['error']}: {run.error['message']}"}
        elif run is None or run.status != "success" or self._is_paused:
            outcome = {"event": "interrupted"}  # The protocol's word for a cancelled run too.
        # Only now: a client may answer at once, and the question must be stored by then.
        for interrupt_id, (namespace, asked) in self._interrupts.items():
            # The JavaScript SDK reads `payload`, and the Python SDK reads `value`.
            data = {"interrupt_id": interrupt_id, "payload": asked["value"], **asked}
            events.append(ProtocolEvent("input.requested", namespace, data))
        events += self._end_graph((), outcome)
        events.append(ProtocolEvent("lifecycle", (), outcome | self._graph_name()))
        return self._numbered(number, events)

    def _numbered(self, number: int, events: list[ProtocolEvent]) -> list[ProtocolEvent]:
        start = first_seq(self._turn) + number * _SEQS_PER_EVENT
        for position, event in enumerate(events):
            event.seq = self._seq = max(start, self._seq + 1)
            # The JavaScript SDK finds the run that an event belongs to in an id of this form.
            event.id = f"synth:{self.run_id}:{self._turn}-{number}-{position}"
        return events

    def _graph_name(self) -> dict[str, str]:
        return {} if self._run is None else {"graph_name": self._run.graph_id}

    def _start(self) -> Iterator[ProtocolEvent]:
        if self._has_started:
            return
        self._has_started = True
        yield ProtocolEvent("lifecycle", (), {"event": "running"} | self._graph_name())
        if self._run and self._run.answers and is_id_map(dict.fromkeys(self._run.answers)):
            yield ProtocolEvent("input.answered", (), {"interrupt_ids": self._run.answers})

    def _events(self, mode: str, namespace: Namespace, data: Any) -> Iterator[ProtocolEvent]:
        if mode == "checkpoints":
            yield from self._start_subgraphs(namespace)
            yield from self._checkpoint(namespace, data)
            return
        yield from self._release_values(namespace)
        yield from self._start_subgraphs(namespace)
        match mode:
            case "values":
                yield from self._values(namespace, data)
            case "updates":
                yield from self._updates(namespace, data)
            case "messages":
                yield from self._message(namespace, *data)
            case "tasks":
                yield from self._task(namespace, data)
            case "tools":
                if not isinstance(data.get("delta", ""), str):
                    data["delta"] = dumps(data["delta"]).decode()
                yield ProtocolEvent("tools", namespace, data)
            case "custom":
                is_named = isinstance(data, dict) and data.keys() == {"name", "payload"}
                yield ProtocolEvent("custom", namespace, data if is_named else {"payload": data})

    def _checkpoint(self, namespace: Namespace, data: Any) -> Iterator[ProtocolEvent]:
        checkpoint_id, metadata = data["checkpoint"]["checkpoint_id"], data["metadata"]
        summary = {"id": checkpoint_id, "step": metadata["step"], "source": metadata["source"]}
        if data["parent_checkpoint"]:
            summary["parent_id"] = data["parent_checkpoint"]["checkpoint_id"]
        timestamp = int(datetime.fromisoformat(created_at(checkpoint_id)).timestamp() * 1000)
        yield ProtocolEvent("checkpoints", namespace, summary, timestamp=timestamp)
        if namespace in self._held_values:
            values = self._held_values.pop(namespace)
            yield ProtocolEvent("values", namespace, values, timestamp=timestamp)
            if self._is_new_fork and not namespace:
                # `@langchain/react` removes no messages for a checkpoint whose step is below one
                # that it has seen. Values with no checkpoint make it drop those of the old branch.
                self._is_new_fork = False
                yield ProtocolEvent("values", namespace, values, timestamp=timestamp)

    def _values(self, namespace: Namespace, values: Any) -> Iterator[ProtocolEvent]:
        if isinstance(values, dict) and INTERRUPT in values:
            self.note_pause(namespace, values.pop(INTERRUPT))
            if not values:
                return
        if self._holds_values:
            self._held_values[namespace] = values
        else:
            yield ProtocolEvent("values", namespace, values)

    def _release_values(self, namespace: Namespace) -> Iterator[ProtocolEvent]:
        """Send the values held for a graph that has gone on without a checkpoint."""
        if namespace in self._held_values:
            yield ProtocolEvent("values", namespace, self._held_values.pop(namespace))

    def _updates(self, namespace: Namespace, updates: Any) -> Iterator[ProtocolEvent]:
        for node, values in updates.items() if isinstance(updates, dict) else ():
            if node == INTERRUPT:
                self.note_pause(namespace, values)
            elif node != "__metadata__":
                data = {"node": node, "values": {} if values is None else values}
                yield ProtocolEvent("updates", namespace, data, node)

    def note_pause(self, namespace: Namespace, interrupts: Iterable[dict[str, Any]]) -> None:
        """Note that the run has paused: for these interrupts or, with none, at a breakpoint."""
        self._is_paused = True
        for each in interrupts:
            # Every graph around the one that asked reports the interrupt too.
            known = self._interrupts.get(each["id"])
            if known is None or len(namespace) > len(known[0]):
                self._interrupts[each["id"]] = namespace, each

    def _message(
        self, namespace: Namespace, message: dict[str, Any], metadata: dict[str, Any]
    ) -> Iterator[ProtocolEvent]:
        task_id = metadata.get("langgraph_checkpoint_ns", "").rpartition(":")[2]
        of_task = self._messages.setdefault(task_id, {})
        if (current := of_task.get(message["id"])) is None:
            node = metadata.get("langgraph_node")
            current = _OpenMessage(MessageTranslation(message, metadata), namespace, node)
            of_task[message["id"]] = current
        yield from current.events(current.translation.add(message))

    def _task(self, namespace: Namespace, task: dict[str, Any]) -> Iterator[ProtocolEvent]:
        if "result" in task:
            outcome: dict[str, Any] = {"event": "completed"}
            if task["interrupts"]:
                outcome = {"event": "interrupted"}
            elif error := task["error"]:
                outcome = {"event": "failed", "error": _error_text(error)}
            # Not every model marks its last chunk, and one that fails sends none.
            for message in self._messages.pop(task["id"], {}).values():
                yield from message.events(message.translation.close(outcome.get("error")))
            yield from self._end_graph((*namespace, f"{task['name']}:{task['id']}"), outcome)
        yield ProtocolEvent("tasks", namespace, task)

    def _start_subgraphs(self, namespace: Namespace) -> Iterator[ProtocolEvent]:
        for length in range(1, len(namespace) + 1):
            if (path := namespace[:length]) not in self._subgraphs:
                self._subgraphs[path] = []
                self._subgraphs[path[:-1]].append(path)
                data = {"event": "started", "graph_name": path[-1].partition(":")[0]}
                yield ProtocolEvent("lifecycle", path, data)

    def _end_graph(self, path: Namespace, outcome: dict[str, Any]) -> Iterator[ProtocolEvent]:
        """End a graph, if it is at work, after the subgraphs that it has started."""
        if path not in self._subgraphs:
            return
        for inner in self._subgraphs[path]:
            yield from self._end_graph(inner, outcome)
        yield from self._release_values(path)
        if path:
            del self._subgraphs[path]
            data = outcome | {"graph_name": path[-1].partition(":")[0]}
            yield ProtocolEvent("lifecycle", path, data)


@dataclass(slots=True)
class _OpenMessage:
    translation: MessageTranslation
    namespace: Namespace
    node: str | None

    def events(self, parts: Iterable[dict[str, Any]]) -> Iterator[ProtocolEvent]:
        return (ProtocolEvent("messages", self.namespace, each, self.node) for each in parts)


def _error_text(error: Any) -> str:
    return f"{error['error']}: {error['message']}" if isinstance(error, dict) else str(error)
