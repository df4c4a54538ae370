"""Small private helpers of LangGraph's that libraries import, and that we have no use for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, TypeAlias

from typing_extensions import TypedDict

from stepgraph.constants import NS_END, NS_SEP
from stepgraph.graph.message import add_messages
from stepgraph.store.base import NOT_PROVIDED, TTLConfig

CONFIG_KEY_THREAD_ID: Final = "thread_id"
CONFIG_KEY_CHECKPOINT_ID: Final = "checkpoint_id"
CONFIG_KEY_CHECKPOINT_NS: Final = "checkpoint_ns"
CONFIG_KEY_CHECKPOINT_MAP: Final = "checkpoint_map"
OVERWRITE: Final = "__overwrite__"
EMPTY_SEQ: Final = ()
EMPTY_BYTES: Final = b""

StreamChunk: TypeAlias = tuple[tuple[str, ...], str, Any]


class DeprecatedKwargs(TypedDict):
    """Annotates a `**kwargs` that takes only retired arguments."""


def merge_message_writes(messages: Any, writes: Sequence[Any]) -> Any:
    """`add_messages` as the reducer of a `DeltaChannel`, which passes a step's writes together."""
    for write in writes:
        messages = add_messages(messages, write)
    return messages


def recast_checkpoint_ns(ns: str) -> str:
    """Return a namespace without its task ids and call numbers."""
    names = (segment.partition(NS_END)[0] for segment in ns.split(NS_SEP))
    return NS_SEP.join(name for name in names if not name.isdigit())


def _ensure_ttl(ttl_config: TTLConfig | None, ttl: Any = NOT_PROVIDED) -> Any:
    """Return the lifetime that was given for an item, or else the store's default."""
    return (ttl_config or {}).get("default_ttl") if ttl is NOT_PROVIDED else ttl


def _ensure_refresh(ttl_config: TTLConfig | None, refresh_ttl: bool | None = None) -> bool:
    """Tell whether a read extends an item's lifetime: as given, or else by the store's default."""
    return (ttl_config or {}).get("refresh_on_read", True) if refresh_ttl is None else refresh_ttl


def _handle_tool_error(e: Exception, *, flag: Any) -> str:
    """Return what the model is told about an error, given a value of `handle_tool_errors`."""
    from stepgraph.prebuilt._tool_errors import describe

    return describe(e, flag)
