"""The store. An auth handler restricts a user by checking or rewriting `value["namespace"]`."""

from collections.abc import Awaitable
from typing import Annotated, Any, TypeVar

from fastapi import Query, Response

from stepgraph.server.access import Access, Caller
from stepgraph.server.errors import Refusal
from stepgraph.server.graph_store import FILTER_PROBLEM
from stepgraph.server.models import ItemAddress, ItemPut, ItemSearch, NamespaceSearch, Text
from stepgraph.server.routes.base import Json, new_router, no_content

T = TypeVar("T")

router = new_router("Store")


async def _authorized(caller: Access, action: str, **value: Any) -> dict[str, Any]:
    """Return the arguments of a call as the auth handler leaves them."""
    if await caller.authorize("store", action, value):
        raise Refusal(403, FILTER_PROBLEM)
    value["namespace"] = tuple(value["namespace"] or ())
    return value


async def _invalid_as_422(call: Awaitable[T]) -> T:
    try:
        return await call
    except ValueError as error:
        raise Refusal(422, str(error)) from None


@router.put("/store/items", status_code=204)
async def put_item(body: ItemPut, caller: Caller) -> Response:
    """Store an item, in place of any at its key."""
    given = body.model_dump(exclude={"namespace", "ttl"})
    args = await _authorized(caller, "put", namespace=tuple(body.namespace), **given)
    ttl: Any = {} if body.ttl is None else {"ttl": body.ttl}
    store = caller.server.store
    await _invalid_as_422(
        store.aput(args["namespace"], args["key"], args["value"], args["index"], **ttl)
    )
    return no_content()


@router.get("/store/items")
async def read_item(
    key: Text,
    caller: Caller,
    namespace: Annotated[list[Text], Query(max_length=100)] = [],  # noqa: B006
    refresh_ttl: bool | None = None,
) -> Response:
    """Read an item, or `null`. The labels of `namespace` are repeated or joined by dots."""
    labels = tuple(label for each in namespace if each for label in each.split("."))
    args = await _authorized(caller, "get", namespace=labels, key=key)
    store = caller.server.store
    item = await _invalid_as_422(
        store.aget(args["namespace"], args["key"], refresh_ttl=refresh_ttl)
    )
    return Json(item and item.dict())


@router.delete("/store/items", status_code=204)
async def delete_item(body: ItemAddress, caller: Caller) -> Response:
    """Delete an item."""
    args = await _authorized(caller, "delete", namespace=tuple(body.namespace), key=body.key)
    await _invalid_as_422(caller.server.store.adelete(args["namespace"], args["key"]))
    return no_content()


@router.post("/store/items/search")
async def search_items(body: ItemSearch, caller: Caller) -> Response:
    """Find items under a namespace, by their fields or, with an index, by their meaning."""
    given = body.model_dump(exclude={"namespace_prefix"})
    args = await _authorized(caller, "search", namespace=tuple(body.namespace_prefix), **given)
    search = caller.server.store.asearch(args["namespace"], **{name: args[name] for name in given})
    return Json({"items": [item.dict() for item in await _invalid_as_422(search)]})


@router.post("/store/namespaces")
async def list_namespaces(body: NamespaceSearch, caller: Caller) -> Response:
    """List the namespaces that have items."""
    given = body.model_dump(exclude={"prefix"}) | {"suffix": body.suffix and tuple(body.suffix)}
    args = await _authorized(caller, "list_namespaces", namespace=tuple(body.prefix or ()), **given)
    options = {name: args[name] for name in given}
    listing = caller.server.store.alist_namespaces(prefix=args["namespace"] or None, **options)
    return Json({"namespaces": await _invalid_as_422(listing)})
