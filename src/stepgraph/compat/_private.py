"""LangGraph's private names that libraries import, and what stands for each here.

Every entry is a function, so that importing one module does not import them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any, TypeAlias

from typing_extensions import TypedDict

Names: TypeAlias = Callable[[], dict[str, Any]]


def _taken(**paths: str) -> Names:
    return lambda: {name: resolve_name(path) for name, path in paths.items()}


def _from(module: str, *names: str) -> Names:
    return _taken(**{name: f"{module}:{name}" for name in names})


def _joined(*groups: Names) -> Names:
    return lambda: {name: value for group in groups for name, value in group().items()}


def _constants() -> dict[str, Any]:
    from stepgraph import constants

    return {name: value for name, value in vars(constants).items() if name.isupper()} | {
        "CONFIG_KEY_THREAD_ID": "thread_id",
        "CONFIG_KEY_CHECKPOINT_ID": "checkpoint_id",
        "CONFIG_KEY_CHECKPOINT_NS": "checkpoint_ns",
        "CONFIG_KEY_CHECKPOINT_MAP": "checkpoint_map",
        "OVERWRITE": "__overwrite__",
    }


class DeprecatedKwargs(TypedDict):
    """Annotates a `**kwargs` that takes only retired arguments."""


def merge_message_writes(messages: Any, writes: Sequence[Any]) -> Any:
    """`add_messages` as the reducer of a `DeltaChannel`, which passes a step's writes together."""
    from stepgraph.graph.message import add_messages

    for write in writes:
        messages = add_messages(messages, write)
    return messages


PRIVATE_MODULES: dict[str, Names] = {
    "_internal": dict,
    "_internal._config": _joined(
        _from("stepgraph.utils.config", "ensure_config", "patch_configurable"),
        _from(
            "langchain_core.runnables.config",
            "get_async_callback_manager_for_config",
            "get_callback_manager_for_config",
            "merge_configs",
            "patch_config",
        ),
    ),
    "_internal._constants": _constants,
    "_internal._runnable": _joined(
        _from("stepgraph.utils.runnable", "RunnableCallable", "RunnableLike"),
        _from("stepgraph._runnable", "coerce_to_runnable", "is_async_callable"),
    ),
    "_internal._typing": _joined(
        _from("stepgraph.channels.base", "MISSING"),
        lambda: {"DeprecatedKwargs": DeprecatedKwargs, "EMPTY_SEQ": (), "StateLike": Any},
    ),
    "stream._mux": _taken(
        StreamMux="stepgraph.stream._placeholder:Placeholder", TransformerFactory="typing:Any"
    ),
    "stream._types": _from("stepgraph.stream", "ProtocolEvent", "StreamTransformer"),
}
"""Modules that exist only under the alias."""

EXTRA_NAMES: dict[str, Names] = {
    "graph.message": lambda: {"_messages_delta_reducer": merge_message_writes},
    "prebuilt.chat_agent_executor": _taken(
        _should_bind_tools="stepgraph.prebuilt._models:needs_tools"
    ),
    "stream.transformers": _taken(_TasksLifecycleBase="stepgraph.stream:StreamTransformer"),
}
"""Names that public modules gain under the alias, unless they have them already."""
