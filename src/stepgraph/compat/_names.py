"""The names that `langgraph` modules have under the alias, besides those of our own modules.

There are four kinds, and each is looked up when it is first used:

- `EQUIVALENTS`: names that LangGraph defines, private or not, and what does the same job here.
- `ELSEWHERE`: names of another distribution, whose package one of ours stands in front of.
- `ENGINE_ONLY`: names that only fit LangGraph's own engine or tables. Using one says so.
- Names that a LangGraph module merely imports, which programs then import from it, often because
  an editor suggested that. These are found in `_VOCABULARY`.
"""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NoReturn, TypeVar


def _from(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


def _helpers(names: str) -> dict[str, str]:
    return _from("stepgraph.compat._helpers", names)


def _debug(names: str) -> dict[str, str]:
    return _from("stepgraph.compat._debug", names)


_CONFIGS = "langchain_core.runnables.config"
_POSTGRES_TABLES = "langgraph.checkpoint.postgres.base"  # LangGraph's own, if it is installed.

EQUIVALENTS: dict[str, dict[str, str]] = {
    "version": {"__version__": "stepgraph.compat._distribution:LANGGRAPH_VERSION"},
    "_internal": {},
    "_internal._config": {
        **_from("stepgraph.utils.config", "ensure_config patch_configurable"),
        **_from(_CONFIGS, "merge_configs patch_config get_callback_manager_for_config"),
        **_from(_CONFIGS, "get_async_callback_manager_for_config"),
        **_helpers("recast_checkpoint_ns"),
    },
    "_internal._constants": {
        **_helpers("CONFIG_KEY_THREAD_ID CONFIG_KEY_CHECKPOINT_ID CONFIG_KEY_CHECKPOINT_NS"),
        **_helpers("CONFIG_KEY_CHECKPOINT_MAP OVERWRITE"),
        "ERROR_SOURCE_NODE": "stepgraph.constants:ERROR_SOURCE",
    },
    "_internal._runnable": {
        **_from("stepgraph.utils.runnable", "RunnableCallable RunnableLike"),
        **_from("stepgraph._runnable", "coerce_to_runnable is_async_callable"),
        **_from("stepgraph.compat._sequence", "RunnableSeq _consume_aiter"),
    },
    "_internal._typing": _helpers("DeprecatedKwargs EMPTY_SEQ") | {"StateLike": "typing:Any"},
    "callbacks": {"GraphCallbacks": "langchain_core.callbacks:Callbacks"},
    "checkpoint.postgres": _from(_POSTGRES_TABLES, "BasePostgresSaver") | {"Conn": "typing:Any"},
    "checkpoint.postgres.aio": {"Conn": "typing:Any"},
    "checkpoint.serde.jsonplus": {
        "EXT_CONSTRUCTOR_SINGLE_ARG": "stepgraph.checkpoint.serde.foreign:ONE_ARGUMENT",
        "EXT_CONSTRUCTOR_POS_ARGS": "stepgraph.checkpoint.serde.foreign:ARGUMENTS",
        "EXT_CONSTRUCTOR_KW_ARGS": "stepgraph.checkpoint.serde.foreign:KEYWORDS",
        "EXT_METHOD_SINGLE_ARG": "stepgraph.checkpoint.serde.foreign:METHOD",
        "EXT_PYDANTIC_V1": "stepgraph.checkpoint.serde.foreign:V1_FIELDS",
        "EXT_PYDANTIC_V2": "stepgraph.checkpoint.serde.foreign:V2_FIELDS",
        "EXT_NUMPY_ARRAY": "stepgraph.checkpoint.serde.foreign:ARRAY",
        "EXT_DELTA_SNAPSHOT": "stepgraph.checkpoint.serde.foreign:DELTA_SNAPSHOT",
        "EXT_TRANSCRIPT_REF": "stepgraph.checkpoint.serde.foreign:TRANSCRIPT",
        "InvalidModuleError": "stepgraph.checkpoint.serde.base:UnreadableValueError",
        **_helpers("EMPTY_BYTES"),
    },
    "func": {"_TaskFunction": "stepgraph.func._task:TaskFunction"},
    "graph._branch": _from("stepgraph.graph._specs", "BranchSpec"),
    "graph._node": _from("stepgraph.graph._specs", "StateNodeSpec") | {"StateNode": "typing:Any"},
    "graph.message": {"_messages_delta_reducer": "stepgraph.compat._helpers:merge_message_writes"},
    "prebuilt._tool_call_stream": {"ToolCallStream": "stepgraph.stream._placeholder:Placeholder"},
    "prebuilt.chat_agent_executor": {
        "_should_bind_tools": "stepgraph.prebuilt._models:needs_tools",
        **_from("stepgraph.prebuilt._models", "PROMPT_RUNNABLE_NAME"),
    },
    "prebuilt.tool_node": {
        "_default_handle_tool_errors": "stepgraph.prebuilt._tool_errors:report_bad_arguments",
        "_infer_handled_types": "stepgraph.prebuilt._tool_errors:handled_types",
        **_helpers("_handle_tool_error"),
        **_from("stepgraph.prebuilt._request", "ContextT StateT"),
    },
    "pregel._checkpoint": _from("stepgraph.checkpoint.base", "copy_checkpoint empty_checkpoint"),
    "pregel._loop": _from("stepgraph.compat._sequence", "PregelLoop"),
    "pregel._read": _from("stepgraph.engine.plan", "PregelNode"),
    "pregel.debug": {
        **_debug("COLOR_MAPPING TASK_NAMESPACE get_bolded_text get_colored_text rm_pregel_keys"),
        **_debug("is_multiple_channel_write map_task_result_writes map_debug_task_results"),
    },
    "pregel.protocol": _helpers("StreamChunk"),
    "store.base": _helpers("_ensure_ttl _ensure_refresh"),
    "stream._mux": {
        "StreamMux": "stepgraph.stream._placeholder:Placeholder",
        "TransformerFactory": "typing:Any",
    },
    "stream._types": _from("stepgraph.stream", "ProtocolEvent StreamTransformer"),
    "stream.transformers": {"_TasksLifecycleBase": "stepgraph.stream:StreamTransformer"},
    "types": _from("stepgraph.types.values", "N ResponseT"),
    "typing": {"ContextT_contra": "stepgraph.typing:ContextT"},
}

# Each name, and the submodule that `langgraph-checkpoint-redis` defines it in.
ELSEWHERE: dict[str, dict[str, str]] = {
    "checkpoint.redis": {
        "BaseRedisSaver": "base",
        "ShallowRedisSaver": "shallow",
        "AsyncShallowRedisSaver": "ashallow",
        **dict.fromkeys(
            ("MessageExporter", "MessageRecipe", "LangChainRecipe"), "message_exporter"
        ),
    },
}

ENGINE_ONLY: dict[str, str] = {
    "_internal._constants": "CONFIG_KEY_SCRATCHPAD CONFIG_KEY_CALL CONFIG_KEY_STREAM "
    "CONFIG_KEY_RESUMING CONFIG_KEY_RESUME_MAP CONFIG_KEY_NODE_FINISHED CONFIG_KEY_RUNNER_SUBMIT",
    "checkpoint.postgres.shallow": "MIGRATIONS SELECT_SQL UPSERT_CHECKPOINTS_SQL "
    "UPSERT_CHECKPOINT_BLOBS_SQL UPSERT_CHECKPOINT_WRITES_SQL INSERT_CHECKPOINT_WRITES_SQL",
    "checkpoint.serde.jsonplus": "LC_REVIVER",
    "pregel._write": "ChannelWrite ChannelWriteEntry ChannelWriteTupleEntry",
    "pregel.debug": "map_debug_checkpoint tasks_w_writes",
    "store.postgres.base": "BasePostgresStore Migration MIGRATIONS VECTOR_MIGRATIONS PLACEHOLDER "
    "get_distance_operator",
    "store.sqlite.base": "BaseSqliteStore PreparedGetQuery MIGRATIONS VECTOR_MIGRATIONS "
    "NS_MATCH_FUNCTION",
}

# Type variables, which LangGraph's modules define for their own annotations.
_TYPE_VARIABLES = {
    "checkpoint.base": "V",
    "checkpoint.sqlite.aio": "T",
    "func": "R S",
    "managed.base": "U",
    "store.base.batch": "F",
    "store.postgres.base": "C",
    "types": "KeyFuncT",
    "typing": "NodeInputT_contra",
}

_VOCABULARY = (
    *(f"stepgraph.{name}" for name in ("types", "errors", "constants", "typing", "warnings")),
    *(f"stepgraph.{name}" for name in ("config", "runtime", "channels", "channels.base")),
    *(f"stepgraph.{name}" for name in ("checkpoint.base", "store.base", "cache.base")),
    *(f"stepgraph.checkpoint.serde.{name}" for name in ("base", "jsonplus", "types")),
    *(f"langchain_core.{name}" for name in ("runnables", "messages", "tools")),
)

SYNTHETIC_MODULES = frozenset(
    name for name in (*EQUIVALENTS, *ENGINE_ONLY) if name == "version" or "._" in f".{name}"
)
"""Modules that exist only under the alias."""


def engine_only(module: str, name: str) -> Any:
    """Return a class or constant that can be imported, but explains itself when it is used."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"langgraph.{module}.{name} only fits LangGraph's own engine or tables, and stepgraph "
            "is answering for langgraph in this process."
        )

    if name.isupper():
        uses = ("call", "contains", "format", "getitem", "hash", "iter", "len", "str")
        return type(name, (), {f"__{use}__": refuse for use in uses})()
    members = {"__init__": refuse, "__class_getitem__": classmethod(lambda cls, _: cls)}
    return type(name, (), members)


def _find(module: str, name: str) -> Any:
    if path := EQUIVALENTS.get(module, {}).get(name):
        return resolve_name(path)
    if submodule := ELSEWHERE.get(module, {}).get(name):
        return resolve_name(f"langgraph.{module}.{submodule}:{name}")
    if name in ENGINE_ONLY.get(module, "").split():
        return engine_only(module, name)
    if name in _TYPE_VARIABLES.get(module, "").split():
        return TypeVar(name)
    if name == "logger":
        return logging.getLogger(f"stepgraph.{module}")
    # A lower-case name could be a submodule, which Python imports only if the lookup fails.
    if name[0].isupper() or name == "create_error_message":
        for source in map(import_module, _VOCABULARY):
            if name in vars(source) or name in getattr(source, "__all__", ()):
                return getattr(source, name)
    raise AttributeError(f"module 'langgraph.{module}' has no attribute {name!r}")


def add_names(module: ModuleType, inner: str) -> None:
    """Make `module` also answer for the other names of `langgraph.<inner>`."""
    own = vars(module).get("__getattr__")

    def look_up(name: str) -> Any:
        if own is not None:
            with suppress(AttributeError):
                return own(name)
        # `from langgraph.x import _y` would look for the submodule under our module's name.
        if "__path__" in vars(module) and re.match("_[a-z]", name):
            with suppress(ModuleNotFoundError):
                return import_module(f"langgraph.{inner}.{name}")
        return vars(module).setdefault(name, _find(inner, name))

    vars(module)["__getattr__"] = look_up
