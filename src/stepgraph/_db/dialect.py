"""How one SQL statement is written for both SQLite and Postgres.

A statement is a template. Outside quotes it may hold:

| Mark | Stands for |
|---|---|
| `?` | a parameter |
| `@name` | our table or function `stepgraph_name`, in the configured schema |
| `@.name` | someone else's table `name`, in the configured schema |
| `$NAME` | one of the `_WORDS`, which the two databases spell differently |

On Postgres, write a literal percent sign as `%%`, and `%b` for a parameter to send in binary.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, Protocol

# Each word, as SQLite and as Postgres spell it.
_WORDS: Final = {
    "?": ("?", "%s"),
    # The type of a text column that sorts by code point.
    "$ID": ("text", 'text COLLATE "C"'),
    # SQLite needs no row lock, because a write transaction locks the whole database.
    "$FOR_UPDATE": ("", "FOR UPDATE"),
    "$FOR_SHARE": ("", "FOR SHARE"),
    # A lock on the name in a parameter, held until the transaction ends. SQLite needs none.
    "$LOCK_NAME": ("?", "pg_advisory_xact_lock(hashtextextended(%s, 0))"),
    "$BYTES": ("blob", "bytea"),
    "$GREATEST": ("max", "greatest"),
    # Whether the column `metadata` contains the JSON in a parameter. The server defines `holds`.
    "$METADATA_CONTAINS": ("holds(metadata, ?)", "metadata::jsonb @> %s::jsonb"),
    # The metadata of the head `h`. Python's JSON may hold a NaN or half of a surrogate pair, and
    # Postgres would fail a whole search on the one thread that has them.
    "$HEAD_METADATA": (
        "h.metadata",
        r"""regexp_replace(
            regexp_replace(h.metadata, '(?<!\\)":(NaN|-?Infinity)(?=[,}])', '":null', 'g'),
            '\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]..', '\\ufffd', 'g')""",
    ),
}
_TOKEN: Final = re.compile(r"""'[^']*'|"[^"]*"|\?|@\.|@(?=[a-z])|\$[A-Z_]+""")


class Query(Protocol):
    """Runs one statement template and returns its rows."""

    def __call__(self, sql: str, /, *parameters: Any) -> list[Any]: ...


def sqlite_dialect() -> Callable[[str], str]:
    """Return the function that turns a template into SQLite's SQL."""
    return _renderer({word: both[0] for word, both in _WORDS.items()}, "")


def postgres_dialect(prefix: str) -> Callable[[str], str]:
    """Return the same for Postgres. `prefix` is the quoted schema and a dot, or empty."""
    return _renderer({word: both[1] for word, both in _WORDS.items()}, prefix)


def _renderer(words: Mapping[str, str], prefix: str) -> Callable[[str], str]:
    spelling = {**words, "@": f"{prefix}stepgraph_", "@.": prefix}

    @lru_cache(512)
    def render(template: str) -> str:
        return _TOKEN.sub(lambda token: spelling.get(token[0], token[0]), template)

    return render


def marks(values: Sequence[Any]) -> str:
    """Return `?, ?, ...`, with a placeholder for each value."""
    return ", ".join("?" * len(values))
