"""Starts a run with the settings that are on the page, and tells the page a past run's settings."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

from stepgraph.constants import CONF
from stepgraph.server.access import Access
from stepgraph.server.graphs import Graph
from stepgraph.server.models import Config, RunCreate
from stepgraph.server.records.assistants import Assistant
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.runs.intake import accept, without_internal_keys
from stepgraph.server.studio.forms import hints
from stepgraph.server.studio.forms.reading import REQUIRED, Misfit, gather, read, read_field
from stepgraph.server.studio.forms.showing import entered, shown
from stepgraph.server.studio.requests import Launch, Settings
from stepgraph.server.typed_arguments import typed_arguments

# The key of a run's arguments under which the studio keeps what only it reads.
NOTES: Final = "studio"

_STREAM_MODES: Final = ["values", "updates", "messages-tuple", "tasks", "custom"]


def settings_of(caller: Access, run: RunRecord) -> Settings:
    """Return a run's settings as the page shows them, without what the server added."""
    kwargs, context = run.kwargs, run.kwargs["context"]
    config = {key: value for key, value in kwargs["config"].items() if key in Config.model_fields}
    metadata = without_internal_keys(config.pop("metadata", {}))
    metadata = {key: value for key, value in metadata.items() if key not in run.metadata}
    headers = caller.server.config.http.configurable_headers
    configurable = headers.omit(without_internal_keys(config.get(CONF, {})))
    config[CONF] = {key: value for key, value in configurable.items() if key not in context}
    return Settings(
        assistant=run.assistant_id,
        run=run.run_id,
        config=config | ({"metadata": metadata} if metadata else {}),
        context=context,
        before=kwargs.get(NOTES, {}).get("before", kwargs["interrupt_before"]),
        after=kwargs.get(NOTES, {}).get("after", kwargs["interrupt_after"]),
    )


def defaults_of(assistant: Assistant) -> Settings:
    """Return the settings with which an assistant starts a new thread."""
    config = {CONF: {}, **assistant.config}
    return Settings(assistant=assistant.assistant_id, config=config, context=assistant.context)


@asynccontextmanager
async def graph_with(caller: Access, assistant: Assistant, given: Settings) -> AsyncIterator[Graph]:
    """Open an assistant's graph as a run with these settings would find it."""
    config: Config = read(given.config, Config, ("config",))
    configurable = assistant.config.get(CONF, {}) | config.configurable
    merged = assistant.config | config.given() | {CONF: without_internal_keys(configurable)}
    context = without_internal_keys(assistant.context | given.context)
    async with caller.graph_of_assistant(replace(assistant, config=merged, context=context)) as it:
        yield it


@dataclass
class Launcher:
    """Settings that have been checked, ready to start a run.

    Attributes:
        context: The whole context, read through the graph's context schema.
    """

    caller: Access
    graph: Graph
    request: Launch
    assistant: Assistant
    context: dict[str, Any]

    async def start(
        self,
        thread_id: str,
        arguments: Mapping[str, Any],
        typed: Sequence[tuple[Sequence[str], Any]] = (),
        notes: Mapping[str, Any] | None = None,
    ) -> RunRecord:
        """Start a run.

        Args:
            arguments: Fields of `RunCreate`, as JSON.
            typed: The path and the Python value of each part of them that JSON may not hold.
        """
        request, settings, graph = self.request, self.request.settings, self.graph
        before = "*" if request.step else _with(graph.interrupt_before_nodes, settings.before)
        options = {
            "assistant_id": self.assistant.assistant_id,
            "config": settings.config,
            "context": settings.context,
            "interrupt_before": before,
            "interrupt_after": _with(graph.interrupt_after_nodes, settings.after),
            "stream_mode": _STREAM_MODES,
            "stream_subgraphs": True,
            "multitask_strategy": "reject",
        }
        plain = self.assistant.context | settings.context
        parts = [(path, shown(value), value) for path, value in typed]
        parts += [(("context", key), plain[key], self.context[key]) for key in plain]
        own = settings.model_dump(include={"before", "after"})
        own |= {"step": request.step, "tab": request.tab, **(notes or {})}
        extra = typed_arguments(parts, self.caller.server.saver.serde) | {NOTES: own}
        create = RunCreate.model_validate(options | dict(arguments))
        return await accept(self.caller, thread_id, create, extra=extra)


def _with(compiled: Sequence[str], chosen: Sequence[str]) -> Any:
    """Add the graph's own breakpoints, which those of a run would otherwise replace."""
    if "*" in (compiled, chosen):
        return "*"
    return sorted({*compiled, *chosen}) if chosen else None


@asynccontextmanager
async def launcher(
    caller: Access, thread_id: str | None, request: Launch
) -> AsyncIterator[Launcher]:
    """Check a request's settings against its graph."""
    settings = request.settings
    assistant = await caller.assistant_to_run(settings.assistant)
    earlier = await caller.run(thread_id, settings.run) if thread_id and settings.run else None
    async with graph_with(caller, assistant, settings) as graph:
        context = _read_context(graph, assistant, settings, earlier)
        yield Launcher(caller, graph, request, assistant, context)


def _read_context(
    graph: Graph, assistant: Assistant, settings: Settings, earlier: RunRecord | None
) -> dict[str, Any]:
    """Read the context. What the assistant or an earlier run had is never held against it."""
    given = assistant.context | settings.context
    if (fields := hints.fields_of(graph.context_schema)) is None:
        return dict(entered(given))
    accepted = assistant.context | (earlier.kwargs["context"] if earlier else {})

    def read_key(key: str) -> Any:
        try:
            return read_field(entered(given[key]), key, fields, ("context",))
        except Misfit:
            if key in accepted and accepted[key] == given[key]:
                return given[key]
            raise

    # The server also takes a field of the context from `configurable`.
    present = {*given, *assistant.config.get(CONF, {}), *settings.config.get(CONF, {})}
    absent = [name for name, each in fields.items() if each.is_required and name not in present]
    faults = [(("context", name), REQUIRED) for name in absent if not earlier or name in accepted]
    return gather({key: partial(read_key, key) for key in given}, faults)
