"""Remembers authenticated users for a while, as `auth.cache` asks."""

from __future__ import annotations

from collections import OrderedDict
from time import monotonic
from typing import Final, TypeAlias

from starlette.datastructures import Headers

from stepgraph.server.config import AuthCache
from stepgraph.server.users import User

# Always part of the key, so that nobody is taken for a user whose credentials they lack.
_CREDENTIALS: Final = ("authorization", "cookie", "x-api-key")

_Key: TypeAlias = tuple[tuple[str, ...], ...]


class UserCache:
    """Users by the values of some request headers. The oldest entry makes room for a new one."""

    def __init__(self, config: AuthCache) -> None:
        self._config = config
        self._entries: OrderedDict[_Key, tuple[float, User]] = OrderedDict()

    def _key(self, headers: Headers) -> _Key:
        names = (*self._config.cache_keys, *_CREDENTIALS)
        return tuple(tuple(headers.getlist(name)) for name in names)

    def get(self, headers: Headers) -> User | None:
        """Return the user who last sent these headers, unless that is too long ago."""
        expires, user = self._entries.get(self._key(headers), (0, None))
        return user if monotonic() < expires else None

    def put(self, headers: Headers, user: User) -> None:
        """Remember a user, if the request has any of the headers in `cache_keys`."""
        if any(name in headers for name in self._config.cache_keys):
            self._entries.pop(key := self._key(headers), None)
            self._entries[key] = monotonic() + self._config.ttl_seconds, user
            if len(self._entries) > self._config.max_size:
                self._entries.popitem(last=False)
