"""Turns the chunks of a graph's stream into the protocol's events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessageChunk, message_chunk_to_message, messages_from_dict

from stepgraph._json import checkpoint_of, dumps
from stepgraph.constants import CONF, NS_SEP
from stepgraph.server import limits
from stepgraph.server.events import DONE, Event, Events
from stepgraph.server.records.runs import RunRecord


class EventRecorder:
    """The events of one attempt at a run.

    Attributes:
        graph_modes: The stream modes to ask of the graph.
        count: How many events there have been.
    """

    def __init__(self, events: Events, run: RunRecord) -> None:
        self._events = events
        self._run = run
        self._modes: list[str] = run.kwargs["stream_mode"]
        self._messages: dict[str | None, Any] = {}
        asked = (mode.removesuffix("-tuple") for mode in self._modes if mode != "events")
        self.graph_modes: list[Any] = list(dict.fromkeys(asked))
        self.count = 0

    async def add(self, mode: str, value: Any, namespace: Sequence[str] = ()) -> None:
        """Record an event."""
        # A node's name may hold a line break, which would end the event's field.
        name = " ".join(NS_SEP.join((mode, *namespace)).splitlines()).replace("\0", "")
        # Copied, because an encoder's result can keep a buffer of kilobytes behind a few bytes.
        data = bytes(memoryview(dumps(value)))
        if len(data) > limits.EVENT_BYTES_PER_RUN:
            name, data = "gap", dumps({"reason": "too_large", "mode": name})
        self.count += 1
        run = self._run
        await self._events.add(run.thread_id, Event(run.turn, self.count, run.run_id, name, data))

    async def done(self, error: dict[str, str] | None) -> None:
        """Record that the run has ended."""
        await self.add(DONE, error)

    async def chunk(self, parts: tuple[Any, ...]) -> None:
        """Record what `astream` yields for a list of modes, with or without `subgraphs`."""
        namespace, mode, value = parts[0] if len(parts) == 3 else (), parts[-2], parts[-1]
        if mode == "messages":
            if "messages" in self._modes:
                await self._growing_message(namespace, *value)
            if "messages-tuple" not in self._modes:
                return
        await self.add(mode, _shown(mode, value), namespace)

    async def callback(self, event: Mapping[str, Any]) -> None:
        """Record what `astream_events` yields, and the graph's own chunk if it carries one."""
        if event["event"] != "on_chain_stream" or event["parent_ids"]:
            await self.add("events", event)
            return
        parts = event["data"]["chunk"]
        await self.add("events", {**event, "data": {"chunk": (*parts[:-1], _shown(*parts[-2:]))}})
        if self.graph_modes:
            await self.chunk(parts)

    async def _growing_message(self, namespace: Sequence[str], message: Any, metadata: Any) -> None:
        """Record the older `messages` mode, which sends the whole message again for each token."""
        if isinstance(message, dict):  # From a `RemoteGraph`.
            [message] = messages_from_dict([{"type": message["type"], "data": message}])
        if message.id not in self._messages:
            await self.add("messages/metadata", {message.id: {"metadata": metadata}}, namespace)
        before = self._messages.get(message.id)
        if isinstance(message, BaseMessageChunk):
            self._messages[message.id] = grown = message if before is None else before + message
            await self.add("messages/partial", [message_chunk_to_message(grown)], namespace)
        else:
            self._messages[message.id] = None
            await self.add("messages/complete", [message], namespace)


def _shown(mode: str, value: Any) -> Any:
    if mode == "debug" and value["type"] == "checkpoint":
        return value | {"payload": _for_clients(value["payload"])}
    return _for_clients(value) if mode == "checkpoints" else value


def _for_clients(payload: dict[str, Any]) -> dict[str, Any]:
    """Cut a checkpoint's configs down to its address: the rest may hold the caller's secrets."""
    shown = dict(payload)
    for prefix in ("", "parent_"):
        shown[f"{prefix}checkpoint"] = place = checkpoint_of(payload.get(f"{prefix}config"))
        shown[f"{prefix}config"] = place and {CONF: place}
    return shown
