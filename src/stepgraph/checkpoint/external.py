"""A project's own saver, such as MongoDB's, made usable by the server.

The server needs more than a saver's public methods give: a thread's status, its latest checkpoint
and when it changed. So the checkpoints go to the project's saver, and the thread's head, without
any rows, goes to the built-in saver in the server's database.

Invariants:
- The two cannot share a transaction. Checkpoints are written first, so a crash can leave the head
  behind but never ahead, and `arefresh` catches up.
- A head written here carries `_EXTERNAL`. A thread whose head lacks it was stored before the
  project's saver was in use, and stays with the built-in saver.
"""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby
from time import time_ns
from typing import Any, Final, Self, TypeVar

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.base.records import CheckpointTuple, checkpoint_config
from stepgraph.checkpoint.core.events import MAX_UNDELIVERED
from stepgraph.checkpoint.core.journal import NativeJournal
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.storage import Head
from stepgraph.checkpoint.core.writer import Queue, Writer, merged_metadata, random_id
from stepgraph.checkpoint.foreign import Call, SaverCaller
from stepgraph.checkpoint.journal import Awaited, ThreadStatus
from stepgraph.constants import CONF, INTERRUPT
from stepgraph.errors import ThreadConflictError

T = TypeVar("T")

_EXTERNAL: Final = "__external_saver__"


