"""Lazy, paged listing of checkpoints, newest first."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Generic, TypeVar

from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.reader import (
    CheckpointReader,
    FetchedCheckpoint,
    retry_if_pruned,
    time_of,
    written_nodes,
)
from stepgraph.checkpoint.core.results import CheckpointHeader
from stepgraph.checkpoint.core.storage import Head, Position, Storage

T = TypeVar("T", FetchedCheckpoint, CheckpointHeader)

_THREAD_PAGE: Final = 200


def all_threads(
    storage: Storage,
    status: str | None = None,
    after: Position | None = None,
    newest_first: bool = True,
    page_size: int = _THREAD_PAGE,
) -> Iterator[tuple[str, Head]]:
    """Yield threads in order of creation."""
    while True:
        page = storage.threads(status, after, newest_first, page_size)
        yield from page
        if len(page) < page_size:
            return
        after, page_size = (page[-1][1].created, page[-1][0]), max(page_size, _THREAD_PAGE)


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Tell whether metadata has the wanted values. A missing key counts as `None`."""
    return all(metadata.get(name) == value for name, value in wanted.items())


@dataclass(slots=True)
class Listing(Generic[T]):
    """One query over checkpoints. Pages begin small and grow, so that a short read stays cheap.

    Attributes:
        fetch: Gets what is to be listed for some checkpoints of one namespace.
    """

    storage: Storage
    codec: Codec
    fetch: Callable[[CheckpointReader, str, str, list[str], Codec], list[T]]
    first_page: int
    largest_page: int
    only: str | None
    before: str | None
    wanted: Mapping[str, Any] | None

    def of(self, thread_id: str | None, namespace: str | None) -> Iterator[T]:
        """Yield from one namespace, one whole thread, or each thread in turn."""
        if thread_id is None:
            for each, head in all_threads(self.storage):
                yield from self._of_thread(each, head, namespace)
        elif found := self.storage.find(thread_id):
            yield from self._of_thread(thread_id, found, namespace)

    def _of_thread(self, thread_id: str, head: Head, namespace: str | None) -> Iterator[T]:
        if namespace is not None:
            yield from self._of_namespace(thread_id, head, namespace)
            return
        # A merge by id. A namespace is first read when its latest checkpoint is the next to yield.
        _, latest = retry_if_pruned(
            self.storage, thread_id, head, lambda h: self.storage.namespaces(h.key)
        )
        due: list[tuple[_Reversed, str, T | None]] = [
            (_Reversed(checkpoint_id), name, None) for name, checkpoint_id in latest or ()
        ]
        heapq.heapify(due)
        opened: dict[str, Iterator[T]] = {}
        while due:
            _, name, item = heapq.heappop(due)
            if item is None:
                opened[name] = self._of_namespace(thread_id, head, name)
            else:
                yield item
            if (following := next(opened[name], None)) is None:
                del opened[name]
            else:
                heapq.heappush(due, (_Reversed(following.id), name, following))

    def _of_namespace(self, thread_id: str, head: Head | None, namespace: str) -> Iterator[T]:
        before, size = self.before, self.first_page
        while True:
            read = partial(self._page, thread_id, namespace, before, size)
            head, page = retry_if_pruned(self.storage, thread_id, head, read)
            if page is None:
                return
            items, before = page
            yield from items
            if before is None:
                return
            size = min(2 * size, self.largest_page)

    def _page(
        self, thread_id: str, namespace: str, before: str | None, size: int, head: Head
    ) -> tuple[list[T], str | None]:
        """Return a page, and the id that the next one lies before if there may be one."""
        reader = CheckpointReader(self.storage, head.key, namespace)
        if self.only is not None:
            ids, last = [self.only] if reader.locate(self.only) else [], None
        else:
            ids = reader.page(before, size + 1)
            last = ids[-1] if len(ids) > size else None
        ids = [each for each in ids if before is None or each < before]
        if wanted := self.wanted:
            decode = self.codec.decode
            ids = [each for each in ids if matches(decode(reader.row(each).metadata), wanted)]
        return self.fetch(reader, thread_id, namespace, ids, self.codec) if ids else [], last


class _Reversed(str):
    """Puts the highest id on top of a heap."""

    __slots__ = ()
    __lt__ = str.__gt__


def fetch_whole(
    reader: CheckpointReader, thread_id: str, namespace: str, ids: list[str], codec: Codec
) -> list[FetchedCheckpoint]:
    """Fetch checkpoints with their tasks and segments, ready to be decoded one by one."""
    tasks, rows = reader.tasks(ids[-1], ids[0]), reader.keyframes(ids)
    values = [node for row in rows.values() for node in row.values.values()]
    reader.segments.gather([*values, *written_nodes(slot for each in ids for slot in tasks[each])])
    return [
        FetchedCheckpoint(thread_id, namespace, each, rows[each], tasks[each], reader.segments)
        for each in ids
    ]


def fetch_headers(
    reader: CheckpointReader, thread_id: str, namespace: str, ids: list[str], codec: Codec
) -> list[CheckpointHeader]:
    """Describe checkpoints from their own rows."""
    return [
        CheckpointHeader(
            *(thread_id, namespace, each, row.parent_id),
            *(time_of(each, row, codec), codec.decode(row.metadata)),
        )
        for each, row in zip(ids, map(reader.row, ids), strict=True)
    ]
