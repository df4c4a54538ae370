"""The methods of our savers that no run calls: searching, deleting, copying and checking."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby, islice
from typing import Any, Final, TypeVar, cast, get_args

from langchain_core.runnables import RunnableConfig

from stepgraph._db.base import Closing
from stepgraph.checkpoint.base.records import get_checkpoint_id
from stepgraph.checkpoint.base.saver import BaseCheckpointSaver
from stepgraph.checkpoint.core import maintenance
from stepgraph.checkpoint.core.events import MAX_UNDELIVERED, is_new, seal_event
from stepgraph.checkpoint.core.format import SLOT_LETTERS, Codec
from stepgraph.checkpoint.core.history import Listing, all_threads, fetch_headers, matches
from stepgraph.checkpoint.core.reader import (
    CheckpointReader,
    FetchedCheckpoint,
    read_one,
    retry_if_pruned,
    written_nodes,
)
from stepgraph.checkpoint.core.results import CheckpointHeader, Damage, TaskInfo, ThreadInfo
from stepgraph.checkpoint.core.storage import Head, Position, Storage, awaited_in
from stepgraph.checkpoint.journal import ThreadStatus
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.constants import CONF, ERROR
from stepgraph.errors import CorruptDataError, ThreadConflictError

T = TypeVar("T")
Listed = TypeVar("Listed", FetchedCheckpoint, CheckpointHeader)

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_PRESUMED_LIVE: Final = timedelta(hours=1)


class OptionalAwait:
    """Returned by `setup`, so that programs may call it with or without `await`."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


def place_of(config: RunnableConfig) -> tuple[str, str]:
    """Return the thread id and namespace in a config."""
    configurable = config.get(CONF) or {}
    if configurable.get("thread_id") is None:
        raise ValueError("The config names no thread: pass {'configurable': {'thread_id': ...}}.")
    return str(configurable["thread_id"]), configurable.get("checkpoint_ns") or ""


