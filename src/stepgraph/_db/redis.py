"""Redis or Valkey through redis-py."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from stepgraph._db.base import import_extra
from stepgraph._db.remote import (
    RETRY_SECONDS,
    RemoteDatabase,
    Retries,
    has_stray_at_sign,
    unreadable_address,
)

if TYPE_CHECKING:
    import redis.asyncio

T = TypeVar("T")
RedisSource: TypeAlias = "str | redis.Redis | redis.asyncio.Redis"

# The settings that say where the server is and who we are. We choose the others ourselves.
_ADDRESS = {"host", "port", "path", "db", "username", "password", "credential_provider"}
_TIMEOUTS = {"socket_connect_timeout": 10, "socket_timeout": 60}

_RAISE_FORMAT = """
local version = math.max(redis.call('HGET', KEYS[1], ARGV[1]) or 0, ARGV[2])
redis.call('HSET', KEYS[1], ARGV[1], version)
return version"""


class Redis(RemoteDatabase):
    """A Redis database. Its errors are raised as `StorageError`, without the password.

    A URL, or a sync or async client, gives the address for connections of our own. A user's client
    may decode replies, or repeat a command without telling, and stored bytes allow neither.

    Attributes:
        client: A sync client that returns bytes. Send commands inside `run`.
    """

    def __init__(self, source: RedisSource, *, retry_seconds: float = RETRY_SECONDS) -> None:
        self._redis = import_extra("redis", "redis")
        self.client: Any = self._redis.Redis.from_pool(_pool_for(source, self._redis))
        pool = self.client.connection_pool
        settings = pool.connection_kwargs
        address = f"{settings.get('host', 'localhost')}:{settings.get('port', 6379)}"
        where = getattr(pool, "service_name", None) or settings.get("path") or address
        name = f"Redis database '{where}/{settings.get('db', 0)}'"
        super().__init__(name, settings.get("password"), retry_seconds)

    def run(self, work: Callable[[Any, bool], T]) -> T:
        """Call `work(client, in_doubt)`, and call it again from its start if the connection drops.

        `in_doubt` tells that an earlier try may have run, although its reply never came.

        Raises:
            OutcomeUnknownError: A reply was lost, and the server did not come back in time.
        """
        self._check_open()
        errors, retries = self._redis.exceptions, Retries(self)
        while True:
            try:
                result = work(self.client, retries.in_doubt)
            except errors.RedisError as error:
                dropped = isinstance(error, errors.ConnectionError | errors.TimeoutError)
                dropped &= not isinstance(error, errors.AuthenticationError)
                retries.in_doubt |= dropped and self._reached
                retries.pause_or_raise(error, transient=dropped)
            else:
                self._reached = True
                return result

    def migrate(self, component: str, version: int, prefix: str = "stepgraph:") -> None:
        """Raise the recorded format of a component's keys to `version`, or refuse a newer one."""

        def stored_format(client: Any, in_doubt: bool) -> int:
            found = int(client.hget(f"{prefix}formats", component) or 0)
            # Only if it must, because a full server refuses writes and has to open to be emptied.
            if found < version:
                return int(client.eval(_RAISE_FORMAT, 1, f"{prefix}formats", component, version))
            return found

        self.check_format(component, self.run(stored_format), version)

    def close(self) -> None:
        """End the worker threads and close the connections."""
        super().close()
        self.client.close()


def _pool_for(source: Any, library: Any) -> Any:
    defaults = {**_TIMEOUTS, "retry": library.retry.Retry(library.backoff.NoBackoff(), 0)}
    if isinstance(source, str):
        try:
            if not has_stray_at_sign(source) or source.startswith("unix:"):
                settings = {**defaults, **library.connection.parse_url(source.strip())}
                settings.pop("decode_responses", None)
                return library.BlockingConnectionPool(**settings)
        except ValueError:
            pass  # Not chained, because its text may quote the password.
        raise unreadable_address("Redis", "redis://:password@host:6379/0")
    theirs = getattr(source, "connection_pool", None)
    if theirs is None:
        raise TypeError(
            "Expected a redis:// URL, or a sync or async redis.Redis client, "
            f"but got a {type(source).__module__}.{type(source).__qualname__}."
        )
    settings = {
        key: value
        for key, value in theirs.connection_kwargs.items()
        if key in _ADDRESS or key.startswith("ssl_")
    }
    kind = theirs.connection_class
    is_async = inspect.iscoroutinefunction(kind.connect)
    if hasattr(theirs, "sentinel_manager"):
        if is_async:
            raise TypeError("For Redis Sentinel, pass the sync client from `master_for`.")
        return type(theirs)(
            theirs.service_name,
            theirs.sentinel_manager,
            connection_class=kind,
            **settings,
            **defaults,
        )
    kind = getattr(library, kind.__name__, library.Connection) if is_async else kind
    return library.BlockingConnectionPool(connection_class=kind, **settings, **defaults)
