"""What a run carries besides its state: context, store, writer and controls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, cast, runtime_checkable

from langchain_core.runnables.config import var_child_runnable_config

from stepgraph._task import LazyConfig
from stepgraph.constants import CONF, CONFIG_KEY_RUNTIME
from stepgraph.typing import ContextT

if TYPE_CHECKING:
    from stepgraph.store.base import BaseStore
else:
    BaseStore = Any  # pydantic resolves these annotations when a tool takes a runtime

__all__ = ["BaseUser", "ExecutionInfo", "RunControl", "Runtime", "ServerInfo", "get_runtime"]


@runtime_checkable
class BaseUser(Protocol):
    """The caller, as a server's auth handler identified them."""

    @property
    def identity(self) -> str:
        """The user's unique id."""

    @property
    def display_name(self) -> str:
        """The name to show."""

    @property
    def is_authenticated(self) -> bool:
        """Whether the user proved who they are."""

    @property
    def permissions(self) -> Sequence[str]:
        """What the user may do."""


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Where a node is running, and which attempt this is."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None

    def patch(self, **overrides: Any) -> ExecutionInfo:
        """Return a copy with some fields changed."""
        return replace(self, **overrides)


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """The assistant and user of a run that a server started."""

    assistant_id: str
    graph_id: str
    user: BaseUser | None = None


class RunControl:
    """Lets any thread ask a run to stop after its current step."""

    __slots__ = ("_reason",)

    def __init__(self) -> None:
        self._reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        """Make the run save its step and raise `GraphDrained`."""
        self._reason = reason

    @property
    def drain_requested(self) -> bool:
        """Whether `request_drain` was called."""
        return self._reason is not None

    @property
    def drain_reason(self) -> str | None:
        """The reason given to `request_drain`."""
        return self._reason


def _discard(_chunk: Any) -> None:
    pass


def _no_heartbeat() -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Runtime(Generic[ContextT]):
    """Given to a node that has a parameter named `runtime`.

    Attributes:
        context: The run's `context=` argument, as an instance of the context schema.
        stream_writer: Sends a chunk to `stream_mode="custom"`.
        heartbeat: Shows progress to the node's `idle_timeout`.
        previous: What the entrypoint's last call on this thread saved.
    """

    context: ContextT = None  # type: ignore[assignment]
    store: BaseStore | None = None
    stream_writer: Callable[[Any], None] = _discard
    heartbeat: Callable[[], None] = _no_heartbeat
    previous: Any = None
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None

    def merge(self, other: Runtime[ContextT]) -> Runtime[ContextT]:
        """Return this runtime with every field that `other` sets taken from `other`."""
        given = ((field, getattr(other, field.name)) for field in fields(other))
        return replace(self, **{f.name: value for f, value in given if value is not f.default})

    def override(self, **overrides: Any) -> Runtime[ContextT]:
        """Return a copy with some fields changed."""
        return replace(self, **overrides)

    def patch_execution_info(self, **overrides: Any) -> Runtime[ContextT]:
        """Return a copy with some fields of `execution_info` changed."""
        if self.execution_info is None:
            raise RuntimeError("This runtime has no execution_info to patch.")
        return replace(self, execution_info=self.execution_info.patch(**overrides))

    @property
    def drain_requested(self) -> bool:
        """Whether the run has been asked to stop after this step."""
        return self.control is not None and self.control.drain_requested

    @property
    def drain_reason(self) -> str | None:
        """Why the run was asked to stop."""
        return None if self.control is None else self.control.drain_reason


DEFAULT_RUNTIME: Runtime[Any] = Runtime()


def runtime_of(config: Mapping[str, Any]) -> Runtime[Any]:
    """Return the runtime that `config` carries, or an empty one."""
    if type(config) is LazyConfig:
        return cast("Runtime[Any]", config.task.runtime())
    runtime: Runtime[Any] = (config.get(CONF) or {}).get(CONFIG_KEY_RUNTIME, DEFAULT_RUNTIME)
    return runtime


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """Return the running node's runtime. `context_schema` only informs type checkers."""
    ambient = var_child_runnable_config.get()
    if ambient is None:
        raise RuntimeError("get_runtime() was called outside of a runnable context.")
    return runtime_of(ambient)
