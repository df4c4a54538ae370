"""The helpers that LangGraph has in `pregel.debug`, as far as they need no engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Final
from uuid import UUID

from stepgraph.constants import CONF, ERROR, INTERRUPT, RETURN

TASK_NAMESPACE: Final = UUID("6ba7b831-9dad-11d1-80b4-00c04fd430c8")
_ANSI_COLORS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
COLOR_MAPPING: Final = {c: f"0;{30 + n}" for n, c in enumerate(_ANSI_COLORS)} | {"gray": "1;30"}


def get_colored_text(text: str, color: str) -> str:
    """Return `text` in one of the colours of `COLOR_MAPPING`, for a terminal."""
    return f"\033[1;3{COLOR_MAPPING[color]}m{text}\033[0m"


def get_bolded_text(text: str) -> str:
    """Return `text` in bold, for a terminal."""
    return f"\033[1m{text}\033[0m"


def rm_pregel_keys(config: Any) -> Any:
    """Return only the `configurable` of a config, without the keys that belong to the engine."""
    if config is None:
        return None
    internal = ("__pregel_", "__stepgraph_")
    return {CONF: {k: v for k, v in config.get(CONF, {}).items() if not k.startswith(internal)}}


def is_multiple_channel_write(value: Any) -> bool:
    """Tell whether `value`, in a task's result, stands for several writes to one key."""
    return isinstance(value, dict) and isinstance(value.get("$writes"), list)


def map_task_result_writes(writes: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Return a task's writes by key. Several writes to one key become `{"$writes": [...]}`."""
    by_key: dict[str, list[Any]] = {}
    for key, value in writes:
        by_key.setdefault(key, []).append(value)
    return {key: {"$writes": all_} if len(all_) > 1 else all_[0] for key, all_ in by_key.items()}


def map_debug_task_results(
    task_tup: tuple[Any, Sequence[tuple[str, Any]]], stream_keys: str | Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Yield the `task_result` payload of a task and its writes."""
    task, writes = task_tup
    shown = {RETURN, *([stream_keys] if isinstance(stream_keys, str) else stream_keys)}
    asked = [value for key, value in writes if key == INTERRUPT]
    questions = [each for v in asked for each in (v if isinstance(v, list | tuple) else [v])]
    yield {
        "id": task.id,
        "name": task.name,
        "error": next((value for key, value in writes if key == ERROR), None),
        "result": map_task_result_writes([write for write in writes if write[0] in shown]),
        "interrupts": [{"value": each.value, "id": each.id} for each in questions],
    }
