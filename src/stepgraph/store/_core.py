"""Base class of the built-in stores. A subclass only finds and writes rows."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

from stepgraph._db.base import Closing
from stepgraph.errors import StorageError, UnsavableValueError
from stepgraph.store._filters import Condition, page_of_namespaces, parse_filter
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


class Row(NamedTuple):
    """An item as it was read. The value is a new copy, and times are Unix times."""

    namespace: tuple[str, ...]
    key: str
    value: dict[str, Any]
    created_at: float
    updated_at: float
    ttl_seconds: float | None
    score: float | None = None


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
    texts: list[str]
    vectors: list[Vector] = field(default_factory=list)


@dataclass(slots=True)
class Search:
    """A page of items to find, ranked by similarity to `vector` if there is one."""

    op: SearchOp
    conditions: list[Condition]
    vector: Vector | None = None


@dataclass(slots=True)
class _Batch:
    """Validated operations. `reads` has `None` for each write, so that results stay in order."""

    reads: list[GetOp | Search | ListNamespacesOp | None]
    writes: dict[Address, Write | None]
    texts: list[str]
    queries: list[str]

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
            for_texts = model.embed_documents(batch.texts) if batch.texts else []
            batch.attach(for_texts, [model.embed_query(query) for query in batch.queries])
        return self._execute(batch)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch` without blocking the event loop."""
        batch = self._prepare(ops)
        if model := self.embeddings:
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

    def _prepare(self, ops: Iterable[Op]) -> _Batch:
        batch = _Batch([], {}, [], [])
        for op in ops:
            if not isinstance(op, Op):
                raise ValueError(f"A batch takes GetOp, PutOp, SearchOp, ListNamespacesOp: {op!r}")
            validate_op_namespace(op)
            if isinstance(op, GetOp):
                batch.reads.append(op)
            elif isinstance(op, PutOp):
                write = None if op.value is None else self._capture(op)
                batch.writes[tuple(op.namespace), op.key] = write
                batch.reads.append(None)
            elif isinstance(op, SearchOp):
                _check_page(op)
                batch.reads.append(Search(op, parse_filter(op.filter)))
                if op.query and op.query not in batch.queries:
                    batch.queries.append(op.query)
            else:
                _check_page(op)
                batch.reads.append(op)
        if self.index_config:
            writes = filter(None, batch.writes.values())
            batch.texts = list(dict.fromkeys(text for write in writes for text in write.texts))
        return batch

    def _capture(self, op: PutOp) -> Write:
        try:
            value = dict(op.value)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise _unsavable(op, f"it is a {type(op.value).__name__}, not a dict") from None
        try:
            document, is_exact = json_form(value)
            exact = None if is_exact else self._preserve(value)
        except (TypeError, ValueError) as error:
            raise _unsavable(op, str(error)) from error
        texts: list[str] = []
        if self.index_config and op.index is not False:
            paths = self.index_config.get("fields") or ["$"] if op.index is None else op.index
            for path in [paths] if isinstance(paths, str) else paths:
                texts += get_text_at_path(document, path)
        return Write(document, exact, None if op.ttl is None else op.ttl * 60.0, texts)

    def _execute(self, batch: _Batch) -> list[Result]:
        now = time.time()
        alive_at = now if (self.ttl_config or {}).get("omit_expired") else None
        results: list[Result] = []
        used: list[Row] = []
        for read in batch.reads:
            if isinstance(read, GetOp):
                row = self._get((tuple(read.namespace), read.key), alive_at)
                results.append(row and _item(row))
                used += [row] if row and read.refresh_ttl else []
            elif isinstance(read, Search):
                rows = self._search(read, alive_at)
                results.append([_found(row) for row in rows])
                used += rows if read.op.refresh_ttl else []
            elif isinstance(read, ListNamespacesOp):
                namespaces = self._namespaces(_fixed_prefix(read), alive_at)
                results.append(page_of_namespaces(namespaces, read))
            else:
                results.append(None)
        if expiring := {(row.namespace, row.key) for row in used if row.ttl_seconds is not None}:
            self._refresh(expiring, now)
        if batch.writes:
            self._write(batch.writes, now)
        return results

    @abstractmethod
    async def _offload(self, function: Callable[..., T], *args: Any) -> T:
        """Call a method that finds or writes rows, without blocking the event loop."""

    @abstractmethod
    def _preserve(self, value: dict[str, Any]) -> Any:
        """Capture a value that JSON cannot hold exactly."""

    @abstractmethod
    def _get(self, address: Address, alive_at: float | None) -> Row | None:
        """Read one item. Every read leaves out the items that have expired by `alive_at`."""

    @abstractmethod
    def _search(self, search: Search, alive_at: float | None) -> list[Row]:
        """Read a page of items."""

    @abstractmethod
    def _namespaces(
        self, prefix: tuple[str, ...], alive_at: float | None
    ) -> Iterable[tuple[str, ...]]:
        """Return the namespaces that start with `prefix` and hold items."""

    @abstractmethod
    def _refresh(self, addresses: Iterable[Address], now: float) -> None:
        """Restart the lifetimes of items."""

    @abstractmethod
    def _write(self, writes: dict[Address, Write | None], now: float) -> None:
        """Store values, and delete the items given `None`, all or nothing."""

    @abstractmethod
    def _sweep(self, now: float) -> int:
        """Delete the items that expire by `now`, and count them."""


def _check_page(op: SearchOp | ListNamespacesOp) -> None:
    for name, number in ("limit", op.limit), ("offset", op.offset):
        if not isinstance(number, int) or number < 0:
            raise ValueError(f"`{name}` must be a whole number, 0 or more, not {number!r}.")


def _unsavable(op: PutOp, reason: str) -> UnsavableValueError:
    return UnsavableValueError(
        f"The value for {op.key!r} in {op.namespace!r} was not stored: {reason.rstrip('.')}."
    )


def _fixed_prefix(op: ListNamespacesOp) -> tuple[str, ...]:
    """Return the labels before the first wildcard of the prefix condition."""
    for match_type, path in op.match_conditions or ():
        if match_type == "prefix":
            return tuple(path[: path.index("*")] if "*" in path else path)
    return ()


def _item(row: Row) -> Item:
    created, updated = _times(row)
    return Item(
        namespace=row.namespace,
        key=row.key,
        value=row.value,
        created_at=created,
        updated_at=updated,
    )


def _times(row: Row) -> tuple[datetime, datetime]:
    return datetime.fromtimestamp(row.created_at, UTC), datetime.fromtimestamp(row.updated_at, UTC)


def _found(row: Row) -> SearchItem:
    if row.score == INCOMPARABLE:
        raise ValueError(
            f"Item {row.key!r} in {row.namespace!r} has a vector of another length than the "
            "query's. Search with the model that embedded it, or put the items again."
        )
    return SearchItem(row.namespace, row.key, row.value, *_times(row), row.score)
