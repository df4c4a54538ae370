"""The user that an `authenticate` handler returns, and how a run or a cron stores that user."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, Final

from langgraph_sdk.auth.types import StudioUser
from pydantic import BaseModel

from stepgraph._json import jsonable

_STANDARD_FIELDS: Final = ("identity", "display_name", "is_authenticated", "permissions")
_IS_DEVELOPER: Final = "__studio_user__"


class User(Mapping[str, Any]):
    """An authenticated user. Its fields are both keys and attributes.

    Args:
        original: The object that the handler returned. Its methods stay available during the
            request. They are not stored, so a run sees only the fields.
    """

    identity: str
    display_name: str
    is_authenticated: bool
    permissions: Sequence[str]

    def __init__(self, fields: Mapping[str, Any], original: object = None) -> None:
        defaults = {"display_name": fields["identity"], "is_authenticated": True, "permissions": []}
        self._fields = {**defaults, **fields}
        self._original = original

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __getattr__(self, name: str) -> Any:
        if name != "_fields" and name in self._fields:
            return self._fields[name]
        if name.startswith("_") or self._original is None:
            raise AttributeError(f"The user has no field {name!r}.")
        return getattr(self._original, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"User({self.identity!r})"  # Other fields may be tokens.


class Developer(User, StudioUser):
    """The person at the studio under `stepgraph dev`. Handlers know them by `isinstance`."""

    def __init__(self) -> None:
        identity = "langgraph-studio-user"
        User.__init__(self, {"identity": identity, "permissions": ["authenticated"]})
        StudioUser.__init__(self, identity, is_authenticated=True)


def as_user(returned: Any) -> User | None:
    """Convert what `authenticate` returned: an id, a mapping or an object. `None` if no user."""
    if isinstance(returned, str):
        returned = {"identity": returned}
    fields = _attributes_of(returned) | _items_of(returned)
    return None if fields.get("identity") in (None, "") else User(fields, returned)


def _items_of(user: Any) -> dict[str, Any]:
    if isinstance(user, Mapping):
        return dict(user)
    if isinstance(user, Sequence) or not hasattr(user, "__getitem__"):
        return {}
    # The SDK's `BaseUser` protocol has keys, without being a `Mapping`.
    return {key: user[key] for key in user} if hasattr(user, "__iter__") else {}


def _attributes_of(user: Any) -> dict[str, Any]:
    """Return an object's instance attributes, slots and properties."""
    found = {} if isinstance(user, Mapping) else dict(getattr(user, "__dict__", {}))
    declared = [
        name
        for owner in type(user).__mro__
        if owner is not BaseModel
        for name, member in vars(owner).items()
        if isinstance(member, property | cached_property | MemberDescriptorType)
    ]
    for name in (*declared, *getattr(type(user), "_fields", ())):
        if not name.startswith("_") and name not in _STANDARD_FIELDS:
            with suppress(Exception):  # It raises again for a handler that reads it.
                found[name] = getattr(user, name)
    for name in _STANDARD_FIELDS:
        with suppress(AttributeError, NotImplementedError):  # Starlette's base class raises these.
            found[name] = getattr(user, name)
    return found


def dump_user(user: User | None) -> dict[str, Any] | None:
    """Return a user's fields as JSON, to be stored with a run or a cron."""
    if user is None:
        return None
    return {**jsonable(user), _IS_DEVELOPER: isinstance(user, Developer)}


def load_user(fields: dict[str, Any] | None) -> User | None:
    """Rebuild the user that `dump_user` stored."""
    if fields is None:
        return None
    own = {name: value for name, value in fields.items() if name != _IS_DEVELOPER}
    return Developer() if fields.get(_IS_DEVELOPER) else User(own)
