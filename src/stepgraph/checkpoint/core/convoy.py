"""Lets the flushes that wait for a database's only writer share one transaction, and one sync."""

from __future__ import annotations

from collections.abc import Callable, Collection
from concurrent.futures import Future
from threading import Lock
from typing import Final, Generic, TypeVar

from stepgraph._db import forks
from stepgraph._db.base import Database

T = TypeVar("T")

_SEATS: Final = 64  # Other processes wait for the write lock while a transaction lasts.


class Convoy(Generic[T]):
    """Gathers passengers until the database's worker is free, and then gives it them at once.

    Args:
        carry: Called in the worker with passengers, each once, in the order they joined.
    """

    def __init__(self, database: Database, carry: Callable[[Collection[T]], None]) -> None:
        self._database = database
        self._carry = carry
        self._lock = Lock()
        self._boarding: tuple[dict[T, None], Future[None]] | None = None
        forks.watch(self)

    def suspend(self) -> None:
        """Before a fork there is nothing to do."""

    def resume(self, in_child: bool) -> None:
        """A forked child has no worker for the flushes that its parent had queued."""
        if in_child:
            self._lock, self._boarding = Lock(), None

    def join(self, passenger: T) -> Future[None]:
        """Return a future, which cannot be cancelled, of a call of `carry` that has not begun."""
        with self._lock:
            if self._boarding is None or len(self._boarding[0]) >= _SEATS:
                passengers: dict[T, None] = {}
                arrival: Future[None] = Future()
                arrival.set_running_or_notify_cancel()
                self._database.workers.submit(self._depart, passengers, arrival)
                self._boarding = passengers, arrival
            self._boarding[0][passenger] = None
            return self._boarding[1]

    def _depart(self, passengers: dict[T, None], arrival: Future[None]) -> None:
        with self._lock:
            if self._boarding is not None and self._boarding[0] is passengers:
                self._boarding = None
        try:
            self._carry(passengers)
        except BaseException as error:
            arrival.set_exception(error)
        else:
            arrival.set_result(None)
