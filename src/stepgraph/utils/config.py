"""Helpers for configs, under their older import path."""

from typing import Any

from langchain_core import runnables
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from stepgraph.config import get_config, get_store
from stepgraph.constants import CONF

__all__ = ["ensure_config", "get_config", "get_store", "patch_configurable"]


def ensure_config(*configs: RunnableConfig | None) -> RunnableConfig:
    """Return the running node's config, if there is one, with `configs` merged over it in order."""
    return runnables.ensure_config(merge_configs({}, *configs))


def patch_configurable(config: RunnableConfig | None, patch: dict[str, Any]) -> RunnableConfig:
    """Return a copy of `config` with `patch` laid over its `configurable`."""
    config = config or {}
    return {**config, CONF: {**config.get(CONF, {}), **patch}}
