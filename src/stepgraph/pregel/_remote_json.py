"""Configs, states and drawings, to and from the shapes that a graph server's protocol has."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Final
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Edge, Graph, Node

from stepgraph._json import checkpoint_of, jsonable
from stepgraph.constants import CONF
from stepgraph.types import Command, Interrupt, PregelTask, Send, StateSnapshot, Wait

_SENT_KEYS: Final = ("recursion_limit", "tags", "metadata")
_SCALARS: Final = (str, int, float)


def sendable_config(config: RunnableConfig) -> dict[str, Any]:
    """Return a config without its address, its private keys and what JSON cannot carry."""
    address = checkpoint_of(config) or {}
    own = {k: v for k, v in config[CONF].items() if k not in address and not k.startswith("__")}
    kept: dict[str, Any] = _plain({key: config.get(key) for key in _SENT_KEYS} | {CONF: own})
    return kept


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = ((key, _plain(each)) for key, each in value.items() if isinstance(key, str))
        return {key: each for key, each in pairs if each is not None}
    if isinstance(value, list | tuple):
        return [each for each in map(_plain, value) if each is not None]
    return value if isinstance(value, _SCALARS) else str(value) if isinstance(value, UUID) else None


def sendable_command(command: Command[Any]) -> dict[str, Any]:
    """Return the protocol's form of a command."""
    goto = [command.goto] if isinstance(command.goto, str | Send) else command.goto
    given = {"resume": command.resume, "update": command.update, "goto": jsonable(goto) or None}
    return {key: value for key, value in given.items() if value is not None}


def config_at(checkpoint: Mapping[str, Any]) -> RunnableConfig:
    """Return the config that names a checkpoint."""
    blank: dict[str, Any] = {"checkpoint_ns": "", "checkpoint_id": None, "checkpoint_map": {}}
    return {CONF: {"thread_id": checkpoint["thread_id"], **blank, **checkpoint}}


def interrupts_in(found: Iterable[Mapping[str, Any]]) -> tuple[Interrupt, ...]:
    """Return questions as objects."""
    return tuple(map(_interrupt_of, found))


def _interrupt_of(shown: Mapping[str, Any]) -> Interrupt:
    if "kind" in shown:
        fields = {each.name: shown.get(each.name) for each in dataclasses.fields(Wait)}
        times = {
            key: datetime.fromisoformat(shown[key]) for key in ("due", "ended_at") if shown.get(key)
        }
        return Wait(**fields | times)  # type: ignore[arg-type]
    return Interrupt(shown["value"], shown["id"], response_schema=shown.get("response_schema"))


def snapshot_of(state: Mapping[str, Any]) -> StateSnapshot:
    """Return a thread's state. Its values stay as they came, so a message is a dict."""
    tasks, parent = tuple(map(_task_of, state["tasks"])), state.get("parent_checkpoint")
    return StateSnapshot(
        state["values"],
        tuple(state["next"] or ()),
        config_at(state["checkpoint"]),
        state["metadata"],
        state["created_at"],
        config_at(parent) if parent else None,
        tasks,
        tuple(each for task in tasks for each in task.interrupts),
    )


def _task_of(task: Mapping[str, Any]) -> PregelTask:
    inner: Any = None
    if task.get("state"):
        inner = snapshot_of(task["state"])
    elif task.get("checkpoint"):
        inner = {CONF: task["checkpoint"]}
    error = Exception(task["error"]) if task.get("error") else None
    questions = interrupts_in(task["interrupts"])
    return PregelTask(task["id"], task["name"], (), error, questions, inner, task.get("result"))


def drawing_of(graph: Mapping[str, Any]) -> Graph:
    """Return something to draw."""
    from stepgraph.drawing.graph import Graph

    nodes = {}
    for node in graph["nodes"]:
        id, data = str(node["id"]), node.get("data", {})
        name = node.get("name") or (data.get("name") if isinstance(data, dict) else None)
        nodes[id] = Node(id, name or id, data, node.get("metadata"))
    edges = [
        Edge(str(e["source"]), str(e["target"]), e.get("data"), e.get("conditional", False))
        for e in graph["edges"]
    ]
    return Graph(nodes, edges)
