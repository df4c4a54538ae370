"""Keeps database connections safe across `os.fork`, as used by gunicorn, Celery or multiprocessing.

A forked child gets a copy of its parent's memory and descriptors, but none of its threads or file
locks. SQLite remembers in memory which locks the process holds, for each file. So in the child even
a *new* connection to a file that was open during the fork believes in locks that it does not have,
and another process may delete the write-ahead log that it is committing to.

Therefore every connection that we opened is closed before a fork and reopened after it. We cannot
close the program's own connections, so the child refuses a file that one of those had open.
"""

from __future__ import annotations

import os
from contextlib import suppress
from threading import RLock
from typing import Protocol
from weakref import WeakSet


class Suspendable(Protocol):
    """A connection that must not be open while the process forks."""

    def suspend(self) -> None:
        """Wait for the call in progress, block later ones, and close the connection."""

    def resume(self, in_child: bool) -> None:
        """Let calls go on, on a new connection."""


# Held from before a fork until after it, and while a connection is being opened.
fork_lock = RLock()

_watched: WeakSet[Suspendable] = WeakSet()
_suspended: list[Suspendable] = []
_inherited: dict[int, os.stat_result] = {}  # By descriptor: the files that were open in the fork.


def watch(connection: Suspendable) -> None:
    """Suspend a connection around every fork, for as long as the object lives."""
    with fork_lock:
        _watched.add(connection)


def is_inherited(path: str) -> bool:
    """Tell whether this process still has `path` open from before it was forked."""
    for descriptor, file in list(_inherited.items()):
        with suppress(OSError):
            if os.path.samestat(file, os.stat(path)):
                with suppress(OSError):
                    if os.path.samestat(file, os.fstat(descriptor)):
                        return True
                # Closed since. Forget it, as the number may be used again for the same file.
                _inherited.pop(descriptor, None)
    return False


def _suspend_all() -> None:
    fork_lock.acquire()
    for connection in list(_watched):
        _suspended.append(connection)
        connection.suspend()


def _resume_all(in_child: bool) -> None:
    try:
        while _suspended:
            _suspended.pop().resume(in_child)
    finally:
        fork_lock.release()


def _start_child() -> None:
    _resume_all(in_child=True)
    _inherited.clear()
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):  # The listing includes its own descriptor, which is closed now.
            _inherited[descriptor] = os.fstat(descriptor)


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(
        before=_suspend_all,
        after_in_parent=lambda: _resume_all(in_child=False),
        after_in_child=_start_child,
    )
