"""Opens the saver for a database's address."""

from __future__ import annotations

import os

from stepgraph._db.address import parse_address
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.frozen import ImmutableMessages
from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.redis import RedisSaver
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.sqlite import SqliteSaver


def open_saver(
    url: str | os.PathLike[str],
    *,
    serde: SerializerProtocol | None = None,
    immutable_messages: ImmutableMessages = False,
) -> Saver:
    """Return a saver for a SQLite path, or a `sqlite:///`, `postgresql://` or `redis://` URL.

    Close it, or use it in `with` or `async with`. `Saver` explains `immutable_messages`.
    """
    kind, source = parse_address(url)
    if kind == "postgres":
        return PostgresSaver(source, serde=serde, immutable_messages=immutable_messages)
    return (RedisSaver if kind == "redis" else SqliteSaver)(
        source, serde=serde, immutable_messages=immutable_messages
    )
