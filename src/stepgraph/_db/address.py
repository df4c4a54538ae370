"""Tells from an address, as a user would type it, which kind of database it names."""

from __future__ import annotations

import os
import re
from typing import Literal, NamedTuple

from stepgraph.errors import StorageError

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_KEYWORDS = re.compile(r"(host|hostaddr|port|dbname|user|password|service)\s*=")


class Address(NamedTuple):
    """A kind of database, and what its driver is to be given. That may hold a password."""

    kind: Literal["sqlite", "postgres", "redis"]
    source: str


def parse_address(address: str | os.PathLike[str]) -> Address:
    """Read a path, a `sqlite:///`, `postgresql://` or `redis://` URL, or libpq's keywords."""
    text = os.fspath(address).strip()
    found = _URL.match(text)
    # SQLAlchemy's URLs name a driver after a plus.
    scheme, rest = (found[1].lower().partition("+")[0], found[2]) if found else ("", text)
    if scheme in ("postgres", "postgresql"):
        return Address("postgres", f"postgresql://{rest}")
    if scheme in ("redis", "rediss", "unix"):
        return Address("redis", f"{scheme}://{rest}")
    if not scheme and _KEYWORDS.match(text):
        return Address("postgres", text)
    path = rest.removeprefix("/") if scheme else rest
    if scheme in ("", "sqlite", "file") and path:
        return Address("sqlite", text if scheme == "file" else os.path.expanduser(path))
    # Only the scheme is quoted, as the rest may hold a password.
    what = f"A {scheme}:// address" if path else "An empty address"
    raise StorageError(f"{what} cannot be opened. Give a path, or a postgresql:// or redis:// URL.")
