"""What a compiled graph and a remote one have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Generic

from langchain_core.runnables import Runnable, RunnableConfig

from stepgraph.types import StateSnapshot, StateUpdate, StreamMode
from stepgraph.typing import ContextT, InputT, OutputT, StateT

__all__ = ["PregelProtocol", "StreamProtocol"]


class PregelProtocol(Runnable[InputT, Any], Generic[StateT, ContextT, InputT, OutputT]):
    """A Runnable whose threads can be read and edited."""

    @abstractmethod
    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Return the thread as it stands, or the checkpoint that `config` names."""

    @abstractmethod
    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Async form of `get_state`."""

    @abstractmethod
    def get_state_history(self, config: RunnableConfig) -> Iterator[StateSnapshot]:
        """Yield the thread's checkpoints, newest first."""

    @abstractmethod
    def aget_state_history(self, config: RunnableConfig) -> AsyncIterator[StateSnapshot]:
        """Async form of `get_state_history`."""

    @abstractmethod
    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]], /
    ) -> RunnableConfig:
        """Make one checkpoint for each list of updates, and return the last one's config."""

    @abstractmethod
    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]], /
    ) -> RunnableConfig:
        """Async form of `bulk_update_state`."""

    @abstractmethod
    def update_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        """Write `values` as if `as_node` had returned them."""

    @abstractmethod
    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        """Async form of `update_state`."""


class StreamProtocol:
    """A function that takes `(namespace, mode, data)` chunks, with the modes that it wants."""

    def __init__(self, send: Callable[[Any], None], modes: set[StreamMode]) -> None:
        self._send = send
        self.modes = modes

    def __call__(self, chunk: tuple[tuple[str, ...], str, Any]) -> None:
        """Pass a chunk on."""
        self._send(chunk)