class Operations(BaseCheckpointSaver[int], Closing):
    """The base class of `Saver`, with the methods that are not about running a graph."""

    def __init__(self, storage: Storage, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._storage = storage
        self._last_codec: Codec | None = None

    def __repr__(self) -> str:
        database = self._storage.database
        return f"<{type(self).__name__}{f' on {database.name}' if database else ''}>"

    def _codec(self) -> Codec:
        if self._last_codec is None or self._last_codec.serde is not self.serde:
            self._last_codec = Codec(self.serde)
        return self._last_codec

    async def _call(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        if self._storage.database is None:
            return function(*args, **kwargs)
        return await self._storage.database.offload(partial(function, *args, **kwargs))

    def setup(self) -> OptionalAwait:
        """Create or upgrade the tables now rather than on first use. It may also be awaited."""
        self._storage.setup()
        return OptionalAwait()

    def close(self) -> None:
        """Release the threads and connections that this saver opened itself."""
        if self._storage.database is not None:
            self._storage.database.close()

    def _fetch(self, config: RunnableConfig, *, values: bool) -> FetchedCheckpoint | None:
        storage, (thread_id, namespace) = self._storage, place_of(config)

        def read(head: Head) -> FetchedCheckpoint | None:
            found = read_one(storage, thread_id, head, namespace, get_checkpoint_id(config))
            if found is not None:
                nodes = found.keyframe.values.values() if values else ()
                found.segments.gather([*nodes, *written_nodes(found.slots)])
            return found

        return retry_if_pruned(
            storage, thread_id, storage.find(thread_id), read, self_checking=True
        )[1]

    def _listed(
        self,
        fetch: Callable[[CheckpointReader, str, str, list[str], Codec], list[Listed]],
        pages: tuple[int, int],
        config: RunnableConfig | None,
        wanted: Mapping[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> Iterator[Listed]:
        place = (config or {}).get(CONF) or {}
        first, largest = pages
        if limit is not None and not wanted:
            first = max(1, min(limit, largest))
        only, before_id = get_checkpoint_id(config or {}), get_checkpoint_id(before or {})
        listing = Listing(
            self._storage, self._codec(), fetch, first, largest, only, before_id, wanted
        )
        thread_id = None if place.get("thread_id") is None else str(place["thread_id"])
        if thread_id is None:
            self._storage.import_all()
        found = listing.of(thread_id, place.get("checkpoint_ns"))
        return islice(found, None if limit is None else max(limit, 0))

    def list_headers(
        self,
        config: RunnableConfig | None,
        *,
        filter: Mapping[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> list[CheckpointHeader]:
        """Describe the checkpoints that `list` would yield, without reading any value."""
        return list(self._listed(fetch_headers, (256, 1024), config, filter, before, limit))

    def get_tasks(self, config: RunnableConfig) -> list[TaskInfo]:
        """Return the tasks that ran from a checkpoint, in the order their writes apply."""
        found, codec = self._fetch(config, values=False), self._codec()
        if found is None:
            return []
        tasks = []
        by_task = sorted(found.slots, key=lambda slot: (slot.task_id, slot.letter))
        for task_id, group in groupby(by_task, lambda slot: slot.task_id):
            slots = list(group)
            writes = [
                (channel, found.segments.value(node, codec))
                for slot in slots
                for channel, node in slot.row.writes
            ]
            error = (
                dict(writes)[ERROR] if any(s.letter == SLOT_LETTERS[ERROR] for s in slots) else None
            )
            last = slots[-1].row  # The row of its result, or else of its error or interrupt.
            others = [write for write in writes if write[0] != ERROR]
            path = slots[-1].path
            tasks.append(
                TaskInfo(task_id, last.node, path, last.duration, error, others, last.gotos)
            )
        return sorted(tasks, key=lambda task: task.path)

    def get_thread(self, thread_id: str) -> ThreadInfo | None:
        """Describe a thread, if it is stored."""
        head = self._storage.find(str(thread_id))
        return head and next(self._described(iter([(str(thread_id), head)]), 1))

    def _described(self, heads: Iterator[tuple[str, Head]], page: int) -> Iterator[ThreadInfo]:
        while some := dict(islice(heads, page)):
            served = self._storage.catalog.metadata(tuple(some))
            for thread_id, head in some.items():
                yield _thread_info(thread_id, head, served.get(thread_id, {}))

    def list_threads(
        self,
        *,
        status: ThreadStatus | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = 100,
        cursor: str | None = None,
        offset: int = 0,
        newest_first: bool = True,
    ) -> list[ThreadInfo]:
        """Describe threads, in the order they were created.

        Args:
            status: Only threads with this status, found through an index.
            metadata: Only threads with these values, found by reading threads until `limit` match.
            cursor: Begin after the thread that has this `cursor`, without reading those before.
        """
        if status is not None and status not in get_args(ThreadStatus):
            raise ValueError(
                f"status is one of {', '.join(get_args(ThreadStatus))}, not {status!r}."
            )
        if offset < 0 or (limit or 0) < 0:
            raise ValueError("limit and offset cannot be negative.")
        stop = None if limit is None else offset + limit
        page = min(stop or 1000, 1000)
        self._storage.import_all()
        heads = all_threads(self._storage, status, _position(cursor), newest_first, page)
        threads = self._described(heads, page)
        wanted = (each for each in threads if not metadata or matches(each.metadata, metadata))
        return list(islice(wanted, offset, stop))

    def delete_thread(self, thread_id: str) -> None:
        """Delete all that is stored of a thread. A run on it raises `ThreadConflictError`."""
        self._storage.delete(str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints whose metadata has one of these as `run_id`, with their writes."""
        wanted = {str(run_id) for run_id in _several(run_ids, "run_ids")}
        self._storage.import_all()
        choose = partial(maintenance.not_of_runs, self._codec(), wanted)
        for thread_id in {each for run in wanted for each in self._storage.threads_of_run(run)}:
            maintenance.keep_only(self._storage, self._codec(), thread_id, choose)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread, with all its history, to an id that is not in use."""
        storage, source, target = self._storage, str(source_thread_id), str(target_thread_id)
        if storage.find(target) or not maintenance.copy_thread(
            storage, source, storage, target, self._codec()
        ):
            raise ValueError(f"Thread {target!r} exists already. Delete it, or copy to another id.")

    def prune(  # type: ignore[override]
        self,
        thread_ids: Sequence[str] | None,
        *,
        strategy: str = "keep_latest",
        keep: int = 1,
        older_than: timedelta | None = None,
    ) -> int:
        """Delete old checkpoints and all that only they need, and return how many went.

        A run in progress on a thread that is pruned raises `ThreadConflictError` at its next step.

        Args:
            thread_ids: `None` for all threads but those that have been running in the last hour.
            strategy: `"keep_latest"`, or `"delete"` to delete whole threads and count those.
            keep: How many of each namespace's latest checkpoints stay, whatever their age.
            older_than: Delete only checkpoints this old, or threads unused for this long.
        """
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy is 'keep_latest' or 'delete', not {strategy!r}.")
        if keep < 1:
            raise ValueError("keep is at least 1. To keep nothing, pass strategy='delete'.")
        now = datetime.now(UTC)
        since = None if older_than is None else now - older_than
        choose = partial(maintenance.recent_ones, self._codec(), keep, since)
        count = 0
        for thread in filter(None, map(self.get_thread, self._ids(thread_ids))):
            live = thread.status == "running" and now - thread.updated_at < _PRESUMED_LIVE
            if thread_ids is None and live:
                continue
            if strategy == "keep_latest":
                with suppress(*([ThreadConflictError] if thread_ids is None else [])):
                    count += maintenance.keep_only(
                        self._storage, self._codec(), thread.thread_id, choose
                    )
            elif since is None or thread.updated_at <= since:
                if thread_ids is None and self._storage.catalog.has_unfinished_run(
                    thread.thread_id
                ):
                    continue
                self.delete_thread(thread.thread_id)
                count += 1
        return count

    def _send_event(self, thread_id: str, name: str, payload: Any, event_id: str | None) -> bool:
        """Store an event in a thread's inbox. Return false if it has had one with that id."""
        event = seal_event(name, payload, event_id, self._codec())
        return is_new(thread_id, self._storage.add_event(thread_id, event, MAX_UNDELIVERED))

    def vacuum(self) -> None:
        """Hand back the space of deleted data. SQLite locks the file and rewrites it."""
        self._storage.vacuum()

    def verify(self, thread_ids: Sequence[str] | None = None) -> list[Damage]:
        """Test every checksum and reference of some threads, or of all, and list the damaged."""
        found = []
        for thread_id in self._ids(thread_ids):
            try:
                self.get_thread(thread_id)
                maintenance.extract(self._storage, self._codec(), thread_id)
            except CorruptDataError as error:
                found.append(Damage(thread_id, str(error)))
        return found

    def _ids(self, thread_ids: Sequence[str] | None) -> Iterator[str]:
        """Yield the given ids, or those of the threads that are stored here."""
        if thread_ids is None:
            return (thread_id for thread_id, _ in all_threads(self._storage, newest_first=False))
        return map(str, _several(thread_ids, "thread_ids"))

    async def alist_headers(
        self, config: RunnableConfig | None, **options: Any
    ) -> list[CheckpointHeader]:
        """Async `list_headers`."""
        return await self._call(self.list_headers, config, **options)

    async def aget_tasks(self, config: RunnableConfig) -> list[TaskInfo]:
        """Async `get_tasks`."""
        return await self._call(self.get_tasks, config)

    async def aget_thread(self, thread_id: str) -> ThreadInfo | None:
        """Async `get_thread`."""
        return await self._call(self.get_thread, thread_id)

    async def alist_threads(self, **options: Any) -> list[ThreadInfo]:
        """Async `list_threads`."""
        return await self._call(self.list_threads, **options)

    async def adelete_thread(self, thread_id: str) -> None:
        """Async `delete_thread`."""
        await self._call(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Async `delete_for_runs`."""
        await self._call(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Async `copy_thread`."""
        await self._call(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str] | None, **options: Any) -> int:  # type: ignore[override]
        """Async `prune`."""
        return await self._call(self.prune, thread_ids, **options)

    async def averify(self, thread_ids: Sequence[str] | None = None) -> list[Damage]:
        """Async `verify`."""
        return await self._call(self.verify, thread_ids)

    async def avacuum(self) -> None:
        """Async `vacuum`."""
        await self._call(self.vacuum)

    async def asetup(self) -> None:
        """`setup` without blocking the event loop."""
        await self._call(self._storage.setup)


def _several(ids: Iterable[str], name: str) -> Iterable[str]:
    if isinstance(ids, str):  # Iterating a string would treat each letter as an id.
        raise TypeError(f"{name} is a list of ids: pass [{ids!r}].")
    return ids


def _position(cursor: str | None) -> Position | None:
    if cursor is None:
        return None
    created, _, thread_id = cursor.partition(":")
    if not created.isdecimal() or len(created) > 19:
        raise ValueError(f"{cursor!r} is not the cursor of a listed thread.")
    return min(int(created), 2**63 - 1), thread_id


def _thread_info(thread_id: str, head: Head, served: dict[str, Any]) -> ThreadInfo:
    awaited = awaited_in(head.awaited)
    due = awaited.due if awaited else None
    return ThreadInfo(
        thread_id,
        cast(ThreadStatus, head.status),
        head.checkpoint_id,
        _EPOCH + timedelta(microseconds=head.created // 1000),
        _EPOCH + timedelta(microseconds=head.updated // 1000),
        head.described(thread_id) | served,
        f"{head.created}:{thread_id}",
        None if due is None else _EPOCH + timedelta(microseconds=due),
        awaited.events if awaited else (),
    )
