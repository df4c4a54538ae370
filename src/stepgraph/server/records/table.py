"""A table whose rows are the instances of a dataclass."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Any, Final, Generic, NamedTuple, TypeVar, cast

from stepgraph._db.dialect import marks
from stepgraph._json import dumps
from stepgraph.server.encryption import DecryptionError, current_cipher
from stepgraph.server.logs import about, logger
from stepgraph.server.records.sql import Query, Where

Record = TypeVar("Record")

SECOND: Final = 10**9
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


def as_time(nanoseconds: int) -> datetime:
    """Return a stored time. Like the saver's, those are nanoseconds since 1970."""
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def as_stored(time: datetime) -> int:
    """Return the nearest time that can be stored. One without a zone is taken as UTC."""
    since = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
    return min(max(since // timedelta(microseconds=1) * 1000, 0), 2**63 - 1)


class Page(NamedTuple):
    """A part of a search's results. `order` is SQL, so never a client's text."""

    order: str
    limit: int
    offset: int = 0


class Table(Generic[Record]):
    """Reads and writes records.

    Args:
        model: What encryption handlers call such a record.
        json: The fields that are stored as JSON text. Of these, `metadata` may be partly encrypted.
        secret: More such fields, which are encrypted whole if the server has encryption.
        is_lenient: Whether metadata that cannot be decrypted is returned as it is stored.
    """

    def __init__(
        self,
        name: str,
        record: Callable[..., Record],
        model: str,
        json: Sequence[str],
        secret: Sequence[str] = (),
        is_lenient: bool = False,
    ) -> None:
        self.name = name
        self._model = model
        self._encrypted = {"metadata", *secret}
        self._is_lenient = is_lenient
        json = [*json, *secret]
        self._record = record
        self._names = [each.name for each in fields(cast(Any, record))]
        self._json = frozenset(json)
        self._json_places = [self._names.index(each) for each in json]
        self._columns = ", ".join(self._names)

    def _loaded(self, row: Sequence[Any]) -> Record:
        values = list(row)
        for place in self._json_places:
            if values[place] is not None:
                values[place] = self._decoded(self._names[place], values[place])
        return self._record(*values)

    def _decoded(self, name: str, text: str) -> Any:
        value = json.loads(text)  # Unlike the faster parsers, it reads all that the library writes.
        try:
            return current_cipher.get().unseal(value) if name in self._encrypted else value
        except DecryptionError:
            if self._is_lenient:
                return value
            raise

    def _stored(self, name: str, value: Any) -> Any:
        if name not in self._json or value is None:
            return value
        if name in self._encrypted:
            value = current_cipher.get().seal(value, self._model, name)
        return dumps(value).decode()

    def insert(self, query: Query, record: Record) -> bool:
        """Store a record, unless one of its unique values is taken."""
        values = [self._stored(name, getattr(record, name)) for name in self._names]
        sql = f"INSERT INTO {self.name} ({self._columns}) VALUES ({marks(values)})"
        return bool(query(f"{sql} ON CONFLICT DO NOTHING RETURNING 1", *values))

    def get(self, query: Query, /, *, lock: bool = False, **key: Any) -> Record | None:
        """Return the record with these values. `lock` keeps it until the transaction ends."""
        sql = f"SELECT {self._columns} FROM {self.name} WHERE {_matching(key)}"
        rows = query(f"{sql} $FOR_UPDATE" if lock else sql, *key.values())
        return self._loaded(rows[0]) if rows else None

    def search(self, query: Query, where: Where, page: Page) -> list[Record]:
        """Return a page of the records that meet the conditions."""
        sql = f"SELECT {self._columns} FROM {self.name} WHERE {where} ORDER BY {page.order}"
        rows = query(f"{sql} LIMIT ? OFFSET ?", *where.parameters, page.limit, page.offset)
        found = []
        for row in rows:
            try:
                found.append(self._loaded(row))
            except DecryptionError as error:  # One tenant's lost key must not stop the others.
                facts = about(model=self._model, id=row[0], error=str(error))
                logger.warning("a record cannot be decrypted", extra=facts)
        return found

    def count(self, query: Query, where: Where) -> int:
        """Count the records that meet the conditions."""
        rows = query(f"SELECT count(*) FROM {self.name} WHERE {where}", *where.parameters)
        return int(rows[0][0])

    def update(self, query: Query, key: dict[str, Any], /, **changes: Any) -> bool:
        """Change the records that have the values in `key`, and tell whether there were any."""
        assignments = ", ".join(f"{name} = ?" for name in changes)
        values = [self._stored(*change) for change in changes.items()]
        sql = f"UPDATE {self.name} SET {assignments} WHERE {_matching(key)} RETURNING 1"
        return bool(query(sql, *values, *key.values()))

    def delete(self, query: Query, /, **key: Any) -> None:
        """Delete the records with these values."""
        query(f"DELETE FROM {self.name} WHERE {_matching(key)}", *key.values())


def _matching(key: dict[str, Any]) -> str:
    return " AND ".join(f"{name} = ?" for name in key)
