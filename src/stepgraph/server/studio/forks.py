"""Branches from a past checkpoint, and says beforehand which nodes the branch will run.

An edit is written in the name of the nodes whose step made the checkpoint. Their edges then fire
again, and their routers choose again from the edited state. A fork or an earlier edit has no step
of its own, so it stands for the checkpoint before it. At an input's checkpoint, the input is what
is edited.

The forecast is the same edit, made on a copy of the checkpoint in memory. So routers are called for
the forecast as well as for the real edit.
"""

from __future__ import annotations

import json
from asyncio import to_thread
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint import TaskInfo
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_UNSAVED,
    END,
    INPUT,
    START,
    TASKS,
)
from stepgraph.engine.stored import is_jump, started_by
from stepgraph.errors import StorageError, ThreadConflictError
from stepgraph.runtime import Runtime, ServerInfo
from stepgraph.server.errors import Refusal, not_found
from stepgraph.server.graphs import Graph, user_keys
from stepgraph.server.runs.intake import without_internal_keys
from stepgraph.server.studio.forms import hints
from stepgraph.server.studio.forms.changes import Change
from stepgraph.server.studio.forms.graphs import edit_input, state_update
from stepgraph.server.studio.history import EDIT_ARROWS, EDITED_AS, History
from stepgraph.server.studio.launching import Launcher
from stepgraph.server.studio.requests import Fork
from stepgraph.server.studio.trail import arrows_of
from stepgraph.types import Command, StateUpdate

Supersteps = list[list[StateUpdate]]


async def forecast(launcher: Launcher, fork: Fork) -> list[str]:
    """Return the nodes that a fork would run first, without storing anything."""
    graph, history = launcher.graph, History(launcher.caller.server.saver, fork.thread)
    config = history.config(fork.checkpoint)
    channels = await to_thread(history.channels, fork.checkpoint)
    supersteps = await _edits(graph, history, fork)
    if START in channels and START in graph.nodes:  # Look past the step that only takes the input.
        given = supersteps[0][0].values if supersteps else channels[START]
        supersteps = [[StateUpdate(given, START)]]
    if supersteps:
        graph = graph.copy({"checkpointer": (await _in_memory(history, fork)).saver})
        config = await _write(graph, launcher, fork, config, supersteps)
    return sorted((await graph.aget_state(config)).next)


async def _in_memory(history: History, fork: Fork) -> History:
    """Return a history that holds only a copy of the fork's checkpoint."""
    if (saved := await history.saver.aget_tuple(history.config(fork.checkpoint))) is None:
        raise not_found("checkpoint", fork.checkpoint)
    memory, versions = (
        InMemorySaver(serde=history.saver.serde),
        saved.checkpoint["channel_versions"],
    )
    await memory.aput(history.config(None), saved.checkpoint, saved.metadata, versions)
    return History(memory, fork.thread)


async def _arrows(launcher: Launcher, fork: Fork, supersteps: Supersteps) -> list[tuple[str, str]]:
    """Find which node of an edit leads where. In a copy, the edit's own writes are stored."""
    copy = await _in_memory(History(launcher.caller.server.saver, fork.thread), fork)
    graph = launcher.graph.copy({"checkpointer": copy.saver})
    await _write(graph, launcher, fork, copy.config(fork.checkpoint), supersteps)
    _, parent, *_ = copy.lineage(None)
    arrows = arrows_of(copy.tasks_from(parent.id))
    ended = {str(each.as_node) for each in supersteps[-1]} - {source for source, _ in arrows}
    return sorted(arrows | {(node, END) for node in ended})


async def save(launcher: Launcher, fork: Fork) -> tuple[str, list[str] | None]:
    """Store a fork's edit, and return its checkpoint with the nodes that routers have chosen.

    With no edit, the checkpoint is the one that was named. No router has then been called, and
    none has after an edit of the input, so there are no nodes to return.
    """
    graph, history = launcher.graph, History(launcher.caller.server.saver, fork.thread)
    if not (supersteps := await _edits(graph, history, fork)):
        return fork.checkpoint, None
    at, notes = history.config(fork.checkpoint), {}
    if len(supersteps[-1]) > 1:
        notes[EDIT_ARROWS] = json.dumps(await _arrows(launcher, fork, supersteps))
    config = await _write(graph, launcher, fork, at, supersteps, **notes)
    chosen = None if supersteps[0][0].as_node == INPUT else (await graph.aget_state(config)).next
    return config[CONF]["checkpoint_id"], None if chosen is None else sorted(chosen)


