"""A journal over a saver's public methods, for savers that are not ours or that override them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from inspect import signature
from threading import Lock, get_ident
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base.id import created_at
from stepgraph.checkpoint.base.records import (
    LATEST_VERSION,
    Checkpoint,
    CheckpointTuple,
    copy_checkpoint,
)
from stepgraph.checkpoint.journal import Awaited, Commit, Event, Journal, TaskRecord, ThreadStatus
from stepgraph.constants import CONF, CONFIG_KEY_TASK


class Call(NamedTuple):
    """A queued call of `put` or `put_writes`."""

    method: str
    namespace: str
    arguments: tuple[Any, ...]
    task: TaskRecord | None = None


class _Turn(NamedTuple):
    """One flush's place in line."""

    over: Future[None]
    thread: int


class SaverCaller:
    """Makes one run's calls to a saver, one at a time and in order."""

    guarded = False

    def __init__(self, saver: Any, thread_id: str, config: RunnableConfig) -> None:
        self.saver = saver
        self.queue: list[Call] = []
        self.lock = Lock()
        self._thread_id = thread_id
        self._config = config
        self._last_turn: _Turn | None = None
        self._failure: BaseException | None = None

    @cached_property
    def takes_task_path(self) -> bool:
        """Savers from before `task_path` existed have one parameter fewer."""
        methods = (getattr(self.saver, name, None) for name in ("put_writes", "aput_writes"))
        return all(_accepts(method, 4) for method in methods if method is not None)

    def status_when_loaded(self) -> ThreadStatus | None:
        """Return the thread's status at the run's first load, if the saver keeps one."""
        return None

    def config(self, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
        """Return the run's config, pointed at a checkpoint."""
        configurable = {**self._config.get(CONF, {}), "thread_id": self._thread_id}
        configurable["checkpoint_ns"] = namespace
        for key in ("checkpoint_id", "thread_ts", CONFIG_KEY_TASK):
            configurable.pop(key, None)
        if checkpoint_id is not None:
            configurable["checkpoint_id"] = checkpoint_id
        return {**self._config, CONF: configurable}

    def around(self, call: Call | None) -> AbstractContextManager[None]:
        """Return the context to make a write in, or with `None` a read."""
        return nullcontext()

    def claim(self, delivered: Mapping[str, str] | None) -> None:
        """Do nothing: such a saver has no head."""

    def set_status(self, status: ThreadStatus, awaited: Awaited | None) -> None:
        """Do nothing: such a saver has nowhere to keep it."""

    def inbox(self) -> Journal | None:
        """Return a journal that can read the thread's events, if the saver keeps any."""
        return None

    @contextmanager
    def _turn(self) -> Iterator[tuple[_Turn | None, list[Call]]]:
        mine = _Turn(Future(), get_ident())
        with self.lock:
            earlier, self._last_turn = self._last_turn, mine
            calls, self.queue = self.queue, []
        try:
            yield earlier, calls
        except BaseException as error:
            self._failure = self._failure or error
            raise
        finally:
            mine.over.set_result(None)

    def flush(self) -> None:
        """Make the queued calls."""
        with self._turn() as (earlier, calls):
            # Waiting for a coroutine of this very thread would never end.
            if earlier and earlier.thread != get_ident():
                earlier.over.result()
            if self._failure:
                raise self._failure
            for call in calls:
                with self.around(call):
                    getattr(self.saver, call.method)(*call.arguments)

    async def aflush(self) -> None:
        """Make the queued calls through the saver's async methods."""
        with self._turn() as (earlier, calls):
            if earlier and not earlier.over.done():
                await asyncio.shield(asyncio.wrap_future(earlier.over))
            if self._failure:
                raise self._failure
            await self._amake(calls)

    async def _amake(self, calls: Sequence[Call]) -> None:
        for call in calls:
            with self.around(call):
                await getattr(self.saver, "a" + call.method)(*call.arguments)


def _accepts(method: Callable[..., Any], count: int) -> bool:
    try:
        signature(method).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _owned(found: CheckpointTuple | None) -> CheckpointTuple | None:
    """Copy the maps, which a saver may have handed out from its own storage."""
    if found is None:
        return None
    return CheckpointTuple(
        found.config,
        copy_checkpoint(found.checkpoint),
        found.metadata.copy(),
        found.parent_config,
        list(found.pending_writes or ()),
    )


class ForeignJournal(Journal):
    """Turns what the engine adds into calls of `put` and `put_writes` with whole values."""

    captures = False

    def __init__(self, caller: SaverCaller, namespace: str, *, root: bool = True) -> None:
        self.guarded = caller.guarded
        self.head_id = None
        self._caller = caller
        self._namespace = namespace
        self._needs_head = root

    def child(self, namespace: str) -> Journal:
        return ForeignJournal(self._caller, namespace, root=False)

    def _has_queued(self) -> bool:
        return any(call.namespace == self._namespace for call in self._caller.queue)

    def _reads(self, checkpoint_id: str | None) -> list[RunnableConfig]:
        """List what a load reads: first the head if that is still unknown, last its result."""
        ids = [None, checkpoint_id] if self._needs_head and checkpoint_id else [checkpoint_id]
        return [self._caller.config(self._namespace, each) for each in ids]

    def _loaded(self, found: list[CheckpointTuple | None]) -> CheckpointTuple | None:
        if self._needs_head:
            self._needs_head = False
            self.head_id = found[0].checkpoint["id"] if found[0] else None
            self.status = self._caller.status_when_loaded()
        return _owned(found[-1])

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        if self._has_queued():
            self.flush()
        with self._caller.around(None):
            get = self._caller.saver.get_tuple
            return self._loaded([get(config) for config in self._reads(checkpoint_id)])

    async def aload(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        if self._has_queued():
            await self.aflush()
        with self._caller.around(None):
            get = self._caller.saver.aget_tuple
            return self._loaded([await get(config) for config in self._reads(checkpoint_id)])

    def _add(self, call: Call) -> None:
        with self._caller.lock:
            self._caller.queue.append(call)

    def add_checkpoint(self, commit: Commit) -> None:
        live = Checkpoint(
            v=LATEST_VERSION,
            id=commit.id,
            ts=created_at(commit.id),
            channel_values=commit.values,
            channel_versions=commit.versions,
            versions_seen=commit.seen,
            updated_channels=commit.updated,
        )
        new = {name: commit.versions[name] for name in commit.changed if name in commit.versions}
        config = self._caller.config(self._namespace, commit.parent_id)
        arguments = (config, copy_checkpoint(live), commit.metadata.copy(), new)
        self._add(Call("put", self._namespace, arguments))

    def add_task(self, checkpoint_id: str, task: TaskRecord) -> None:
        config = self._caller.config(self._namespace, checkpoint_id)
        path = (task.path,) if self._caller.takes_task_path else ()
        arguments = (config, list(task.writes), task.id, *path)
        self._add(Call("put_writes", self._namespace, arguments, task))

    def events(self, name: str, limit: int) -> list[Event]:
        inbox = self._caller.inbox()
        return inbox.events(name, limit) if inbox else []

    async def aevents(self, name: str, limit: int) -> list[Event]:
        inbox = self._caller.inbox()
        return await inbox.aevents(name, limit) if inbox else []

    def claim(self, delivered: Mapping[str, str] | None = None) -> None:
        self._caller.claim(delivered)

    def set_status(self, status: ThreadStatus, awaited: Awaited | None = None) -> None:
        self._caller.set_status(status, awaited)

    def flush(self) -> None:
        self._caller.flush()

    async def aflush(self) -> None:
        await self._caller.aflush()

    def flush_later(self) -> None:
        """Leave the queue to the flush that comes before user code, as nothing is captured."""
