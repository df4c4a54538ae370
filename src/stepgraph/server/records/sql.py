"""The server's way to its database. `_db/dialect.py` says how statements are written."""

from __future__ import annotations

import json
from asyncio import wrap_future
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Concatenate, Final, ParamSpec, TypeAlias, TypeVar, cast

import msgspec

from stepgraph._db.dialect import Query as Query
from stepgraph._db.dialect import marks as marks
from stepgraph._db.sql import SqlDatabase
from stepgraph._db.sqlite import WITH_RETURNING, Sqlite, require_version
from stepgraph._json import dumps, jsonable
from stepgraph.server.encryption import Cipher, current_cipher

T = TypeVar("T")
P = ParamSpec("P")

_COMPONENT: Final = "server"


def contains(value: Any, part: Any) -> bool:
    """Tell whether one JSON value holds another, as Postgres' `@>` does."""
    if isinstance(part, dict):
        return isinstance(value, dict) and all(
            key in value and contains(value[key], each) for key, each in part.items()
        )
    if isinstance(part, list):
        return isinstance(value, list) and all(
            any(contains(item, each) for item in value) for each in part
        )
    return bool(value == part) and isinstance(value, bool) == isinstance(part, bool)


@dataclass(frozen=True)
class AnyOf:
    """A filter that metadata passes if it passes all the filters of one of the `options`."""

    options: Sequence[Sequence[Filter]]


# A mapping is passed by metadata that `contains` it.
Filter: TypeAlias = Mapping[str, Any] | AnyOf


def passes(metadata: dict[str, Any], filters: Sequence[Filter]) -> bool:
    """Tell whether metadata passes every filter."""
    return all(
        any(passes(metadata, option) for option in each.options)
        if isinstance(each, AnyOf)
        else contains(metadata, each)
        for each in filters
    )


class Where:
    """The conditions of a search.

    Attributes:
        required_metadata: What the metadata of every match contains, for choosing an index.
    """

    def __init__(self) -> None:
        self._tests = ["1 = 1"]
        self.parameters: list[Any] = []
        self.required_metadata: list[Mapping[str, Any]] = []

    def __str__(self) -> str:
        return " AND ".join(self._tests)

    def test(self, sql: str, *parameters: Any) -> Where:
        """Add a condition."""
        self._tests.append(sql)
        self.parameters += parameters
        return self

    def only(self, column: str, values: Sequence[Any]) -> Where:
        """Return new conditions: these, and one of `values`."""
        narrower = Where().test(str(self), *self.parameters)
        return narrower.among(column, values) if values else narrower.test("1 = 0")

    def equal(self, **columns: Any) -> Where:
        """Add a condition for each value that is not `None`."""
        for name, value in columns.items():
            if value is not None:
                self.test(f"{name} = ?", value)
        return self

    def among(self, column: str, values: Sequence[Any] | None) -> Where:
        """Require one of `values`, if there are any."""
        return self.test(f"{column} IN ({marks(values)})", *values) if values else self

    def metadata(self, *filters: Filter, unless: str | None = None) -> Where:
        """Require the metadata to pass every filter, `unless` a condition in SQL holds."""
        for each in filter(None, filters):
            if isinstance(each, AnyOf):
                options = [Where().metadata(*option) for option in each.options]
                either = " OR ".join([unless or "1 = 0", *(f"({option})" for option in options)])
                self.test(f"({either})", *(p for option in options for p in option.parameters))
            else:
                self.test(f"({unless or '1 = 0'} OR $METADATA_CONTAINS)", dumps(each).decode())
                self.required_metadata += [] if unless else [jsonable(each)]
        return self

    def metadata_lacks(self, *parts: Mapping[str, Any]) -> Where:
        """Require the metadata to contain none of `parts`."""
        for part in parts:
            self.test("NOT ($METADATA_CONTAINS)", dumps(part).decode())
        return self


class Sql:
    """Runs the server's statements in the database's worker threads.

    Args:
        idle_seconds: Postgres ends a transaction that is idle for this long, so that a process
            that froze does not keep its locks.

    Attributes:
        query: Runs one statement, blocking. It must do no harm if it runs twice.
        cipher: Encrypts the records that `read` and `write` handle.
    """

    def __init__(self, database: SqlDatabase, idle_seconds: float = 0) -> None:
        self.database = database
        self.query: Query = database.execute
        self.cipher = Cipher()
        self._timeout = f"SET LOCAL idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}"
        if isinstance(database, Sqlite):
            require_version(WITH_RETURNING, "The server")
            database.configure(lambda c: c.create_function("holds", 2, _holds, deterministic=True))

    def read(
        self, work: Callable[Concatenate[Query, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Call `work` with no transaction around its statements."""
        return self._submit(lambda query: work(query, *args, **kwargs), writes=False)

    def write(
        self, work: Callable[Concatenate[Query, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Call `work` in a transaction. It is called again if that has to be retried."""
        return self._submit(lambda query: work(query, *args, **kwargs), writes=True)

    def migrate(self, formats: Sequence[Sequence[str]]) -> None:
        """Create or upgrade the server's tables."""
        self.database.migrate(_COMPONENT, formats)

    def _submit(self, work: Callable[[Query], T], writes: bool) -> Awaitable[T]:
        database = self.database
        if self.cipher.is_on:
            context = copy_context()  # It has the caller's encryption context.
            context.run(current_cipher.set, self.cipher)
            work = cast("Callable[[Query], T]", partial(context.run, cast(Any, work)))
        if isinstance(database, Sqlite):
            return wrap_future(
                database.group_commit.submit(lambda: work(self.query), writes=writes)
            )

        def with_timeout(query: Query) -> T:
            query(self._timeout)
            return work(query)

        if writes:
            return database.offload(database.transaction, with_timeout)
        return database.offload(work, self.query)


_parsed = lru_cache(16)(msgspec.json.decode)


def _holds(stored: str, part: str) -> bool:
    try:
        return contains(msgspec.json.decode(stored), _parsed(part))
    except msgspec.DecodeError:  # The library's metadata may hold a NaN.
        return contains(json.loads(stored), _parsed(part))
