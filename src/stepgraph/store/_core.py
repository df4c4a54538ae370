"""Base class of the built-in stores. A subclass only finds and writes rows."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from stepgraph._db.base import Closing
from stepgraph.errors import StorageError, UnsavableValueError
from stepgraph.store._filters import fixed_prefix, page_of_namespaces, parse_filter
from stepgraph.store._values import json_form
from stepgraph.store._vectors import INCOMPARABLE, Vector, pack
from stepgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    ensure_embeddings,
    get_text_at_path,
    validate_op_namespace,
)

T = TypeVar("T")
Address: TypeAlias = tuple[tuple[str, ...], str]  # A namespace and a key.

logger = logging.getLogger("stepgraph.storage")


@dataclass(slots=True)
class Write:
    """A value to store.

    Attributes:
        document: Its JSON form.
        exact: The result of `Store._preserve`, or `None` if the JSON form loses nothing.
        texts: The texts to embed. `vectors` holds their embeddings.
    """

    document: dict[str, Any]
    exact: Any
    ttl_seconds: float | None
    texts: Sequence[str]
    vectors: Sequence[Vector] = ()


class Search:
    """A validated search. Its items are ranked by similarity to `vector`, if there is one."""

    __slots__ = ("conditions", "op", "vector")

    def __init__(self, op: SearchOp, vector: Vector | None = None) -> None:
        _check_page(op)
        self.op, self.conditions, self.vector = op, parse_filter(op.filter), vector


class _Batch:
    """Validated operations. `reads` has `None` for each write, so that results stay in order."""

    __slots__ = ("queries", "reads", "texts", "writes")

    def __init__(self) -> None:
        self.reads: list[GetOp | Search | ListNamespacesOp | None] = []
        self.writes: dict[Address, Write | None] = {}

    def list_texts(self) -> None:
        """Gather what must be embedded, each text once."""
        writes = filter(None, self.writes.values())
        self.texts = list(dict.fromkeys(text for write in writes for text in write.texts))
        searches = (read.op for read in self.reads if isinstance(read, Search))
        self.queries = list(dict.fromkeys(op.query for op in searches if op.query))

    def attach(self, for_texts: Sequence[Any], for_queries: Sequence[Any]) -> None:
        if len(for_texts) != len(self.texts):
            raise ValueError(
                f"The embedding model gave {len(for_texts)} vectors for {len(self.texts)} texts."
            )
        by_text = dict(zip(self.texts, map(pack, for_texts), strict=True))
        by_query = dict(zip(self.queries, map(pack, for_queries), strict=True))
        for write in filter(None, self.writes.values()):
            write.vectors = [by_text[text] for text in write.texts]
        for read in self.reads:
            if isinstance(read, Search) and read.op.query:
                read.vector = by_query.get(read.op.query)


class Store(BaseStore, Closing):
    """A store with filters, semantic search and expiry, for sync and async callers."""

    supports_ttl = True

    def __init__(self, index: IndexConfig | None, ttl: TTLConfig | None) -> None:
        self.index_config = index.copy() if index else None
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None
        self.ttl_config = ttl
        self._sweeper: tuple[Future[None], threading.Event] | None = None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out the reads, and then all of the writes or none. The last write of a key wins."""
        batch = self._prepare(ops)
        if model := self.embeddings:
            batch.list_texts()
            for_texts = model.embed_documents(batch.texts) if batch.texts else []
            batch.attach(for_texts, [model.embed_query(query) for query in batch.queries])
        return self._execute(batch)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch` without blocking the event loop."""
        batch = self._prepare(ops)
        if model := self.embeddings:
            batch.list_texts()
            for_texts = await model.aembed_documents(batch.texts) if batch.texts else []
            batch.attach(for_texts, await asyncio.gather(*map(model.aembed_query, batch.queries)))
        return await self._offload(self._execute, batch)

    def sweep_ttl(self) -> int:
        """Delete the items that have expired, and return how many there were."""
        return self._sweep(time.time())

    async def asweep_ttl(self) -> int:
        """`sweep_ttl` without blocking the event loop."""
        return await self._offload(self._sweep, time.time())

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep at intervals in a thread, until the store is closed or the future is cancelled."""
        if self._sweeper and not self._sweeper[0].done():
            return self._sweeper[0]
        minutes = sweep_interval_minutes or (self.ttl_config or {}).get("sweep_interval_minutes")
        ended: Future[None] = Future()
        stop = threading.Event()

        def sweep_until_stopped() -> None:
            while not stop.wait(60 * (minutes or 5)):
                try:
                    self._sweep(time.time())
                except StorageError as error:
                    logger.warning("Expired items stay until the next sweep. %s", error)
            if ended.set_running_or_notify_cancel():
                ended.set_result(None)

        ended.add_done_callback(lambda _: stop.set())
        self._sweeper = ended, stop
        threading.Thread(target=sweep_until_stopped, name="stepgraph-sweeper", daemon=True).start()
        return ended

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and tell whether it ended within `timeout` seconds."""
        if self._sweeper is None:
            return True
        ended, stop = self._sweeper
        stop.set()
        return not wait([ended], timeout).not_done

    def close(self) -> None:
        """Stop the sweeper."""
        Store.stop_ttl_sweeper(self)  # The `Async` subclasses override it with a coroutine.

    def _perform(self, op: Op) -> Result:
        return self.batch([op])[0]  # `batch` validates the namespace.

    def _prepare(self, ops: Iterable[Op]) -> _Batch:
        batch = _Batch()
        for op in ops:
            if isinstance(op, GetOp):
                batch.reads.append(op)
            elif isinstance(op, PutOp):
                write = None if op.value is None else self._capture(op)
                batch.writes[tuple(op.namespace), op.key] = write
                batch.reads.append(None)
            elif isinstance(op, SearchOp):
                batch.reads.append(Search(op))
            elif isinstance(op, ListNamespacesOp):
                _check_page(op)
                batch.reads.append(op)
            else:
                raise ValueError(f"A batch takes GetOp, PutOp, SearchOp, ListNamespacesOp: {op!r}")
            validate_op_namespace(op)
        return batch

    def _capture(self, op: PutOp) -> Write:
        try:
            value = op.value if type(op.value) is dict else dict(op.value)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise _unsavable(op, f"it is a {type(op.value).__name__}, not a dict") from None
        try:
            document, is_exact = json_form(value)
            exact = None if is_exact else self._preserve(value)
        except (TypeError, ValueError) as error:
            raise _unsavable(op, str(error)) from error
        texts: list[str] = []
        if self.index_config is not None and op.index is not False:
            paths = self.index_config.get("fields") or ["$"] if op.index is None else op.index
            for path in [paths] if isinstance(paths, str) else paths:
                texts += get_text_at_path(document, path)
        return Write(document, exact, None if op.ttl is None else op.ttl * 60.0, texts)

    def _execute(self, batch: _Batch) -> list[Result]:
        alive_at = time.time() if self.ttl_config and self.ttl_config.get("omit_expired") else None
        results: list[Result] = []
        for read in batch.reads:
            if read is None:
                results.append(None)
            elif isinstance(read, GetOp):
                results.append(self._get(read, alive_at))
            elif isinstance(read, Search):
                results.append(_comparable(self._search(read, alive_at)))
            else:
                namespaces = self._namespaces(fixed_prefix(read), alive_at)
                results.append(page_of_namespaces(namespaces, read))
        if batch.writes:
            self._write(batch.writes, time.time())
        return results

    @abstractmethod
    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        """Call a method that finds or writes rows, without blocking the event loop."""

    @abstractmethod
    def _preserve(self, value: dict[str, Any]) -> Any:
        """Capture a value that JSON cannot hold exactly."""

    @abstractmethod
    def _get(self, op: GetOp, alive_at: float | None) -> Item | None:
        """Read a new copy of one item, and restart its lifetime if `op` says so.

        Every read leaves out the items that have expired by `alive_at`.
        """

    @abstractmethod
    def _search(self, search: Search, alive_at: float | None) -> list[SearchItem]:
        """Read a page of items, in the same way."""

    @abstractmethod
    def _namespaces(
        self, prefix: tuple[str, ...], alive_at: float | None
    ) -> Iterable[tuple[str, ...]]:
        """Return the namespaces that start with `prefix` and hold items."""

    @abstractmethod
    def _write(self, writes: dict[Address, Write | None], now: float) -> None:
        """Store values, and delete the items given `None`, all or nothing."""

    @abstractmethod
    def _sweep(self, now: float) -> int:
        """Delete the items that expire by `now`, and count them."""


def _check_page(op: SearchOp | ListNamespacesOp) -> None:
    limit, offset = op.limit, op.offset
    if not (isinstance(limit, int) and isinstance(offset, int) and limit >= 0 and offset >= 0):
        raise ValueError(
            f"`limit` and `offset` must be whole numbers, 0 or more, not {limit!r} and {offset!r}."
        )


def _unsavable(op: PutOp, reason: str) -> UnsavableValueError:
    return UnsavableValueError(
        f"The value for {op.key!r} in {op.namespace!r} was not stored: {reason.rstrip('.')}."
    )


def _comparable(items: list[SearchItem]) -> list[SearchItem]:
    if items and (first := items[0]).score == INCOMPARABLE:  # That score sorts first.
        raise ValueError(
            f"Item {first.key!r} in {first.namespace!r} has a vector of another length than the "
            "query's. Search with the model that embedded it, or put the items again."
        )
    return items