async def _edits(graph: Graph, history: History, fork: Fork) -> Supersteps:
    if fork.change is None and fork.as_node is None:
        return []
    channels = await to_thread(history.channels, fork.checkpoint)
    if START in channels:
        return [[StateUpdate(edit_input(graph, channels[START], fork.change or Change()), INPUT)]]
    update = None
    if fork.change is not None:
        state = await graph.aget_state(history.config(fork.checkpoint))
        update = state_update(graph, state.values, fork.change)
    writers = {fork.as_node: []} if fork.as_node else await to_thread(_writers, history, fork)
    writers = {node: gotos for node, gotos in writers.items() if node in graph.nodes}
    if not writers:  # The step was pruned, or its nodes are gone. The engine infers a node.
        return [[StateUpdate(update, None)]]

    def written(node: str, values: Any) -> StateUpdate:
        gotos = writers[node]
        return StateUpdate(Command(update=values, goto=gotos) if gotos else values, node)

    # A router sees its own node's writes and none of its siblings'. And the start takes only the
    # input's keys. In those two cases, the values get a step of their own.
    first, *others = sorted(writers, key=lambda node: not graph.nodes[node].routers)
    if update is not None and any(graph.nodes[node].routers for node in others):
        return [[StateUpdate(update, first)], [written(node, None) for node in writers]]
    if isinstance(update, dict) and first == START and not _are_inputs(graph, update):
        node = next(name for name in graph.nodes if name != START)
        return [[StateUpdate(update, node)], [written(START, None)]]
    return [[written(first, update), *(written(node, None) for node in others)]]


def _are_inputs(graph: Graph, update: dict[str, Any]) -> bool:
    fields = hints.fields_of(getattr(getattr(graph, "builder", None), "input_schema", None))
    return fields is None or update.keys() <= fields.keys()


def _writers(history: History, fork: Fork) -> dict[str, list[Any]]:
    """Return the nodes that an edit stands for, each with where its own `Command`s went."""
    for header in history.lineage(fork.checkpoint):
        if node := header.metadata.get(EDITED_AS):
            return {str(node): []}
        if tasks := history.producers(header):
            writers: dict[str, list[Any]] = {}
            for task in tasks:
                writers.setdefault(task.node, []).extend(_gotos(task))
            return writers
    return {}


def _gotos(task: TaskInfo) -> Sequence[Any]:
    jumps = [write for write in task.writes if is_jump(write[0])][: task.gotos]
    return [value if channel == TASKS else started_by(channel) for channel, value in jumps]


async def _write(
    graph: Graph,
    launcher: Launcher,
    fork: Fork,
    at: RunnableConfig,
    supersteps: Supersteps,
    **notes: str,
) -> RunnableConfig:
    """Make the edit. Its routers get the config and the context that its run will have."""
    assistant, user = launcher.assistant, launcher.caller.user
    given = assistant.config.get(CONF, {}) | fork.settings.config.get(CONF, {})
    configurable, context = without_internal_keys(given), launcher.context
    if fields := hints.fields_of(schema := graph.context_schema):
        known = {key: value for key, value in (configurable | context).items() if key in fields}
        context = schema(**known) if schema and known else known
    else:
        configurable = without_internal_keys(context) | configurable
    info = ServerInfo(assistant.assistant_id, assistant.graph_id, user)
    own = {
        CONFIG_KEY_RUNTIME: Runtime(context=context or None, server_info=info),
        # Settings may be secret, and a thread's head would have them in plain text.
        CONFIG_KEY_UNSAVED: set(configurable),
    }
    config: RunnableConfig = {
        CONF: configurable | at[CONF] | user_keys(user) | own,
        "metadata": {EDITED_AS: fork.as_node or "", **notes},
    }
    try:
        return await graph.abulk_update_state(config, supersteps)
    except (StorageError, ThreadConflictError):
        raise
    except Exception as error:  # From the graph's reducers and routers, given these values.
        raise Refusal(422, f"The graph refused the edit. {type(error).__name__}: {error}") from None
