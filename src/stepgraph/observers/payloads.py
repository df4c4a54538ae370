"""The data of `updates`, `tasks` and `checkpoints` chunks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from stepgraph.checkpoint.base.records import EXCLUDED_METADATA_KEYS
from stepgraph.constants import CONF, RETURN
from stepgraph.engine.plan import Keys
from stepgraph.engine.run import Run
from stepgraph.engine.snapshot import describe, with_checkpoint_map, written
from stepgraph.engine.task import Task
from stepgraph.types import Interrupt, PregelTask


def update(task: Task, keys: Keys) -> dict[str, Any]:
    """Describe what a finished task wrote to `keys`."""
    by_key, value = dict(task.writes), None
    if RETURN in by_key:
        value = by_key[RETURN]
    elif isinstance(keys, str):
        several = [each for key, each in task.writes if key == keys]
        value = several if len(several) > 1 else by_key.get(keys)
    elif shown := [write for write in task.writes if write[0] in keys]:
        value = dict(shown)
        if len(value) < len(shown):
            value = [dict([write]) for write in shown]
    chunk = {task.node.name: value}
    return {**chunk, "__metadata__": {"cached": True}} if task.is_reused else chunk


def task_start(task: Task) -> dict[str, Any]:
    """Describe a task that is about to run."""
    tags = (*task.position.settings.config.get("tags", ()), *task.node.tags)
    return start_payload(task.id, task.node.name, task.input, task.triggers, task.metadata, tags)


def start_payload(
    id: str,
    name: str,
    input: Any,
    triggers: Iterable[str],
    metadata: Mapping[str, Any],
    tags: Iterable[str],
) -> dict[str, Any]:
    """Build a `TaskPayload`, with only the metadata and tags that are the user's."""
    payload = {"id": id, "name": name, "input": input, "triggers": tuple(triggers)}
    shown = {key: value for key, value in metadata.items() if key not in EXCLUDED_METADATA_KEYS}
    if own_tags := user_tags(tags):
        shown["tags"] = own_tags
    return {**payload, "metadata": shown} if shown else payload


def user_tags(tags: Iterable[str]) -> list[str]:
    """Leave out the tags that only number the steps of a trace."""
    return [tag for tag in tags if not tag.startswith("seq:step")]


def task_end(task: Task, keys: Keys) -> dict[str, Any]:
    """Describe how a task ended."""
    shown = {RETURN, keys} if isinstance(keys, str) else {RETURN, *keys}
    return {
        "id": task.id,
        "name": task.node.name,
        "error": None if task.interrupts else task.error,
        "result": {} if task.error else written(task.writes, shown),
        "interrupts": list(map(_as_dict, task.interrupts)),
    }


def _as_dict(question: Interrupt) -> dict[str, Any]:
    return {each.name: getattr(question, each.name) for each in fields(question)}


def checkpoint(run: Run, tasks: Sequence[Task], keys: Keys) -> dict[str, Any]:
    """Describe the run's current checkpoint."""
    assert run.recorder is not None
    given = {k: v for k, v in run.settings.config[CONF].items() if not k.startswith("__")}
    given.pop("checkpoint_map", None)
    given["thread_id"] = str(run.settings.thread_id)

    def config_of(checkpoint_id: str | None) -> Any:
        own = {**given, "checkpoint_ns": run.settings.ns, "checkpoint_id": checkpoint_id}
        return checkpoint_id and with_checkpoint_map({CONF: own}, run.settings.parents)

    return {
        "config": config_of(run.position.checkpoint_id),
        "parent_config": config_of(run.recorder.parent_id),
        "values": run.position.state.read(keys),
        "metadata": run.recorder.metadata,
        "next": [task.node.name for task in tasks],
        "tasks": [_checkpoint_task(describe(task, run.settings.output_keys)) for task in tasks],
    }


def _checkpoint_task(task: PregelTask) -> dict[str, Any]:
    if task.error:
        progress = {"error": task.error}
    else:
        progress = {"result": task.result} if task.result else {}
        progress["interrupts"] = tuple(map(_as_dict, task.interrupts))
    return {"id": task.id, "name": task.name, **progress, "state": task.state}
