"""Blocking Postgres connections from whatever the user has: a string, a connection or a pool."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg import AsyncConnection, Connection
from psycopg.conninfo import conninfo_to_dict

from stepgraph._db.remote import CONNECTIONS, has_stray_at_sign, unreadable_address

# Without these, a call to a server that has silently gone away hangs for minutes or hours.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 5,
    "tcp_user_timeout": 60_000,
}


class Connections(ABC):
    """Lends connections that commit each statement, unless their owner has a transaction open."""

    schema: str | None = None

    def __init__(self, settings: Mapping[str, Any]) -> None:
        host = ":".join(str(settings[key]) for key in ("host", "port") if settings.get(key))
        self.name = f"Postgres database '{host}/{settings.get('dbname', '')}'"
        self.password: str | None = settings.get("password")

    @abstractmethod
    def lend(self) -> AbstractContextManager[Connection[Any]]:
        """Give a connection that no other thread is using."""

    def close(self) -> None:  # noqa: B027
        """Close the connections that were opened here."""


class _Own(Connections):
    """Opens connections on demand and keeps them.

    Unlike psycopg's pool it runs no threads, and a failure to connect reaches the caller.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        connect: Callable[[], Connection[Any]] | None = None,
        size: int | None = None,
    ) -> None:
        super().__init__(settings)
        self._connect = connect or partial(psycopg.connect, **{**_DEFAULTS, **settings})
        self._size = size or CONNECTIONS
        # Both are by process id, because a forked child must not use its parent's sockets, nor wait
        # for connections that the parent's threads had borrowed.
        self._slots: dict[int, threading.Semaphore] = {}
        self._idle: dict[int, list[Connection[Any]]] = {}
        self._first_pid = os.getpid()

    @contextmanager
    def lend(self) -> Iterator[Connection[Any]]:
        pid = os.getpid()
        with self._slots.get(pid) or self._slots.setdefault(pid, threading.Semaphore(self._size)):
            idle = self._idle.setdefault(pid, [])
            try:
                connection = idle.pop()
            except IndexError:
                connection = self._connect()
                connection.autocommit = True
                connection.prepare_threshold = None
            try:
                yield connection
            finally:
                if connection.pgconn.transaction_status:
                    connection.close()
                else:
                    idle.append(connection)

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), ()):
            connection.close()


class _Borrowed(_Own):
    """Lends the user's connection, or others like it if that is lost, pipelining or a parent's."""

    def __init__(self, connection: Connection[Any]) -> None:
        super().__init__(_settings_of(connection))
        self._connection = connection
        # On the connection, because a saver and a store may be given the same one.
        self._lock = vars(connection).setdefault("_stepgraph_lock", threading.RLock())

    @contextmanager
    def lend(self) -> Iterator[Connection[Any]]:
        is_forked = os.getpid() != self._first_pid
        if is_forked or self._connection.broken or self._connection.pgconn.pipeline_status:
            with super().lend() as connection:
                yield connection
        else:
            with self._lock, _autocommit(self._connection):
                yield self._connection


class _Pooled(_Own):
    """Lends from the user's sync pool, or in a forked child opens connections as that would."""

    def __init__(self, pool: Any) -> None:
        super().__init__(_settings_of_pool(pool), partial(_connect_like, pool))
        self._pool = pool

    @contextmanager
    def lend(self) -> Iterator[Connection[Any]]:
        if os.getpid() != self._first_pid:
            with super().lend() as connection:
                yield connection
        elif self._pool.closed:
            raise psycopg.InterfaceError("its connection pool is not open")
        else:
            with self._pool.connection() as connection, _autocommit(connection):
                yield connection


def connections_from(source: Any, pool_config: Mapping[str, Any]) -> Connections:
    """Choose how to get connections from `source`."""
    if isinstance(source, str):
        settings = {**_parse(source), **pool_config.get("kwargs", {})}
        return _Own(settings, size=pool_config.get("max_size"))
    if isinstance(source, Connection | AsyncConnection):
        found = _Borrowed(source) if isinstance(source, Connection) else _Own(_settings_of(source))
        found.schema = _current_schema(source)
        return found
    if inspect.iscoroutinefunction(getattr(source, "getconn", None)):
        return _Own(_settings_of_pool(source), partial(_connect_like, source), source.max_size)
    if hasattr(source, "getconn"):
        return _Pooled(source)
    raise TypeError(
        "Expected a connection string, or a psycopg 3 connection or pool, "
        f"but got a {type(source).__module__}.{type(source).__qualname__}."
    )


def _parse(conninfo: str) -> dict[str, Any]:
    try:
        if not has_stray_at_sign(conninfo):
            return conninfo_to_dict(conninfo.strip())
    except psycopg.Error:
        pass  # Not chained, because its text quotes the password.
    raise unreadable_address("Postgres", "postgresql://user:password@host:5432/database")


def _settings_of(connection: Connection[Any] | AsyncConnection[Any]) -> dict[str, Any]:
    return {**connection.info.get_parameters(), "password": connection.info.password or None}


def _settings_of_pool(pool: Any) -> dict[str, Any]:
    """What is known without calling the functions that a pool may have for its settings."""
    settings = _parse(pool.conninfo) if isinstance(pool.conninfo, str) else {}
    return {**settings, **pool.kwargs} if isinstance(pool.kwargs, dict) else settings


def _current_schema(connection: Connection[Any] | AsyncConnection[Any]) -> str | None:
    """The schema that the owner's `SET search_path` chose, which other connections would miss."""
    pgconn = connection.pgconn
    if pgconn.transaction_status not in (0, 2) or pgconn.pipeline_status:  # Busy or failed.
        return None
    result = pgconn.exec_(b"SELECT current_schema()")
    name = result.get_value(0, 0) if result.ntuples else None
    return name.decode(connection.info.encoding) if name else None


def _connect_like(pool: Any) -> Connection[Any]:
    """Open a sync connection with the settings and hooks of a sync or async pool."""

    async def resolve(setting: Any) -> Any:
        value = setting() if callable(setting) else setting
        return await value if inspect.isawaitable(value) else value

    async def connect() -> Any:
        conninfo, kwargs = await resolve(pool.conninfo), await resolve(pool.kwargs)
        opened = await resolve(partial(pool.connection_class.connect, conninfo, **(kwargs or {})))
        if pool._configure:
            await resolve(partial(pool._configure, opened))
        return opened

    def connect_on_new_loop() -> Any:
        # psycopg cannot use the proactor loop, which is the default on Windows.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            return runner.run(connect())

    with ThreadPoolExecutor(1) as thread:  # The caller's thread may be running a loop already.
        opened = thread.submit(connect_on_new_loop).result()
    connection: Connection[Any] = Connection(opened.pgconn)
    vars(connection)["_opened_by"] = opened  # Collected while open, it would warn of a leak.
    return connection


@contextmanager
def _autocommit(connection: Connection[Any]) -> Iterator[None]:
    if connection.autocommit or connection.pgconn.transaction_status:
        yield
        return
    connection.autocommit = True
    try:
        yield
    finally:
        if not connection.pgconn.transaction_status:
            connection.autocommit = False