class ExternalSaver(BaseCheckpointSaver[Any]):
    """Sends each call to the saver that has the thread. Create it on the event loop of `own`.

    Only the async methods of `own` are called, as many savers have no others.
    """

    def __init__(self, own: BaseCheckpointSaver[Any], builtin: Saver) -> None:
        super().__init__(serde=own.serde)
        self.own = own
        self.builtin = builtin
        self._loop = asyncio.get_running_loop()

    def with_builtin(self, builtin: Saver) -> Self:
        """Return a saver like this one that writes heads through another view of the database."""
        twin = copy(self)
        twin.builtin = builtin
        return twin

    def has(self, method: str) -> bool:
        """Tell whether the project's saver implements an optional method, such as `aprune`."""
        return getattr(type(self.own), method) is not getattr(BaseCheckpointSaver, method)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.own.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        twin = self.with_builtin(self.builtin.with_allowlist(extra_allowlist))
        twin.own = self.own.with_allowlist(extra_allowlist)
        return twin

    async def ahead(self, thread_id: str) -> Head | None:
        """Return a thread's head."""
        return await self.builtin._call(self.builtin._storage.head, thread_id)

    async def holder(self, thread_id: Any) -> BaseCheckpointSaver[Any]:
        """Return the saver that has a thread's checkpoints, or would get them."""
        head = await self.ahead(str(thread_id))
        return self.own if head is None or _is_external(head) else self.builtin

    async def arefresh(self, thread_id: str, like: Head | None = None) -> None:
        """Point a thread's head at the latest checkpoint in the project's saver.

        Args:
            like: A head whose status and waits to take, if it names that checkpoint.
        """
        old = await self.ahead(thread_id)
        if old is not None and not _is_external(old):
            return
        latest = await self.own.aget_tuple({CONF: {"thread_id": thread_id, "checkpoint_ns": ""}})
        latest_id = latest.checkpoint["id"] if latest else None
        if like is None and latest_id == (old and old.checkpoint_id):
            return
        like = like if like and like.checkpoint_id == latest_id else None
        status, awaited = (like.status, like.awaited) if like else (_status_of(latest), None)
        metadata = merged_metadata({_EXTERNAL: True}, latest.metadata if latest else {})
        now = time_ns()
        key, created, updated = (
            (old.key, old.created, old.updated) if old else (random_id(), now, 0)
        )
        updated = max(now, updated + 1)
        new = Head(key, random_id(), latest_id, status, metadata, created, updated, awaited)
        # If this loses a race, the winner has written a head that is at least as recent.
        await self.builtin._call(self.builtin._storage.commit, thread_id, old, new, Queue(), None)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await (await self.holder(config[CONF]["thread_id"])).aget_tuple(config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[Any]:
        saver = await self.holder(config[CONF]["thread_id"]) if config else self.own
        async for each in saver.alist(config, **options):
            yield each

    async def aput(self, config: RunnableConfig, *arguments: Any, **options: Any) -> RunnableConfig:
        saver = await self.holder(config[CONF]["thread_id"])
        return await saver.aput(config, *arguments, **options)

    async def aput_writes(self, config: RunnableConfig, *arguments: Any, **options: Any) -> None:
        saver = await self.holder(config[CONF]["thread_id"])
        await saver.aput_writes(config, *arguments, **options)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        saver = await self.holder(config[CONF]["thread_id"])
        return await saver.aget_delta_channel_history(config=config, channels=channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.own.adelete_thread(thread_id)
        await self.builtin.adelete_thread(thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        for thread_id in thread_ids:
            await (await self.holder(thread_id)).aprune([thread_id], strategy=strategy)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        saver = await self.holder(source_thread_id)
        if saver is self.builtin or self.has("acopy_thread"):
            await saver.acopy_thread(source_thread_id, target_thread_id)
        else:
            await _copy_one_by_one(saver, source_thread_id, target_thread_id)
        if saver is not self.builtin:
            await self.builtin._call(self._copy_inbox, source_thread_id, target_thread_id)
        await self.arefresh(target_thread_id, like=await self.ahead(source_thread_id))

    def _copy_inbox(self, source_id: str, target_id: str) -> None:
        storage = self.builtin._storage
        for event in storage.events(source_id, None, MAX_UNDELIVERED):
            storage.add_event(target_id, event, MAX_UNDELIVERED)

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run one of the async methods for a sync caller, such as a subgraph in a sync node."""
        if asyncio._get_running_loop() is self._loop:
            coroutine.close()
            raise RuntimeError(
                "A sync call of a graph would block the event loop that its saver needs. In an "
                "async node, use the graph's async methods."
            )
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.wait_for(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        async def read() -> builtins.list[CheckpointTuple]:
            return [each async for each in self.alist(config, **options)]

        return iter(self.wait_for(read()))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        return self.wait_for(self.aget_delta_channel_history(config=config, channels=channels))


class ExternalCaller(SaverCaller):
    """One run's calls to an `ExternalSaver`. After each flush, it writes the thread's head."""

    saver: ExternalSaver

    def __init__(self, saver: ExternalSaver, thread_id: str, config: RunnableConfig) -> None:
        super().__init__(saver, thread_id, config)
        self.takes_task_path = SaverCaller(saver.own, thread_id, config).takes_task_path
        # Unguarded, because the project's saver may be a built-in one on this same database, whose
        # puts move the head too. `_amake` looks for conflicts instead.
        self._writer = Writer(saver.builtin._storage, thread_id, False, saver.builtin._fence)
        self._heads = NativeJournal(self._writer, saver.builtin._codec(), "", None)
        self._status: tuple[ThreadStatus, Awaited | None] | None = None

    def claim(self, delivered: Mapping[str, str] | None) -> None:
        self._heads.claim(delivered)

    def set_status(self, status: ThreadStatus, awaited: Awaited | None) -> None:
        self._status = status, awaited

    def inbox(self) -> NativeJournal:
        return self._heads

    def flush(self) -> None:
        self.saver.wait_for(self.aflush())

    async def _amake(self, calls: Sequence[Call]) -> None:
        writer, (status, self._status) = self._writer, (self._status, None)
        if not (calls or status or writer.queue.moves):
            return
        head = await self.saver.ahead(writer.thread_id)
        if writer.head is not None and (head and head.stamp) != writer.head.stamp:
            message = f"Thread {writer.thread_id!r} was changed by another run or edit."
            raise ThreadConflictError(message, writer.thread_id)
        await super()._amake(calls)
        queue = writer.queue
        metadata = {_EXTERNAL: True} if head is None or _is_external(head) else {}
        for call in calls:
            if call.method == "put" and not call.namespace:
                _, checkpoint, own_metadata, _ = call.arguments
                queue.checkpoint_id, queue.moves = checkpoint["id"], True
                metadata |= own_metadata
        queue.metadata = metadata
        if status or head is None:
            self._heads.set_status(*status or ("running", None))
        else:
            queue.status, queue.awaited = head.status, head.awaited  # type: ignore[assignment]
        await writer.aflush()


def _is_external(head: Head) -> bool:
    return _EXTERNAL in head.described("")


def _status_of(latest: CheckpointTuple | None) -> str:
    """Return the status of a thread whose last writer recorded none. `running` decides nothing."""
    if latest is None:
        return "finished"
    channels = {channel for _, channel, _ in latest.pending_writes or ()}
    return "paused" if channels == {INTERRUPT} else "running"


async def _copy_one_by_one(saver: BaseCheckpointSaver[Any], source: str, target: str) -> None:
    found = [each async for each in saver.alist({CONF: {"thread_id": source}})]
    for each in sorted(found, key=lambda each: each.checkpoint["id"]):
        namespace = each.config[CONF].get("checkpoint_ns", "")
        parent: RunnableConfig = {CONF: {"thread_id": target, "checkpoint_ns": namespace}}
        if each.parent_config is not None:
            parent[CONF]["checkpoint_id"] = each.parent_config[CONF]["checkpoint_id"]
        versions = each.checkpoint["channel_versions"]
        await saver.aput(parent, each.checkpoint, each.metadata, versions)
        config = checkpoint_config(target, namespace, each.checkpoint["id"])
        by_task = sorted(each.pending_writes or (), key=lambda write: write[0])
        for task_id, writes in groupby(by_task, lambda write: write[0]):
            await saver.aput_writes(config, [write[1:] for write in writes], task_id)
