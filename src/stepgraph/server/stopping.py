"""The signals that stop a server, and keeping the children that its nodes fork out of that.

A child inherits the server's signal handlers, with which it would survive `Pool.terminate()`.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from signal import SIGINT, SIGTERM
from typing import Final

# SIGBREAK is Ctrl-Break on Windows, where no other process can send SIGTERM.
_SIGNALS: Final = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)
]


def handle_signals(handler: Callable[[int, object], None]) -> None:
    """Call `handler` for each signal that asks this process to stop."""
    for number in _SIGNALS:
        signal.signal(number, handler)
    # Windows cannot fork. A type checker understands only the first of these two tests.
    if sys.platform == "win32" or not hasattr(os, "register_at_fork"):
        return
    forking = threading.local()

    # Python discards a signal that reaches a child before its hooks have run. Blocked during the
    # fork, the signal waits until the default handlers are back.
    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore() -> None:
        signal.set_wakeup_fd(-1)
        for number, default in (SIGINT, signal.default_int_handler), (SIGTERM, signal.SIG_DFL):
            if signal.getsignal(number) is handler:
                signal.signal(number, default)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)
