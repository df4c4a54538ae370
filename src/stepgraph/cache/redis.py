"""A cache in Redis or Valkey. It needs the `redis` extra."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from stepgraph._db.redis import Redis, RedisSource
from stepgraph.cache._core import Cache, Entries, logger
from stepgraph.cache.base import FullKey, Namespace, ValueT
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.errors import StorageError

__all__ = ["RedisCache"]

_FORMAT = 1  # In each key, so that two versions of stepgraph can share a server in a rollout.


class RedisCache(Cache[ValueT]):
    """A cache that many machines share. While Redis is down, nodes run as if nothing were cached.

    Args:
        redis: A `redis://` URL, or a sync or async client, which gives the address.
        prefix: What the cache's keys start with.
    """

    _db: Redis

    def __init__(
        self,
        redis: RedisSource,
        *,
        serde: SerializerProtocol | None = None,
        prefix: str = "stepgraph:cache:",
    ) -> None:
        super().__init__(serde=serde)
        self._db = Redis(redis, retry_seconds=0)
        self.redis = self._db.client if isinstance(redis, str) else redis
        self.prefix = prefix

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Delete the values in exactly these namespaces, or all values if given `None`.

        Raises:
            StorageError: Redis is unreachable, so the values may still be there.
        """
        everything = f"{self.prefix}{_FORMAT}:["
        starts = [everything] if namespaces is None else [self._name(ns, "") for ns in namespaces]

        def delete(client: Any, in_doubt: bool) -> None:
            for start in starts:
                names = client.scan_iter(re.sub(r"[\\*?\[\]]", r"\\\g<0>", start) + "*", 1000)
                while some := list(islice(names, 1000)):
                    client.unlink(*some)

        self._db.run(delete)

    def _read(self, keys: Sequence[FullKey]) -> Sequence[bytes | None]:
        names = [self._name(*key) for key in keys]
        return self._if_reachable(lambda client, _: client.mget(names)) or [None] * len(keys)

    def _write(self, entries: Entries) -> None:
        def write(client: Any, in_doubt: bool) -> None:
            pipeline = client.pipeline(transaction=False)
            for key, (entry, seconds) in entries.items():
                if seconds is None or seconds > 0:
                    pipeline.set(self._name(*key), entry, px=seconds and math.ceil(seconds * 1000))
                else:
                    pipeline.unlink(self._name(*key))
            pipeline.execute()

        self._if_reachable(write)

    def _name(self, namespace: Namespace, key: str) -> str:
        return f"{self.prefix}{_FORMAT}:{json.dumps(namespace)}{key}"

    def _if_reachable(self, work: Callable[[Any, bool], Any]) -> Any:
        try:
            return self._db.run(work)
        except StorageError as error:
            logger.warning("Going on without the cache. %s", error)
            return None
