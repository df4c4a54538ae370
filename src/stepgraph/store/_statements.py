"""Building SQL statements from parts that each carry their own parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepgraph._db.dialect import marks


class Sql(NamedTuple):
    """A statement template or a part of one, written as `_db/dialect.py` describes."""

    text: str
    parameters: Sequence[Any] = ()


def join(*parts: Sql | str, separator: str = " ") -> Sql:
    """Put parts of a statement together, keeping their parameters in order."""
    pieces = [Sql(part) if isinstance(part, str) else part for part in parts]
    return Sql(
        separator.join(piece.text for piece in pieces),
        [parameter for piece in pieces for parameter in piece.parameters],
    )


def all_of(*tests: Sql | None) -> Sql:
    """Return an expression that is true if all the tests are, leaving out each `None`."""
    return join("TRUE", *filter(None, tests), separator=" AND ")


def values(rows: Sequence[Sequence[Any]]) -> Sql:
    """Return a `VALUES` list. Both databases name its columns `column1`, `column2` and so on."""
    placeholders = f"({marks(rows[0])})"
    return Sql("VALUES " + ", ".join([placeholders] * len(rows)), [v for row in rows for v in row])
