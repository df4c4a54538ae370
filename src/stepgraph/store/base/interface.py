"""The interface of every store. A new kind of store writes only `batch` and `abatch`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal, cast

from langchain_core.embeddings import Embeddings
from typing_extensions import TypedDict

from stepgraph.store.base.embed import AEmbeddingsFunc, EmbeddingsFunc
from stepgraph.store.base.items import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)


class NotProvided:
    """The type of `NOT_PROVIDED`, which tells an omitted argument from `None`."""

    def __bool__(self) -> Literal[False]:
        return False

    def __repr__(self) -> str:
        return "NOT_PROVIDED"


NOT_PROVIDED = NotProvided()


class TTLConfig(TypedDict, total=False):
    """When items expire.

    Attributes:
        default_ttl: Minutes to keep an item that is put without `ttl`. By default, for good.
        refresh_on_read: Whether `get` and `search` restart an item's lifetime. By default they do.
        omit_expired: Hide an expired item at once. By default it is seen until it is swept.
        sweep_interval_minutes: How often the sweeper runs, once started. By default, 5.
    """

    default_ttl: float | None
    refresh_on_read: bool
    omit_expired: bool
    sweep_interval_minutes: float | None


class IndexConfig(TypedDict, total=False):
    """How items are embedded for semantic search.

    Attributes:
        dims: The length of a vector.
        embed: The model, as `ensure_embeddings` takes it.
        fields: Paths to embed, as `get_text_at_path` takes them. By default, the whole value.
    """

    dims: int
    embed: Embeddings | EmbeddingsFunc | AEmbeddingsFunc | str
    fields: list[str] | None


class BaseStore(ABC):
    """Memory that outlasts a thread: dicts under a key, in namespaces that nest like folders."""

    __slots__ = ("__weakref__",)

    supports_ttl: bool = False
    ttl_config: TTLConfig | None = None

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out operations and return their results in order. Reads come before writes."""

    @abstractmethod
    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch` without blocking the event loop."""

    def get(
        self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """Return the item, or `None`. Reading restarts its lifetime unless told otherwise."""
        op = GetOp(namespace, str(key), self._refreshes(refresh_ttl))
        return cast("Item | None", self._perform(op))

    async def aget(
        self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """`get` without blocking the event loop."""
        op = GetOp(namespace, str(key), self._refreshes(refresh_ttl))
        return cast("Item | None", await self._aperform(op))

    def search(
        self,
        namespace_prefix: tuple[str, ...],
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """Return a page of the items in and under a namespace.

        Args:
            query: Rank the items by their similarity to this text, if the store has an index.
            filter: What the value's fields must equal, or `{"$gt": 3}` and the like.
        """
        op = SearchOp(namespace_prefix, filter, limit, offset, query, self._refreshes(refresh_ttl))
        return cast("list[SearchItem]", self._perform(op))

    async def asearch(
        self,
        namespace_prefix: tuple[str, ...],
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """`search` without blocking the event loop."""
        op = SearchOp(namespace_prefix, filter, limit, offset, query, self._refreshes(refresh_ttl))
        return cast("list[SearchItem]", await self._aperform(op))

    def put(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Store a value, in place of any that the key had.

        Args:
            index: Paths to embed in place of the index's `fields`, or `False` for none.
            ttl: Minutes to keep the item after its last use, or `None` to keep it for good.
        """
        self._perform(self._put_op(namespace, key, value, index, ttl))

    async def aput(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """`put` without blocking the event loop."""
        await self._aperform(self._put_op(namespace, key, value, index, ttl))

    def delete(self, namespace: tuple[str, ...], key: str) -> None:
        """Remove the item, if there is one."""
        self._perform(PutOp(namespace, str(key), None))

    async def adelete(self, namespace: tuple[str, ...], key: str) -> None:
        """`delete` without blocking the event loop."""
        await self._aperform(PutOp(namespace, str(key), None))

    def list_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, ...]]:
        """Return a page of the namespaces that hold items, sorted and cut to `max_depth` labels.

        A `"*"` in `prefix` or `suffix` stands for any one label.
        """
        op = ListNamespacesOp(_conditions(prefix, suffix), max_depth, limit, offset)
        return cast("list[tuple[str, ...]]", self._perform(op))

    async def alist_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, ...]]:
        """`list_namespaces` without blocking the event loop."""
        op = ListNamespacesOp(_conditions(prefix, suffix), max_depth, limit, offset)
        return cast("list[tuple[str, ...]]", await self._aperform(op))

    def _perform(self, op: Op) -> Result:
        validate_op_namespace(op)
        return self.batch([op])[0]

    async def _aperform(self, op: Op) -> Result:
        validate_op_namespace(op)
        return (await self.abatch([op]))[0]

    def _refreshes(self, asked: bool | None) -> bool:
        return (self.ttl_config or {}).get("refresh_on_read", True) if asked is None else asked

    def _put_op(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None,
        ttl: float | NotProvided | None,
    ) -> PutOp:
        if not namespace or namespace[0] == "langgraph":
            raise InvalidNamespaceError(
                f"Items cannot be put in namespace {namespace!r}. "
                "It needs at least one label, and the first label 'langgraph' is reserved."
            )
        if isinstance(ttl, NotProvided):
            ttl = self.ttl_config.get("default_ttl") if self.ttl_config else None
        elif ttl is not None and not self.supports_ttl:
            raise NotImplementedError(f"{type(self).__name__} cannot expire items. Omit `ttl`.")
        return PutOp(namespace, str(key), value, index, ttl)


def _conditions(
    prefix: NamespacePath | None, suffix: NamespacePath | None
) -> tuple[MatchCondition, ...]:
    both = MatchCondition("prefix", prefix or ()), MatchCondition("suffix", suffix or ())
    return tuple(condition for condition in both if condition.path)
