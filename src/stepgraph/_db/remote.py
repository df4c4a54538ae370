"""What database servers have in common: dropped connections, and passwords in addresses."""

from __future__ import annotations

import logging
import time

from stepgraph._db.base import Database
from stepgraph.errors import StorageError

RETRY_SECONDS = 30.0
CONNECTIONS = 10

logger = logging.getLogger("stepgraph.storage")


class OutcomeUnknownError(StorageError):
    """The connection was lost after a request was sent, so the server may have carried it out."""


class RemoteDatabase(Database):
    """A database across a network.

    Attributes:
        retry_seconds: How long a call keeps trying once a server that had answered is gone.
            A server that never answered is a wrong setting, and fails at once.
    """

    def __init__(self, name: str, password: str | None, retry_seconds: float) -> None:
        super().__init__(name, threads=CONNECTIONS)
        self.retry_seconds = retry_seconds
        self._password = password
        self._reached = False
        self._closed = False

    def close(self) -> None:
        """Wait for the calls in flight, and refuse later ones."""
        super().close()
        self._closed = True

    def _check_open(self) -> None:
        if self._closed:
            raise self.mark(
                StorageError(f"{self.name} was closed. Use it inside its `with` block.")
            )

    def _describe(self, error: Exception) -> str:
        cause = " ".join(str(error).split()) or type(error).__name__
        return f"{self.name}: {cause.replace(self._password, '***') if self._password else cause}"


class Retries:
    """The tries of one call.

    Attributes:
        in_doubt: Whether an earlier try was sent and got no reply, so that it may have committed.
    """

    __slots__ = ("_deadline", "_delay", "_server", "in_doubt")

    def __init__(self, server: RemoteDatabase) -> None:
        self.in_doubt = False
        self._server = server
        self._deadline: float | None = None
        self._delay = 0.002

    def pause_or_raise(self, error: Exception, *, transient: bool) -> None:
        """Wait before the next try, or raise `error` as a `StorageError` if there is none."""
        server, now = self._server, time.monotonic()
        message = server._describe(error)
        if transient and server._reached:
            if self._deadline is None:
                self._deadline = now + server.retry_seconds
                logger.warning("%s (trying again for up to %g s)", message, server.retry_seconds)
            if now < self._deadline:
                time.sleep(min(self._delay, self._deadline - now))
                self._delay = min(self._delay * 2, 0.5)
                return
            message += f" (gave up after {server.retry_seconds:g} s)"
        if self.in_doubt and transient:
            unknown = OutcomeUnknownError(f"{message}. The last request may have run.")
            raise server.mark(unknown) from error
        raise server.mark(StorageError(message)) from error


def unreadable_address(kind: str, example: str) -> StorageError:
    """The error for an address that does not parse. It quotes none of it, as parsers do."""
    return StorageError(
        f"The {kind} address is not valid. It should look like {example}, with any of "
        "@ / ? # % in the password percent-encoded."
    )


def has_stray_at_sign(url: str) -> bool:
    """Tell whether a parser would take part of the password for the host or the database."""
    authority, _, path = url.partition("://")[2].partition("/")
    return authority.count("@") > 1 or "@" in path.partition("?")[0]
