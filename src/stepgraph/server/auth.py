"""Authentication and authorization: API keys, and the handlers of a `langgraph_sdk.Auth`."""

from __future__ import annotations

import hmac
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Final, TypeAlias
from uuid import UUID

from langgraph_sdk import Auth
from langgraph_sdk.auth.types import AuthContext
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stepgraph._json import jsonable
from stepgraph.server.config import AuthCache
from stepgraph.server.errors import Refusal, SetupError
from stepgraph.server.records.sql import AnyOf, Filter
from stepgraph.server.user_cache import UserCache
from stepgraph.server.users import Developer, User, as_user

Filters: TypeAlias = list[Filter]


async def _body(request: Request) -> Any:
    return await request.json() if await request.body() else {}


# What `@auth.authenticate` may ask for, by the name of its parameter.
_ARGUMENTS: Final[dict[str, Callable[[Request], Any]]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "body": _body,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: dict(request.query_params),
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
}


class Guard:
    """Decides who a caller is and what they may do. With no keys and no `Auth`, it allows all."""

    def __init__(self, keys: Sequence[str], auth: Any, cache: AuthCache | None = None) -> None:
        self._cache = None if cache is None else UserCache(cache)
        self._keys = [key.encode() for key in keys]
        self._auth: Auth | None = auth
        if auth is None:
            return
        if not isinstance(auth, Auth):
            raise SetupError(f"auth.path must name a langgraph_sdk.Auth, not {auth!r:.80}.")
        if auth._authenticate_handler is None:
            raise SetupError("The Auth has no @auth.authenticate handler, so it knows no users.")
        self._identify = auth._authenticate_handler
        parameters = inspect.signature(self._identify).parameters
        self._wanted = [name for name in parameters if name in _ARGUMENTS]
        for name, each in parameters.items():
            variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if name not in _ARGUMENTS and each.default is each.empty and not variadic:
                raise SetupError(
                    f"@auth.authenticate takes {name!r}. It may take: {', '.join(_ARGUMENTS)}."
                )

    @property
    def kind(self) -> str:
        """`"handler"`, `"key"` or `"none"`."""
        return "handler" if self._auth else "key" if self._keys else "none"

    @property
    def has_keys(self) -> bool:
        """Whether each request needs an API key."""
        return bool(self._keys)

    async def authenticate(self, request: Request, *, is_studio: bool = False) -> User | None:
        """Return the caller, or raise a 401. Without an `Auth` there are no users, so `None`.

        The body is read only for a handler that asks for it, and only after the key was checked.
        """
        if self._keys:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            given = request.headers.get("x-api-key") or (
                token if scheme.lower() == "bearer" else ""
            )
            if not any(hmac.compare_digest(given.encode("latin-1"), key) for key in self._keys):
                raise Refusal(401, "Send a valid API key in the header x-api-key.")
        if self._auth is None:
            return None
        if is_studio:
            return Developer()
        if self._cache and (known := self._cache.get(request.headers)):
            return known
        arguments = {name: await _awaited(_ARGUMENTS[name](request)) for name in self._wanted}
        user = as_user(await _call(self._identify, 401, **arguments))
        if user is None or not user.is_authenticated:
            raise Refusal(401, "The authenticate handler did not identify a user.")
        if self._cache:
            self._cache.put(request.headers, user)
        return user

    def handler_for(self, resource: str, action: str) -> Callable[..., Any] | None:
        """Return the handler registered for this resource or action, leaving out `@auth.on`."""
        handlers = self._auth._handlers if self._auth else {}
        keys = ((resource, action), (resource, "*"), ("*", action))
        return next((handlers[key][-1] for key in keys if handlers.get(key)), None)

    async def authorize(
        self, user: User | None, resource: str, action: str, value: dict[str, Any]
    ) -> Filters:
        """Call the most specific handler, which may change `value`, and return its filters."""
        if self._auth is None:
            return []
        if user is None:  # A cron that was created before the server had an `Auth`.
            raise Refusal(403, "This needs an authenticated user.")
        general = next(reversed(self._auth._global_handlers), None)
        if (handler := self.handler_for(resource, action) or general) is None:
            return []
        for name in [name for name in value if name.endswith("_id") and value[name]]:
            with suppress(ValueError):
                value[name] = UUID(str(value[name]))
        context = AuthContext(user.permissions, user, resource, action)  # type: ignore[arg-type]
        verdict = await _call(handler, 403, ctx=context, value=value)
        if verdict is False:
            raise Refusal(403, f"You may not do {resource}.{action}.")
        return [] if verdict is None or verdict is True else _as_filters(verdict)


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


async def _call(handler: Callable[..., Any], status: int, **arguments: Any) -> Any:
    """Call a handler. A failed `assert` in it is a refusal with `status`."""
    try:
        return await _awaited(handler(**arguments))
    except (Auth.exceptions.HTTPException, HTTPException) as error:
        raise Refusal(error.status_code, error.detail, error.headers) from None
    except AssertionError as error:
        raise Refusal(status, str(error) or "Not allowed.") from None


def _as_filters(verdict: Any) -> Filters:
    """Translate a handler's filter. One that is not understood raises, and so allows nothing."""
    if not isinstance(verdict, Mapping):
        raise TypeError(f"An auth handler returns None, a bool or a filter, not {verdict!r:.80}.")
    filters: Filters = []
    for key, test in jsonable(verdict).items():
        if key in ("$or", "$and") and isinstance(test, list):
            options = [_as_filters(each) for each in test]
            filters += [AnyOf(options)] if key == "$or" else chain.from_iterable(options)
            continue
        for operator, wanted in (
            test if test and isinstance(test, dict) else {"$eq": test}
        ).items():
            if operator == "$eq" and not isinstance(wanted, dict | list):
                filters.append({key: wanted})
            elif operator == "$contains":
                filters.append({key: wanted if isinstance(wanted, list) else [wanted]})
            else:
                raise TypeError(
                    f"An auth filter tests {key!r} with {test!r}. Use a plain value, "
                    "{'$eq': a plain value} or {'$contains': ...}."
                )
    return filters
