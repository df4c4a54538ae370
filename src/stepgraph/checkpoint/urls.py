"""Opens the saver for a database's address."""

from __future__ import annotations

import os
import re

from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.redis import RedisSaver
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError


def open_saver(url: str | os.PathLike[str], *, serde: SerializerProtocol | None = None) -> Saver:
    """Return a saver for a SQLite path, or a `sqlite:///`, `postgresql://` or `redis://` URL.

    Close it, or use it in `with` or `async with`.
    """
    text = os.fspath(url).strip()
    found = re.match(r"([A-Za-z][\w+.-]+)://(.*)", text, re.DOTALL)
    # SQLAlchemy's URLs name a driver after a plus.
    scheme, rest = (found[1].lower().partition("+")[0], found[2]) if found else ("", text)
    if scheme in ("postgres", "postgresql"):
        return PostgresSaver(f"postgresql://{rest}", serde=serde)
    if scheme in ("redis", "rediss", "unix"):
        return RedisSaver(f"{scheme}://{rest}", serde=serde)
    if not scheme and re.match(r"(host|hostaddr|port|dbname|user|password|service)\s*=", text):
        return PostgresSaver(text, serde=serde)
    path = rest.removeprefix("/") if scheme else rest
    if scheme in ("", "sqlite", "file") and path:
        return SqliteSaver(text if scheme == "file" else os.path.expanduser(path), serde=serde)
    # Only the scheme is quoted, as the rest may hold a password.
    what = f"A {scheme}:// address" if path else "An empty address"
    raise StorageError(f"{what} cannot be opened. Give a path, or a postgresql:// or redis:// URL.")
