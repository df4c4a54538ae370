"""The store as a served graph sees it: each operation passes the `@auth.on.store` handlers."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any, Final

from langgraph_sdk import Auth

from stepgraph.server.auth import Guard
from stepgraph.server.blocking import run_blocking
from stepgraph.server.errors import Refusal
from stepgraph.server.users import User
from stepgraph.store.base import (
    BaseStore,
    GetOp,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchOp,
    validate_op_namespace,
)

FILTER_PROBLEM: Final = (
    "The auth handler returned a filter, but store items have no metadata to filter by. "
    "The server needs an @auth.on.store handler that checks or rewrites the namespace."
)


class AuthorizedStore(BaseStore):
    """One user's view of the server's store. A denial raises the SDK's `HTTPException`."""

    def __init__(self, store: BaseStore, guard: Guard, user: User | None) -> None:
        self._store = store
        self._guard = guard
        self._user = user
        self._loop = asyncio.get_running_loop()
        self.supports_ttl = store.supports_ttl
        self.ttl_config = store.ttl_config

    def __getattr__(self, name: str) -> Any:
        """Pass on what a store has besides the interface, such as `index_config`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._store, name)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._store.batch(run_blocking(self._authorize_all(list(ops)), self._loop))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._store.abatch(await self._authorize_all(ops))

    async def _authorize_all(self, ops: Iterable[Op]) -> list[Op]:
        """Authorize a whole batch before any of it runs, so that a denial changes nothing."""
        try:
            allowed = [await self._authorize(op) for op in ops]
        except Refusal as refusal:
            raise Auth.exceptions.HTTPException(refusal.status, str(refusal)) from None
        for op in allowed:
            validate_op_namespace(op)
        return allowed

    async def _authorize(self, op: Op) -> Op:
        """Return the operation as the handler has rewritten it."""
        fields: dict[str, Any]
        match op:
            case GetOp():
                return op._replace(**await self._ask("get", namespace=op.namespace, key=op.key))
            case PutOp(value=None):
                return op._replace(**await self._ask("delete", namespace=op.namespace, key=op.key))
            case PutOp(namespace, key, value, index):
                fields = {"key": key, "value": dict(value or {}), "index": index}
                return op._replace(**await self._ask("put", namespace=namespace, **fields))
            case SearchOp(prefix, where, limit, offset, query):
                fields = {"filter": where, "limit": limit, "offset": offset, "query": query}
                allowed = await self._ask("search", namespace=prefix, **fields)
                return op._replace(namespace_prefix=allowed.pop("namespace"), **allowed)
            case ListNamespacesOp():
                return await self._authorize_listing(op)
        raise TypeError(f"{op!r:.80} is not a store operation.")

    async def _authorize_listing(self, op: ListNamespacesOp) -> ListNamespacesOp:
        # The handler sees one prefix and one suffix. Any further condition only narrows the list.
        paths: dict[str, tuple[str, ...]] = {}
        further = []
        for condition in op.match_conditions or ():
            if paths.setdefault(condition.match_type, condition.path) != condition.path:
                further.append(condition)
        fields = {"max_depth": op.max_depth, "limit": op.limit, "offset": op.offset}
        allowed = await self._ask(
            "list_namespaces", paths.get("prefix", ()), suffix=paths.get("suffix"), **fields
        )
        prefix = MatchCondition("prefix", allowed.pop("namespace"))
        suffix = MatchCondition("suffix", tuple(allowed.pop("suffix") or ()))
        conditions = tuple(each for each in (prefix, suffix, *further) if each.path)
        return ListNamespacesOp(conditions, **allowed)

    async def _ask(self, action: str, namespace: tuple[str, ...], **fields: Any) -> dict[str, Any]:
        value = {"namespace": tuple(namespace), **fields}
        filters = await self._guard.authorize(self._user, "store", action, value)
        # A catch-all `@auth.on` returns its owner filter for everything. That says nothing about
        # the store, and the project's own graph then picks the namespaces.
        if filters and self._guard.handler_for("store", action):
            raise Refusal(403, FILTER_PROBLEM)
        return {name: value[name] for name in fields} | {
            "namespace": tuple(value["namespace"] or ())
        }
