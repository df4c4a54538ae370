"""The payloads of `stream_mode="debug"`, under their older import path."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from stepgraph.constants import TAG_HIDDEN
from stepgraph.observers.payloads import start_payload
from stepgraph.types import CheckpointPayload, CheckpointTask, TaskPayload, TaskResultPayload

__all__ = [
    "CheckpointPayload",
    "CheckpointTask",
    "TaskPayload",
    "TaskResultPayload",
    "map_debug_tasks",
]


def map_debug_tasks(tasks: Iterable[Any]) -> Iterator[TaskPayload]:
    """Describe tasks that have an `id`, `name`, `input`, `triggers` and `config`, unless hidden."""
    for task in tasks:
        config = task.config or {}
        metadata, tags = config.get("metadata") or {}, config.get("tags") or ()
        if TAG_HIDDEN not in tags:
            payload = start_payload(task.id, task.name, task.input, task.triggers, metadata, tags)
            yield cast(TaskPayload, payload)
