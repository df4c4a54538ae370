"""Tells from an address, as a user would type it, which kind of database it names."""

from __future__ import annotations

import os
import re
from typing import Literal, NamedTuple

from stepgraph.errors import StorageError

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
# libpq's keywords come in any order, and one of these is among them.
_KEYWORDS = re.compile(
    r"(?=\w+\s*=)(.*\s)?(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=", re.DOTALL
)
# The form of ODBC and .NET, which libpq would read as one long host name.
_SEMICOLONS = re.compile(r";\s*(password|pwd)\s*=", re.IGNORECASE)
# Taken for a path, one of these would make a file that is named with the password.
_MISTYPED = re.compile(
    r"""^["'] | :// | ^(postgres(ql)?|rediss?)(\+\w+)?(:|//) | (password|pwd)\s*=
    | ^(?!file:)/*[\w.-]*:[^\\/]*@""",
    re.IGNORECASE | re.VERBOSE,
)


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
    if not scheme and _KEYWORDS.match(text) and not _SEMICOLONS.search(text):
        return Address("postgres", text)
    if not scheme and _MISTYPED.search(text):
        raise StorageError(
            "The database's address looks like a mistyped URL, and is not shown as it may hold a "
            "password. Write postgresql://user:password@host/database, with no quotes in the "
            "value. If it is a file's path, put sqlite:/// before it."
        )
    path = rest.removeprefix("/") if scheme else rest
    if scheme in ("", "sqlite", "file") and path:
        return Address("sqlite", text if scheme == "file" else os.path.expanduser(path))
    # Only the scheme is quoted, as the rest may hold a password.
    what = f"A {scheme}:// address" if path else "An empty address"
    raise StorageError(f"{what} cannot be opened. Give a path, or a postgresql:// or redis:// URL.")
