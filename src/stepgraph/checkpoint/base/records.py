"""The shape of a checkpoint as savers exchange it, which is also LangGraph's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, cast

from langchain_core.runnables import RunnableConfig
from typing_extensions import TypedDict

from stepgraph.checkpoint.base.id import created_at, new_checkpoint_id
from stepgraph.constants import CONF, CONFIG_KEY_UNSAVED, ERROR, INTERRUPT, RESUME

LATEST_VERSION = 4

Version: TypeAlias = str | int | float
ChannelVersions: TypeAlias = dict[str, Version]
PendingWrite: TypeAlias = tuple[str, str, Any]  # task id, channel, value

# A task has one write of each of these kinds: a later one replaces the earlier.
WRITES_IDX_MAP = {ERROR: -1, "__scheduled__": -2, INTERRUPT: -3, RESUME: -4}

EXCLUDED_METADATA_KEYS = {
    "checkpoint_id",
    "checkpoint_map",
    "checkpoint_ns",
    "langgraph_checkpoint_ns",
    "langgraph_node",
    "langgraph_path",
    "langgraph_step",
    "langgraph_triggers",
    "thread_id",
}


class CheckpointMetadata(TypedDict, total=False):
    """What made a checkpoint, at which step, and the checkpoints of the graphs around it."""

    source: Literal["input", "loop", "update", "fork"]
    step: int
    parents: dict[str, str]
    run_id: str


class Checkpoint(TypedDict):
    """Every channel's value between two steps, and what each node has already seen of them."""

    v: int
    id: str
    ts: str
    channel_values: dict[str, Any]
    channel_versions: ChannelVersions
    versions_seen: dict[str, ChannelVersions]
    updated_channels: list[str] | None


class CheckpointTuple(NamedTuple):
    """A checkpoint, where it is stored, and the writes of the tasks that ran from it."""

    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent_config: RunnableConfig | None = None
    pending_writes: list[PendingWrite] | None = None


class DeltaChannelHistory(TypedDict):
    """A channel's last stored value among a checkpoint's ancestors, and the writes since."""

    writes: list[PendingWrite]
    seed: NotRequired[Any]


def checkpoint_config(thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    """Return the config that names one checkpoint."""
    return {
        CONF: {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    }


def empty_checkpoint() -> Checkpoint:
    """Return a checkpoint with a new id and no channels."""
    checkpoint_id = new_checkpoint_id(-2)
    return Checkpoint(
        v=LATEST_VERSION,
        id=checkpoint_id,
        ts=created_at(checkpoint_id),
        channel_values={},
        channel_versions={},
        versions_seen={},
        updated_channels=None,
    )


def copy_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint with its own maps. The channel values themselves are shared."""
    return Checkpoint(
        v=checkpoint["v"],
        id=checkpoint["id"],
        ts=checkpoint["ts"],
        channel_values=dict(checkpoint["channel_values"]),
        channel_versions=dict(checkpoint["channel_versions"]),
        versions_seen={node: dict(seen) for node, seen in checkpoint["versions_seen"].items()},
        updated_channels=checkpoint.get("updated_channels"),
    )


def create_checkpoint(
    checkpoint: Checkpoint, channels: Mapping[str, Any] | None, step: int, *, id: str | None = None
) -> Checkpoint:
    """Return the checkpoint after `checkpoint`, holding the values of `channels` if given."""
    following = copy_checkpoint(checkpoint)
    fresh = new_checkpoint_id(step, checkpoint["id"])
    following.update({"id": id or fresh, "ts": created_at(fresh), "updated_channels": None})
    if channels is not None:
        following["channel_values"] = {
            name: channel.checkpoint()
            for name, channel in channels.items()
            if name in checkpoint["channel_versions"] and channel.is_available()
        }
    return following


def get_checkpoint_id(config: RunnableConfig) -> str | None:
    """Return the checkpoint that `config` names, if any. Older programs call it `thread_ts`."""
    configurable = config.get(CONF) or {}
    return cast("str | None", configurable.get("checkpoint_id") or configurable.get("thread_ts"))


def get_checkpoint_metadata(
    config: RunnableConfig, metadata: CheckpointMetadata
) -> CheckpointMetadata:
    """Return `metadata` plus the config's own scalars, which makes them searchable."""
    merged, unsaved = dict(metadata), (config.get(CONF) or {}).get(CONFIG_KEY_UNSAVED, ())
    for source in (config.get("metadata"), config.get(CONF)):
        for key, value in (source or {}).items():
            private = key in EXCLUDED_METADATA_KEYS or key.startswith("__") or key in unsaved
            if not private and isinstance(value, str | int | float):
                merged.setdefault(key, value)
    # Postgres cannot hold NUL in JSON text.
    cleaned = {k: v.replace("\0", "") if isinstance(v, str) else v for k, v in merged.items()}
    return cast(CheckpointMetadata, cleaned)


def get_serializable_checkpoint_metadata(
    config: RunnableConfig, metadata: CheckpointMetadata
) -> CheckpointMetadata:
    """Like `get_checkpoint_metadata`, without the `writes` that old checkpoints carried."""
    merged = get_checkpoint_metadata(config, metadata)
    return cast(CheckpointMetadata, {k: v for k, v in merged.items() if k != "writes"})


def writes_sort_key(task_path: str, task_id: str = "", idx: int = 0) -> tuple[str, str, int]:
    """Order stored writes as the engine applies them."""
    return task_path, task_id, idx
