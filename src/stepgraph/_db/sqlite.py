"""One SQLite connection that any number of threads share, beside any number of processes."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from stepgraph._db import forks
from stepgraph._db.dialect import Query, sqlite_dialect
from stepgraph._db.group_commit import GroupCommit
from stepgraph._db.sql import SqlDatabase
from stepgraph.errors import CorruptDataError, StorageError

T = TypeVar("T")

BUSY_SECONDS = 30.0

OLDEST = (3, 24)  # Added `ON CONFLICT`, which is the newest thing that savers and caches use.
WITH_RETURNING = (3, 35)  # Added `RETURNING`, which stores and the server use.

_SETTINGS: dict[str, Any] = {
    "timeout": BUSY_SECONDS,
    "isolation_level": None,
    "check_same_thread": False,
    "uri": True,  # Applies only to a name that starts with `file:`.
}

# A path, a `sqlite3.Connection` or an `aiosqlite.Connection`.
SqliteSource: TypeAlias = "str | os.PathLike[str] | sqlite3.Connection | Any"

# `sqlite3` fails to decode its own message if that quotes a damaged schema.
_ERRORS = (sqlite3.Error, UnicodeDecodeError)

# A saver and a store may be given one connection, which has only one transaction at a time.
_LOCKS: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()


class Sqlite(SqlDatabase):
    """A SQLite database. Its errors are raised as `StorageError`, naming the file.

    A path is opened in WAL mode with a sync on every commit, and closed by `close`. A `sqlite3`
    connection keeps its own `synchronous` and timeout settings, and stays open. An `aiosqlite`
    connection only names the file, which is opened as a path is.

    Attributes:
        path: The file, or `":memory:"`.
        group_commit: Runs the writes of callers who cannot block, many in one transaction.
        connection: Statements go through `write` and `query`, and settings through `configure`.
    """

    def __init__(self, source: SqliteSource) -> None:
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        if "://" in self.path and not self.path.startswith("file:"):  # It may hold a password.
            raise StorageError("SQLite takes a path. Give a URL to open_saver or open_store.")
        require_version(OLDEST, "stepgraph")
        with forks.fork_lock:
            try:
                self.path = self.path or _path_of(source)
                self._owned = not isinstance(source, sqlite3.Connection)
                if self._owned and not self.path.startswith("file:"):
                    _refuse_if_inherited(self.path)
                self.connection: sqlite3.Connection = (
                    sqlite3.connect(self.path, **_SETTINGS) if self._owned else source  # type: ignore[assignment]
                )
            except _ERRORS as error:
                raise _explain(self.path, error) from error
            super().__init__(f"SQLite database {self.path!r}", threads=1)
            self._lock = _LOCKS.setdefault(id(self.connection), threading.RLock())
            self.render = sqlite_dialect()
            self.group_commit = GroupCommit(self, self.write)
            self._is_writing = False
            self._is_forked = False  # If so, the next call reconnects first.
            self._configurers: list[Callable[[sqlite3.Connection], object]] = []
            try:
                self._file = _path_of(self.connection)
                _refuse_if_inherited(self._file)
                self._reopens = self._owned and self._file != ":memory:"
                self._prepare()
            except (StorageError, *_ERRORS) as error:
                self.close()
                if isinstance(error, StorageError):
                    raise
                raise _explain(self.path, error) from error
            forks.watch(self)

    def configure(self, configurer: Callable[[sqlite3.Connection], object]) -> None:
        """Add functions or extensions to the connection, now and whenever a fork reopens it."""
        with self._lock:
            self._configurers.append(configurer)
            if not self._is_forked:
                configurer(self.connection)

    def suspend(self) -> None:
        """Before a fork: wait for the call in progress, and close the connection if it is ours."""
        self._lock.acquire()
        if self._reopens and not self._is_writing:
            self.connection.close()
            self._is_forked = True

    def resume(self, in_child: bool) -> None:
        """After a fork: the parent reconnects at once, and a child only if it uses the database."""
        try:
            if in_child:
                self.group_commit = GroupCommit(self, self.write)  # Without the parent's jobs.
                self._is_forked = self._reopens or not self._owned
            elif self._is_forked:
                with suppress(StorageError, *_ERRORS):  # The next call tries again, and reports it.
                    self._reconnect()
        finally:
            self._lock.release()

    def _reconnect(self) -> None:
        _refuse_if_inherited(self._file)
        if self._reopens:
            # By its absolute path, as the working directory may have changed. The same object is
            # initialized again because the program may hold it, as `saver.conn`.
            options = self.path.partition("?")[2] if self.path.startswith("file:") else ""
            uri = f"{Path(self._file).as_uri()}?{options}"
            sqlite3.Connection.__init__(self.connection, uri, **_SETTINGS)
            self._prepare()
        self._is_forked = False

    def _prepare(self) -> None:
        self._cursor = _plain_cursor(self.connection)
        self._use_wal()
        for configurer in self._configurers:
            configurer(self.connection)

    def write(self, work: Callable[[sqlite3.Cursor], T]) -> T:
        """Call `work` with the write lock held, and commit, or roll back if it raises.

        A `write` or `query` inside it joins the transaction. It takes a function, because Ctrl-C
        can interrupt a context manager that is written in Python before it rolls back.
        """
        with self._lock:
            try:
                if self._is_forked:
                    self._reconnect()
                connection, cursor = self.connection, self._cursor
                if self._is_writing:
                    return work(cursor)
                if connection.in_transaction:  # The caller's work, which we must not roll back.
                    cursor.execute("COMMIT")
                try:
                    self._is_writing = True
                    cursor.execute("BEGIN IMMEDIATE")
                    result = work(cursor)
                    cursor.execute("COMMIT")
                    return result
                finally:
                    self._is_writing = False
                    if connection.in_transaction:
                        cursor.execute("ROLLBACK")
                    if getattr(connection, "autocommit", None) is False:  # It expects one open.
                        cursor.execute("BEGIN")
            except _ERRORS as error:
                raise self.mark(_explain(self.path, error)) from error

    def transaction(self, work: Callable[[Query], T]) -> T:
        return self.write(lambda _: work(self.execute))

    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """Return the rows of one statement that needs no transaction: a read, or `VACUUM`."""
        with self._lock:
            try:
                if self._is_forked:
                    self._reconnect()
                return self._cursor.execute(sql, parameters).fetchall()
            except _ERRORS as error:
                raise self.mark(_explain(self.path, error)) from error

    def columns(self, table: str) -> set[str]:
        return {name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", [table])}

    def close(self) -> None:
        """End the worker thread, and close the connection unless it is the caller's."""
        super().close()
        if self._owned:
            with self._lock:
                self._reopens = self._is_forked = False
                self.connection.close()

    def _use_wal(self) -> None:
        # Changing the journal mode skips the busy handler when two processes would deadlock.
        deadline = time.monotonic() + BUSY_SECONDS
        with self._lock:
            while not self.connection.in_transaction:
                try:
                    self._cursor.execute("PRAGMA journal_mode = WAL").fetchall()
                    if self._owned:
                        # On macOS only a full sync reaches the disk. Elsewhere it changes nothing.
                        self._cursor.executescript(
                            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
                        )
                    return
                except sqlite3.OperationalError as error:
                    if _code(error) == sqlite3.SQLITE_READONLY:
                        return
                    if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.002)


