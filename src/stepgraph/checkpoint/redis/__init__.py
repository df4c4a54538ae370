"""Checkpoints in plain Redis or Valkey. Needs the extra `redis`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from stepgraph._db.base import import_extra
from stepgraph._db.redis import Redis, RedisSource
from stepgraph._db.remote import RETRY_SECONDS
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.frozen import ImmutableMessages
from stepgraph.checkpoint.redis.storage import RedisStorage
from stepgraph.checkpoint.serde.base import SerializerProtocol

__all__ = ["AsyncRedisSaver", "RedisSaver"]

_NO_PREFIX = "checkpoint"  # LangGraph's default, so passing it is the same as passing nothing.


class RedisSaver(Saver):
    """Keeps threads in one Redis server, which needs no modules.

    Args:
        redis_url: A `redis://`, `rediss://` or `unix://` URL.
        redis_client: In place of a URL, a sync or async client, which stays the caller's.
        connection_args: Arguments for `redis.Redis`, besides the URL or in place of it. As with a
            client, only the address, the credentials and the TLS settings are used.
        ttl: How long after its last write a thread expires, whole. It may also be
            `{"default_ttl": minutes, "refresh_on_read": bool}`.
        prefix: What every key begins with.
        checkpoint_prefix: LangGraph's way to keep applications apart. It goes before `prefix`.
        checkpoint_write_prefix: Has no effect, as writes are kept with their thread.
        retry_seconds: How long to keep trying when the server goes away.
    """

    def __init__(
        self,
        redis_url: RedisSource | None = None,
        *,
        redis_client: RedisSource | None = None,
        connection_args: Mapping[str, Any] | None = None,
        ttl: timedelta | Mapping[str, Any] | None = None,
        prefix: str = "stepgraph:",
        checkpoint_prefix: str = _NO_PREFIX,
        checkpoint_write_prefix: str | None = None,
        serde: SerializerProtocol | None = None,
        retry_seconds: float = RETRY_SECONDS,
        immutable_messages: ImmutableMessages = False,
    ) -> None:
        source = redis_url if redis_client is None else redis_client
        if connection_args and redis_client is None:
            source = _client(redis_url, connection_args)
        if checkpoint_prefix != _NO_PREFIX:
            prefix = f"{checkpoint_prefix}:{prefix}"
        if source is None:
            raise ValueError("RedisSaver needs a redis:// URL, or a client as redis_client=.")
        milliseconds, refresh = _lifetime(ttl)
        database = Redis(source, retry_seconds=retry_seconds)
        super().__init__(
            RedisStorage(database, prefix, milliseconds, refresh), serde, immutable_messages
        )

    @classmethod
    def from_conn_string(cls, redis_url: str | None = None, **options: Any) -> Self:
        """Connect on first use. Use the saver as it is, or in `with` to have it closed."""
        return cls(redis_url, **options)


class AsyncRedisSaver(RedisSaver):
    """The same as `RedisSaver`, which has the async methods too."""


def _client(url: RedisSource | None, arguments: Mapping[str, Any]) -> RedisSource:
    """Return a client that holds the address. It never connects."""
    kind = import_extra("redis", "redis").Redis
    if url is not None:
        Redis(url).close()  # Refuses a bad URL, where redis-py's error could quote the password.
    client: RedisSource = kind(**arguments) if url is None else kind.from_url(url, **arguments)
    return client


def _lifetime(ttl: timedelta | Mapping[str, Any] | None) -> tuple[int, bool]:
    """Return a thread's lifetime in milliseconds, 0 for no limit, and whether a read renews it."""
    refresh = False
    if isinstance(ttl, Mapping):
        minutes, refresh = ttl.get("default_ttl"), bool(ttl.get("refresh_on_read"))
        ttl = None if minutes in (None, -1) else timedelta(minutes=minutes)
    if ttl is None:
        return 0, False
    if not isinstance(ttl, timedelta) or ttl < timedelta(milliseconds=1):
        raise ValueError(f"ttl is a positive timedelta or {{'default_ttl': minutes}}, not {ttl!r}.")
    return ttl // timedelta(milliseconds=1), refresh
