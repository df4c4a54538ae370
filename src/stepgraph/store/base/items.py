"""What a store holds, and the operations that it is asked to carry out."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias

NamespacePath: TypeAlias = tuple[str, ...]
NamespaceMatchType: TypeAlias = Literal["prefix", "suffix"]


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Item:
    """A stored value, with where it is and when it was written."""

    namespace: tuple[str, ...]
    key: str
    value: builtins.dict[str, Any]
    created_at: datetime
    updated_at: datetime

    def __post_init__(self) -> None:
        # So that `Item(**item.dict())` rebuilds it.
        self.namespace = tuple(self.namespace)
        if type(self.created_at) is not datetime or type(self.updated_at) is not datetime:
            self.created_at, self.updated_at = _as_time(self.created_at), _as_time(self.updated_at)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and all(
            getattr(self, field) == getattr(other, field) for field in Item.__slots__
        )

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __repr__(self) -> str:
        return f"Item({', '.join(f'{name}={value!r}' for name, value in self.dict().items())})"

    def dict(self) -> builtins.dict[str, Any]:
        """Return the fields, with the namespace as a list and the times as ISO 8601 text."""
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


@dataclass(slots=True, eq=False, repr=False)
class SearchItem(Item):
    """An item that a search found. `score` is its similarity to the query, if there was one."""

    # Declared again so that, unlike an `Item`'s, they can be given by position.
    namespace: tuple[str, ...]
    key: str
    value: builtins.dict[str, Any]
    created_at: datetime
    updated_at: datetime
    score: float | None = None

    def dict(self) -> builtins.dict[str, Any]:
        """Return the item's fields and its score."""
        return {**Item.dict(self), "score": self.score}


def _as_time(time: datetime | str) -> datetime:
    return datetime.fromisoformat(time) if isinstance(time, str) else time


class GetOp(NamedTuple):
    """Read one item."""

    namespace: tuple[str, ...]
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    """Read a page of the items in and under a namespace. See `BaseStore.search`."""

    namespace_prefix: tuple[str, ...]
    filter: dict[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class MatchCondition(NamedTuple):
    """How a namespace must start or end. A `"*"` in `path` stands for any one label."""

    match_type: NamespaceMatchType
    path: NamespacePath


class ListNamespacesOp(NamedTuple):
    """Read a page of the namespaces that meet every condition."""

    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


class PutOp(NamedTuple):
    """Write one item, or delete it if `value` is `None`. See `BaseStore.put`."""

    namespace: tuple[str, ...]
    key: str
    value: Mapping[str, Any] | None
    index: Literal[False] | list[str] | None = None  # type: ignore[assignment]
    ttl: float | None = None


Op: TypeAlias = GetOp | SearchOp | PutOp | ListNamespacesOp
Result: TypeAlias = Item | list[Item] | list[SearchItem] | list[tuple[str, ...]] | None


class InvalidNamespaceError(ValueError):
    """A namespace is empty or reserved, or has a label that is empty, dotted or not a string."""


def validate_op_namespace(op: Op) -> None:
    """Raise `InvalidNamespaceError` if the operation names a label that no namespace can have."""
    if isinstance(op, ListNamespacesOp):
        paths: Iterable[NamespacePath] = (match.path for match in op.match_conditions or ())
    else:
        paths = [op[0]]
    for path in paths:
        for label in path:
            if not isinstance(label, str) or not label or "." in label:
                raise InvalidNamespaceError(
                    f"Namespace {path!r} has the label {label!r}. "
                    "Each label must be a string that is not empty and has no '.' in it."
                )
