"""Base class of the built-in savers, which differ only in their `Storage`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, Final

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base.records import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    checkpoint_config,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from stepgraph.checkpoint.core.history import fetch_whole
from stepgraph.checkpoint.core.journal import NativeJournal
from stepgraph.checkpoint.core.operations import Operations, place_of
from stepgraph.checkpoint.core.overrides import CURRENT, OverrideCaller
from stepgraph.checkpoint.core.recent import Recent
from stepgraph.checkpoint.core.storage import Fence, Storage
from stepgraph.checkpoint.core.whole import add_whole_checkpoint, unless_repeated
from stepgraph.checkpoint.core.writer import Writer
from stepgraph.checkpoint.foreign import Call, ForeignJournal
from stepgraph.checkpoint.frozen import ImmutableMessages
from stepgraph.checkpoint.journal import Journal, TaskRecord
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.errors import ThreadConflictError

_HOOKS: Final = ("get_tuple", "put", "put_writes", "aget_tuple", "aput", "aput_writes")
_hooks_of: Final = attrgetter(*_HOOKS)
_ASYNC_PAGE: Final = 10


class Saver(Operations):
    """What `InMemorySaver`, `SqliteSaver`, `PostgresSaver` and `RedisSaver` have in common.

    Each has both the sync and the async methods, may be shared by threads and event loops, and
    can be used bare, in `with` or in `async with`.

    Each takes `immutable_messages=True`, by which a program promises to replace old messages and
    never edit them in place. Runs then share message objects, and a turn of a long thread costs
    about what one of a short thread does. With `"check"`, a broken promise raises
    `MessageEditedError`, and nothing is gained in speed.
    """

    _journal_class = NativeJournal
    _fence: Fence | None = None  # Set on the copies that `ServedThreads.fenced` returns.

    def __init__(
        self,
        storage: Storage,
        serde: SerializerProtocol | None,
        immutable_messages: ImmutableMessages = False,
    ) -> None:
        super().__init__(storage, serde)
        if type(immutable_messages) is not bool and immutable_messages != "check":
            Operations.close(self)
            raise ValueError(
                f"immutable_messages is True, False or 'check', not {immutable_messages!r}."
            )
        self._recent = Recent(immutable_messages)

    def _open_journal(self, thread_id: str, namespace: str, config: RunnableConfig) -> Journal:
        if _hooks_of(type(self)) == _OUR_HOOKS and vars(self).keys().isdisjoint(_HOOKS):
            return self._root(thread_id, namespace)
        return ForeignJournal(
            OverrideCaller(self, thread_id, namespace, config, self._root), namespace
        )

    def _root(self, thread_id: str, namespace: str, guarded: bool = True) -> NativeJournal:
        writer = Writer(self._storage, thread_id, guarded, self._fence)
        return self._journal_class(writer, self._codec(), namespace, self._recent)

    def _in_run(self) -> tuple[OverrideCaller | None, Call | None]:
        """If a run called an override that called us, return that run and its current write."""
        current = CURRENT.get()
        return current if current and current[0].saver is self else (None, None)

    def _write(self, config: RunnableConfig, add: Callable[[NativeJournal], None]) -> None:
        thread_id, namespace = place_of(config)
        caller, call = self._in_run()
        while True:
            in_run = caller.journal(thread_id, namespace) if caller and call else None
            journal = in_run or self._root(thread_id, "", guarded=False)
            if journal.namespace != namespace:
                journal = journal.child(namespace)
            add(journal)
            try:
                return journal.flush()
            except ThreadConflictError:
                if in_run:
                    raise
                # The thread was pruned meanwhile, and what this write shared with it may be gone.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the checkpoint that `config` names, or else the latest of its namespace."""
        caller, call = self._in_run()
        if caller and not call:
            return caller.journal(*place_of(config)).load(get_checkpoint_id(config))
        found = self._fetch(config, values=True)
        return found and found.as_tuple(self._codec())

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield the checkpoints that `config` covers, newest first, reading them as needed."""
        codec = self._codec()
        for found in self._listed(fetch_whole, (10, 64), config, filter, before, limit):
            yield found.as_tuple(codec)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store `checkpoint` as a child of the one `config` names, and return its own config."""
        parent_id, merged = get_checkpoint_id(config), get_checkpoint_metadata(config, metadata)
        codec = self._codec()
        self._write(config, lambda j: add_whole_checkpoint(j, codec, parent_id, checkpoint, merged))
        return checkpoint_config(*place_of(config), checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store the writes of a task that ran from the checkpoint `config` names."""
        checkpoint_id = get_checkpoint_id(config)
        if checkpoint_id is None:
            raise ValueError("put_writes needs a config with the checkpoint_id the task ran from.")
        _, call = self._in_run()
        task = call.task if call else None

        def add(journal: NativeJournal) -> None:
            if task is None:
                fresh = unless_repeated(journal, checkpoint_id, task_id, writes)
                record = TaskRecord(task_id, "", task_path, fresh)
            else:
                record = TaskRecord(
                    task_id, task.node, task_path or task.path, writes, task.duration, task.gotos
                )
            journal.add_task(checkpoint_id, record)

        self._write(config, add)

    async def _sync_form(self, name: str, *arguments: Any) -> Any:
        """Call a hook's sync form, as overridden unless an override of it has run already."""
        method = getattr(self, name)
        if self._storage.database is None:  # As in LangGraph, whose in-memory saver always does.
            return method(*arguments)
        if getattr(type(self), "a" + name) is not _OUR_HOOKS[_HOOKS.index("a" + name)]:
            method = partial(getattr(Saver, name), self)
        return await self._storage.database.offload(copy_context().run, method, *arguments)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Async `get_tuple`."""
        found: CheckpointTuple | None = await self._sync_form("get_tuple", config)
        return found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Async `list`."""
        found = iter(self.list(config, filter=filter, before=before, limit=limit))
        while page := await self._call(lambda: tuple(islice(found, _ASYNC_PAGE))):
            for each in page:
                yield each

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Async `put`."""
        own: RunnableConfig = await self._sync_form(
            "put", config, checkpoint, metadata, new_versions
        )
        return own

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Async `put_writes`."""
        path = (task_path,) if task_path else ()  # An older override may have no such parameter.
        await self._sync_form("put_writes", config, writes, task_id, *path)


_OUR_HOOKS: Final = _hooks_of(Saver)