def require_version(oldest: tuple[int, int], user: str) -> None:
    """Refuse to go on if the SQLite library that Python uses is older than `oldest`."""
    if sqlite3.sqlite_version_info < oldest:
        raise StorageError(
            f"{user} needs SQLite {oldest[0]}.{oldest[1]} or newer, and this Python has "
            f"{'.'.join(map(str, sqlite3.sqlite_version_info))}. Upgrade the system's SQLite, or "
            "use a Python that brings its own, as those from uv and conda do."
        )


def _refuse_if_inherited(path: str) -> None:
    if forks.is_inherited(path):
        raise StorageError(
            f"SQLite database {path!r} cannot be used in this process, which was forked while a "
            "sqlite3 connection to it was open: SQLite could lose what it writes. Give stepgraph "
            "the file's path in place of a connection, or connect only after the fork."
        )


def _plain_cursor(connection: sqlite3.Connection) -> sqlite3.Cursor:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor


def _path_of(source: Any) -> str:
    if isinstance(source, sqlite3.Connection):
        main = _plain_cursor(source).execute("PRAGMA database_list").fetchall()[0]
        return main[2] or ":memory:"
    if hasattr(source, "_connector"):  # aiosqlite, whose own connection is bound to its thread
        with closing(source._connector()) as connection:
            return _path_of(connection)
    raise TypeError(
        f"Expected a path, or a sqlite3 or aiosqlite connection, but got {source!r:.80}."
    )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


_HINTS = {
    sqlite3.SQLITE_BUSY: " Another connection kept it locked for longer than this one waits.",
    sqlite3.SQLITE_CANTOPEN: " Check that its folder exists and can be written to.",
    sqlite3.SQLITE_IOERR: " The disk may be full, or the file may be at a size limit.",
}


def _explain(path: str, error: Exception) -> StorageError:
    hint = _HINTS.get(_code(error), "")
    if "same thread" in str(error):
        hint = " Open the connection with check_same_thread=False."
    kind = CorruptDataError if _code(error) == sqlite3.SQLITE_CORRUPT else StorageError
    return kind(f"SQLite database {path!r}: {str(error).rstrip('.')}.{hint}")
