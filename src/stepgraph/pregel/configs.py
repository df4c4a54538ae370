"""The config of one call: the ambient one, then the graph's own, then the caller's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackManager, Callbacks
from langchain_core.runnables.config import CONFIG_KEYS, RunnableConfig, var_child_runnable_config

from stepgraph._task import plain_config
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_IN_TIME,
    CONFIG_KEY_READ,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK,
    CONFIG_KEY_WAKE,
)

_SHOWN_IN_METADATA = (
    "thread_id",
    "checkpoint_id",
    "checkpoint_ns",
    "task_id",
    "run_id",
    "assistant_id",
    "graph_id",
)
_TIED_TO_A_TASK = (
    CONFIG_KEY_TASK,
    CONFIG_KEY_READ,
    CONFIG_KEY_SEND,
    CONFIG_KEY_WAKE,
    CONFIG_KEY_IN_TIME,
    "checkpoint_ns",
    "checkpoint_id",
    "checkpoint_map",
)


def merged(*layers: Mapping[str, Any] | None) -> RunnableConfig:
    """Return a new config in which later layers win, and tags and callbacks add up."""
    config: dict[str, Any] = {CONF: {}}
    for layer in layers:
        if layer:
            _lay_over(config, layer)
    return cast(RunnableConfig, config)


def for_call(bound: RunnableConfig | None, given: RunnableConfig | None) -> RunnableConfig:
    """Return the config of a call, which the run owns."""
    config: dict[str, Any] = {"metadata": {}, CONF: {}}
    ambient: Any = var_child_runnable_config.get()
    if ambient is not None:
        ambient = plain_config(ambient)
        _lay_over(config, ambient)
        config.pop("run_id", None)
        config.pop("run_name", None)
    for layer in (bound, None if given and plain_config(given) is ambient and not bound else given):
        if layer:
            if not hasattr(layer, "get"):
                raise TypeError(
                    f'The config must be a dict, such as {{"configurable": {{"thread_id": "1"}}}}, '
                    f"not {layer!r:.100}."
                )
            own = layer.get(CONF) or {}
            if ambient is not None and own.get("thread_id") and CONFIG_KEY_TASK not in own:
                _detach(config)
                config[CONF].pop(CONFIG_KEY_CHECKPOINTER, None)
            _lay_over(config, layer)
    if configurable := config[CONF]:
        task = configurable.get(CONFIG_KEY_TASK)
        if task is not None and configurable.get("thread_id") != task.run.settings.thread_id:
            _detach(config)
        for key in _SHOWN_IN_METADATA:
            if configurable.get(key):
                config["metadata"].setdefault(key, configurable[key])
    if config.get("recursion_limit", 1) < 1:
        raise ValueError(f"recursion_limit must be at least 1, not {config['recursion_limit']}.")
    return cast(RunnableConfig, config)


def _detach(config: dict[str, Any]) -> None:
    """A call that names its own thread is a root run, even inside a node."""
    if config[CONF].get(CONFIG_KEY_TASK) is not None:
        for key in (*_TIED_TO_A_TASK, "run_id"):
            config[CONF].pop(key, None)
        # As in LangGraph, the metadata keeps the outer thread, namespace and checkpoint, so traces
        # stay together.
        config["metadata"].pop("run_id", None)


def _lay_over(config: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        if value is None:
            continue
        if key in (CONF, "metadata"):
            config[key] = {**config.get(key, {}), **value}
        elif key == "tags":
            config[key] = list(dict.fromkeys((*config.get(key, ()), *value)))
        elif key == "callbacks":
            config[key] = _joined(config.get(key), value)
        elif key in CONFIG_KEYS:
            config[key] = value
        else:
            config[CONF][key] = value


def _joined(old: Callbacks, new: Callbacks) -> Callbacks:
    """Return the handlers of both. A manager knows the parent run, so the later one leads."""
    if not old or not new or old is new:
        return new or old
    if isinstance(old, list) and isinstance(new, list):
        return [*old, *(handler for handler in new if handler not in old)]
    lead, other = (new, old) if isinstance(new, BaseCallbackManager) else (old, new)
    manager = cast(BaseCallbackManager, lead).copy()
    for handler in other if isinstance(other, list) else other.inheritable_handlers:
        manager.add_handler(handler)
    return manager
