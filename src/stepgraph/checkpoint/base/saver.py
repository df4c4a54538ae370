"""The interface that every saver has, ours or not."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Generic, Self, TypeVar, cast

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base.records import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from stepgraph.checkpoint.serde.base import SerializerProtocol

V = TypeVar("V", int, float, str)


class TranscriptConflictError(Exception):
    """A write to a transcript did not start from its stored end."""


class _DefaultSerde:
    """Gives a serializer to savers that set none, even if they never call `super().__init__`."""

    def __get__(self, saver: object, owner: type) -> SerializerProtocol:
        from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

        serde = JsonPlusSerializer()
        if saver is not None:
            vars(saver)["serde"] = serde
        return serde


class _ChannelHistories:
    """Gathers channels' writes from a checkpoint's ancestors, nearest first."""

    def __init__(self, channels: Sequence[str]) -> None:
        self.found = {name: DeltaChannelHistory(writes=[]) for name in channels}
        self._unseeded = set(channels)

    def visit(self, ancestor: CheckpointTuple) -> RunnableConfig | None:
        """Take what `ancestor` holds, and return the next one to read, if any is needed."""
        values = ancestor.checkpoint["channel_values"]
        for name in tuple(self._unseeded):
            history = self.found[name]
            history["writes"][:0] = [w for w in ancestor.pending_writes or () if w[1] == name]
            if name in values:
                history["seed"] = values[name]
                self._unseeded.remove(name)
        return ancestor.parent_config if self._unseeded else None


class BaseCheckpointSaver(Generic[V]):
    """Stores the checkpoints of threads. Subclass it to keep them somewhere new.

    A graph needs `get_tuple`, `put` and `put_writes`, or their async forms when it is run
    asynchronously, and `list` for history. Such a saver is handed whole values, and its threads
    are not protected from simultaneous runs.
    """

    serde = cast(SerializerProtocol, _DefaultSerde())

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        if serde is not None:
            self.serde = serde

    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not implement {method}().")

    @property
    def config_specs(self) -> builtins.list[Any]:
        """The configurable fields that this saver adds to a graph."""
        return []

    def get(self, config: RunnableConfig) -> Checkpoint | None:
        """Return the checkpoint alone of `get_tuple`."""
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the checkpoint that `config` names, or else the latest of its namespace."""
        raise self._missing("get_tuple")

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield the checkpoints that `config` covers, newest first.

        Args:
            config: A thread, one namespace of it, or one checkpoint; `None` for all threads.
            filter: Values that the metadata must have.
            before: Yield only checkpoints older than the one this names.
            limit: Yield at most this many.
        """
        raise self._missing("list")

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store `checkpoint` as a child of the one `config` names, and return its own config."""
        raise self._missing("put")

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store the writes of a task that ran from the checkpoint `config` names."""
        raise self._missing("put_writes")

    def delete_thread(self, thread_id: str) -> None:
        """Delete all that is stored of a thread."""
        raise self._missing("delete_thread")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints whose metadata has one of these as `run_id`, with their writes."""
        raise self._missing("delete_for_runs")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread, with all its history, to a new id."""
        raise self._missing("copy_thread")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep only each namespace's latest checkpoint, or with `"delete"` nothing."""
        raise self._missing("prune")

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return each channel's nearest value among a checkpoint's ancestors, and later writes."""
        histories = _ChannelHistories(channels)
        target = self.get_tuple(config) if channels else None
        parent = target.parent_config if target else None
        while parent and (ancestor := self.get_tuple(parent)):
            parent = histories.visit(ancestor)
        return histories.found

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        """Read a transcript that the saver keeps apart from its checkpoints."""
        raise self._missing("get_transcript")

    async def aget(self, config: RunnableConfig) -> Checkpoint | None:
        """Async `get`."""
        found = await self.aget_tuple(config)
        return found.checkpoint if found else None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Async `get_tuple`."""
        raise self._missing("aget_tuple")

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Async `list`."""
        raise self._missing("alist")
        yield  # Makes this a generator, as its overrides are.

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Async `put`."""
        raise self._missing("aput")

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Async `put_writes`."""
        raise self._missing("aput_writes")

    async def adelete_thread(self, thread_id: str) -> None:
        """Async `delete_thread`."""
        raise self._missing("adelete_thread")

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Async `delete_for_runs`."""
        raise self._missing("adelete_for_runs")

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Async `copy_thread`."""
        raise self._missing("acopy_thread")

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Async `prune`."""
        raise self._missing("aprune")

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Async `get_delta_channel_history`."""
        histories = _ChannelHistories(channels)
        target = await self.aget_tuple(config) if channels else None
        parent = target.parent_config if target else None
        while parent and (ancestor := await self.aget_tuple(parent)):
            parent = histories.visit(ancestor)
        return histories.found

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        """Async `get_transcript`."""
        raise self._missing("aget_transcript")

    def get_next_version(self, current: V | None, channel: None) -> V:
        """Return a version above `current`: a whole number, even after a `"0007.xyz"` string."""
        number: Any = int(current.partition(".")[0]) if isinstance(current, str) else current or 0
        following: V = number + 1
        return following

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """Return a saver on the same storage that may also rebuild the named classes."""
        extend = getattr(self.serde, "with_msgpack_allowlist", None)
        if extend is None or (serde := extend(extra_allowlist)) is self.serde:
            return self
        twin = copy(self)
        twin.serde = serde
        return twin
