"""Who is calling and what they may touch: API keys, and the handlers of a `langgraph_sdk.Auth`."""

from __future__ import annotations

import hmac
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from typing import Any, Final, TypeAlias
from uuid import UUID

from langgraph_sdk import Auth
from langgraph_sdk.auth.types import AuthContext
from starlette.requests import Request

from stepgraph._json import jsonable
from stepgraph.server.errors import Refusal, SetupError

# What a record's metadata must contain: all of these parts.
Scope: TypeAlias = list[dict[str, Any]]

_USER_FIELDS: Final = ("identity", "display_name", "is_authenticated", "permissions")
_ARGUMENTS: Final[dict[str, Callable[[Request], Any]]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: dict(request.query_params),
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
}


class User(Mapping[str, Any]):
    """What the `authenticate` handler returned. Its fields are both keys and attributes."""

    identity: str
    display_name: str
    is_authenticated: bool
    permissions: Sequence[str]

    def __init__(self, fields: Mapping[str, Any]) -> None:
        defaults = {"display_name": fields["identity"], "is_authenticated": True, "permissions": []}
        self._fields = {**defaults, **fields}

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __getattr__(self, name: str) -> Any:
        if name == "_fields" or name not in self._fields:
            raise AttributeError(f"The user has no field {name!r}.")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"User({self.identity!r})"  # Other fields may be tokens.


def stored(user: User | None) -> dict[str, Any] | None:
    """Return a user as a run or a cron keeps them."""
    return None if user is None else dict(jsonable(user))


def restored(fields: dict[str, Any] | None) -> User | None:
    """Undo `stored`."""
    return None if fields is None else User(fields)


class Guard:
    """Checks requests. With neither keys nor an `Auth`, it lets all through."""

    def __init__(self, keys: Sequence[str], auth: Any) -> None:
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

    async def authenticate(self, request: Request) -> User | None:
        """Return the caller, who has no name unless there is an `Auth`, or refuse them."""
        if self._keys:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            given = request.headers.get("x-api-key") or (
                token if scheme.lower() == "bearer" else ""
            )
            if not any(hmac.compare_digest(given.encode("latin-1"), key) for key in self._keys):
                raise Refusal(401, "Send a valid API key in the header x-api-key.")
        if self._auth is None:
            return None
        arguments = {name: _ARGUMENTS[name](request) for name in self._wanted}
        user = _as_user(await _call(self._identify, 401, **arguments))
        if user is None or not user.is_authenticated:
            raise Refusal(401, "The authenticate handler did not identify a user.")
        return user

    async def authorize(
        self, user: User | None, resource: str, action: str, value: dict[str, Any]
    ) -> Scope:
        """Call the most specific handler, which may change `value`, and return what it allows."""
        if self._auth is None:
            return []
        if user is None:  # A cron from before the server had an `Auth`.
            raise Refusal(403, "This needs an authenticated user.")
        keys = ((resource, action), (resource, "*"), ("*", action))
        found = next(filter(None, map(self._auth._handlers.get, keys)), self._auth._global_handlers)
        if not found:
            return []
        for name in [name for name in value if name.endswith("_id") and value[name]]:
            with suppress(ValueError):
                value[name] = UUID(str(value[name]))
        context = AuthContext(user.permissions, user, resource, action)  # type: ignore[arg-type]
        verdict = await _call(found[-1], 403, ctx=context, value=value)
        if verdict is False:
            raise Refusal(403, f"You may not do {resource}.{action}.")
        return [] if verdict is None or verdict is True else _as_scope(verdict)


async def _call(handler: Callable[..., Awaitable[Any]], status: int, **arguments: Any) -> Any:
    try:
        result = handler(**arguments)
        return await result if inspect.isawaitable(result) else result
    except Auth.exceptions.HTTPException as error:
        raise Refusal(error.status_code, error.detail, error.headers) from None
    except AssertionError as error:
        raise Refusal(status, str(error) or "Not allowed.") from None


def _as_user(found: Any) -> User | None:
    if isinstance(found, str):
        found = {"identity": found}
    elif not isinstance(found, Mapping):
        is_record = is_dataclass(found) and not isinstance(found, type)
        own = asdict(found) if is_record else getattr(found, "__dict__", {})
        found = own | {name: getattr(found, name) for name in _USER_FIELDS if hasattr(found, name)}
    return User(found) if found.get("identity") not in (None, "") else None


def _as_scope(verdict: Any) -> Scope:
    """Translate a handler's filter. One that is not understood is an error, and allows nothing."""
    if not isinstance(verdict, Mapping):
        raise TypeError(f"An auth handler returns None, a bool or a filter, not {verdict!r:.80}.")
    scope: Scope = []
    for key, test in jsonable(verdict).items():
        for operator, wanted in (
            test if test and isinstance(test, dict) else {"$eq": test}
        ).items():
            if operator == "$eq" and not isinstance(wanted, dict | list):
                scope.append({key: wanted})
            elif operator == "$contains":
                scope.append({key: wanted if isinstance(wanted, list) else [wanted]})
            else:
                raise TypeError(
                    f"An auth filter tests {key!r} with {test!r}. Use a plain value, "
                    "{'$eq': a plain value} or {'$contains': ...}."
                )
    return scope
