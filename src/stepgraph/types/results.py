"""What a caller gets back: snapshots of a thread, and the result of a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from langchain_core.runnables import RunnableConfig

from stepgraph.constants import INTERRUPT
from stepgraph.types.policies import RetryPolicy, TimeoutPolicy
from stepgraph.types.values import Interrupt
from stepgraph.typing import OutputT
from stepgraph.warnings import LangGraphDeprecatedSinceV11, renamed

if TYPE_CHECKING:
    from stepgraph.checkpoint.base import CheckpointMetadata


class StateUpdate(NamedTuple):
    """One edit in `bulk_update_state`: `values`, written as if `as_node` had returned them."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


class PregelTask(NamedTuple):
    """A node run that a checkpoint leads to, and what has come of it so far."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: Any = None
    interrupts: tuple[Interrupt, ...] = ()
    state: RunnableConfig | StateSnapshot | None = None
    result: Any | None = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint: its values, and the tasks that come next."""

    values: dict[str, Any] | Any
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: CheckpointMetadata | None
    created_at: str | None
    parent_config: RunnableConfig | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]


class CacheKey(NamedTuple):
    """Where a cached result is kept, and for how many seconds."""

    ns: tuple[str, ...]
    key: str
    ttl: int | None


@dataclass(frozen=True, slots=True)
class PregelExecutableTask:
    """LangGraph's record of a task about to run, for code that builds or annotates one."""

    name: str
    input: Any
    proc: Any
    writes: deque[tuple[str, Any]]
    config: RunnableConfig
    triggers: Sequence[str]
    retry_policy: Sequence[RetryPolicy]
    cache_key: CacheKey | None
    id: str
    path: tuple[Any, ...]
    writers: Sequence[Any] = ()
    subgraphs: Sequence[Any] = ()
    timeout: TimeoutPolicy | None = None


@dataclass(frozen=True)
class GraphOutput(Generic[OutputT]):
    """The result of `invoke(..., version="v2")`: the output, and the questions left open."""

    value: OutputT
    interrupts: tuple[Interrupt, ...] = ()

    def __getitem__(self, key: str) -> Any:
        renamed("result[key]", "result.value", LangGraphDeprecatedSinceV11)
        if key == INTERRUPT:
            return self.interrupts
        if isinstance(self.value, dict):
            return self.value[key]
        if hasattr(self.value, key):
            return getattr(self.value, key)
        raise KeyError(key)

    def __contains__(self, key: str) -> bool:
        renamed("key in result", "result.value", LangGraphDeprecatedSinceV11)
        if key == INTERRUPT:
            return bool(self.interrupts)
        return key in self.value if isinstance(self.value, dict) else hasattr(self.value, key)
