"""Reach the running node's config, store and stream writer from any function it calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from stepgraph._task import current_task, plain_config
from stepgraph.runtime import get_runtime

if TYPE_CHECKING:
    from stepgraph.store.base import BaseStore
    from stepgraph.types import StreamWriter

__all__ = ["get_config", "get_idempotency_key", "get_store", "get_stream_writer"]


def get_config() -> RunnableConfig:
    """Return the config of the node, or other runnable, that is running."""
    ambient = var_child_runnable_config.get()
    if ambient is None:
        raise RuntimeError("get_config() was called outside of a runnable context.")
    return plain_config(ambient)


def get_idempotency_key() -> str:
    """Return a UUID for the running node, `@task` or tool call, to give to an outside API.

    It is the same across retries, pauses and recovery, and differs between loop turns and forks.
    """
    task = current_task("get_idempotency_key()")
    return task.idempotency_key(get_config().get("metadata", {}).get("lc_tool_call_id"))


def get_store() -> BaseStore:
    """Return the store that the running graph was compiled with."""
    return cast("BaseStore", get_runtime().store)


def get_stream_writer() -> StreamWriter:
    """Return the function that sends a chunk to `stream_mode="custom"`."""
    return get_runtime().stream_writer
