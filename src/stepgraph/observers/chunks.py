"""One run's events as chunks, for its own reader and for the readers of the graphs around it."""

from __future__ import annotations

from collections.abc import Collection, Sequence, Sized
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from stepgraph.constants import INTERRUPT, START, TAG_NOSTREAM
from stepgraph.drivers.streaming import Chunk
from stepgraph.engine.plan import Keys, Mapper
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task
from stepgraph.observers import messages, payloads
from stepgraph.observers.stream import Stream, namespace_of
from stepgraph.types import Interrupt


class Subscription(NamedTuple):
    """A stream, and those of its modes that a run must supply."""

    stream: Stream
    modes: Collection[str]


def typed(mapper: Mapper | None, values: Any) -> Any:
    """Return `values` as an instance of their schema, unless they do not fill it yet."""
    if mapper is not None and isinstance(values, dict):
        with suppress(TypeError, ValueError):
            return mapper(values)
    return values


class ChunkObserver:
    """Implements `engine.ports.Observer`."""

    def __init__(
        self, run: Run, keys: Keys, own: Stream | None, outer: Sequence[Subscription]
    ) -> None:
        self._run = run
        self._keys = keys
        self._own = own
        self._ns = namespace_of(run.settings.ns)
        self._is_pausing = False
        subscriptions = [*outer, Subscription(own, own.modes)] if own else outer
        self._readers: dict[str, list[Stream]] = {}
        for stream, modes in subscriptions:
            for mode in modes:
                self._readers.setdefault(mode, []).append(stream)
        # Only the nearest stream gets custom chunks. A node that reads them may pass them on.
        del self._readers.get("custom", [])[:-1]
        self._shows_tasks = "tasks" in self._readers or "debug" in self._readers
        self.is_live = own is not None and own.is_live
        self.for_subgraphs = [*outer]
        if own is not None and own.subgraphs:
            self.for_subgraphs.append(Subscription(own, own.modes))
        elif own is not None and "custom" in own.modes and run.outer and outer:
            self.for_subgraphs.append(Subscription(own, ["custom"]))

    @property
    def has_chunks(self) -> bool:
        """Whether `deliver` has anything to hand over."""
        return self._own is not None and bool(self._own.events)

    def _put(self, stream: Stream, mode: str, data: Any, asked: Sequence[Interrupt] = ()) -> None:
        if self._is_pausing and stream is not self._own:
            stream.held.append((self._ns, mode, data, asked))
        else:
            stream.put(self._ns, mode, data, asked)

    def emit(self, mode: str, data: Any) -> None:
        """Send `data` to the readers of `mode`."""
        for stream in self._readers.get(mode, ()):
            self._put(stream, mode, data)

    def _report(self, mode: str, kind: str, step: int, payload: Any) -> None:
        """Send a payload under its own mode, and wrapped under `debug`."""
        for name in (mode, "debug"):
            for stream in self._readers.get(name, ()):
                data = payload
                if stream.is_v2 and kind == "checkpoint" and START not in payload["next"]:
                    data = {**payload, "values": typed(stream.state_mapper, payload["values"])}
                if name == "debug":
                    now = datetime.now(UTC).isoformat()
                    data = {"step": step, "timestamp": now, "type": kind, "payload": data}
                self._put(stream, name, data)

    def values(self, asked: Sequence[Interrupt] = ()) -> None:
        """The output changed, or goes out again with a task's questions."""
        for stream in self._readers.get("values", ()):
            values = self._run.position.state.read(self._run.settings.output_keys)
            if stream.is_v2:
                values = typed(stream.output_mapper, values)
            self._put(stream, "values", values, asked)

    def checkpoint(self, tasks: Sequence[Task]) -> None:
        """A checkpoint was made or loaded."""
        if "checkpoints" in self._readers or "debug" in self._readers:
            run = self._run
            payload = payloads.checkpoint(run, tasks, self._keys)
            self._report("checkpoints", "checkpoint", run.position.step - 1, payload)

    def task_planned(self, task: Task) -> None:
        """A task is about to start."""
        # A task that runs ahead has a position of its own, and may start while a sibling pauses.
        is_next_step = task.caller is None and task.position is self._run.position
        if self._own is not None and self._own.held and is_next_step:
            self._own.release()  # a node caught its subgraph's pause, and the run went on
        if self._shows_tasks and not task.node.is_hidden:
            self._report("tasks", "task", task.step, payloads.task_start(task))

    def task_called(self, task: Task) -> None:
        """The messages of a node's input are not news when it returns them."""
        for stream in self._readers.get("messages", ()):
            stream.seen.update(each.id for each in messages.messages_in(task.input) if each.id)
            if task.caller is not None:
                stream.graphs_of[task.ns] = self._ns

    def task_returned(self, task: Task, result: Any) -> None:
        """Send the messages that a node returned."""
        if "messages" not in self._readers or task.node.is_hidden:
            return
        if TAG_NOSTREAM not in (*self._run.settings.config.get("tags", ()), *task.node.tags):
            for stream in self._readers["messages"]:
                for message in messages.messages_in(result):
                    if message.id not in stream.seen:
                        messages.put(stream, self._ns, message, _metadata(task))

    def publish(self, task: Task, message: BaseMessage) -> None:
        """A node sent a message of its own."""
        for stream in self._readers.get("messages", ()):
            messages.put(stream, self._ns, message, task.metadata)

    def task_ended(self, task: Task) -> None:
        """A task finished or failed, or its saved writes were reused."""
        if task.node.is_hidden:
            return
        if task.error is None and "updates" in self._readers:
            self.emit("updates", payloads.update(task, self._run.settings.output_keys))
        if not task.is_reused:
            self._task_result(task)

    def _task_result(self, task: Task) -> None:
        if self._shows_tasks:
            payload = payloads.task_end(task, self._keys)
            self._report("tasks", "task_result", task.step, payload)

    def paused(self, tasks: Sequence[Task]) -> None:
        """The run stopped and is saved."""
        self._is_pausing = True
        if self._own is not None:
            self._own.release()
        for task in tasks:
            self.emit("updates", {INTERRUPT: tuple(task.interrupts)})
            self.values(tuple(task.interrupts))
            self._task_result(task)

    async def deliver(self, until: Sized = ()) -> None:
        """Hand the waiting chunks to the caller, one at a time, while `until` is empty."""
        stream, run = self._own, self._run
        while stream is not None and stream.events and not until:
            for chunk in stream.take():
                if stream.collected is not None:
                    stream.collected.append(chunk)
                    continue
                run.is_suspended = True
                try:
                    await Chunk(chunk)
                finally:
                    run.is_suspended = False


def _metadata(task: Task) -> dict[str, Any]:
    return {"ls_integration": "langgraph", **task.metadata}
