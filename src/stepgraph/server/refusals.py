"""What a client is told about an error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError

from stepgraph.errors import (
    CheckpointNotFoundError,
    InboxFullError,
    InvalidUpdateError,
    StorageError,
    ThreadConflictError,
)
from stepgraph.server.errors import Invalid, Refusal
from stepgraph.server.logs import about, logger
from stepgraph.server.runs.following import ShuttingDown

_STATUSES = {
    CheckpointNotFoundError: 404,
    ThreadConflictError: 409,
    InvalidUpdateError: 422,
    InboxFullError: 429,
}

# The errors that a request may end with in the ordinary way.
EXPECTED_ERRORS = (Refusal, RequestValidationError, StorageError, ShuttingDown, *_STATUSES)


def logged_refusal(error: Exception) -> Refusal:
    """Like `as_refusal`, for a protocol that catches the error before uvicorn could log it."""
    if not isinstance(error, EXPECTED_ERRORS):
        logger.error("a request failed", exc_info=error)
    return as_refusal(error)


def as_refusal(error: Exception) -> Refusal:
    """Return the status and the reason for an error. An unexpected one's text is not shown."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Invalid([_field_error(each) for each in error.errors()])
    if isinstance(error, ShuttingDown):
        return Refusal(503, "This process is stopping.", {"Retry-After": "1"})
    if isinstance(error, StorageError):
        logger.error("the database failed", extra=about(error=str(error)))
        return Refusal(503, f"The database failed ({type(error).__name__}). See the server's log.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Refusal(status, str(error))
    # uvicorn drops the connection after an unexpected error, so the client must not reuse it.
    detail = f"The server failed ({type(error).__name__}). See its log."
    return Refusal(500, detail, {"Connection": "close"})


def _field_error(error: dict[str, Any]) -> tuple[Sequence[str | int], str]:
    where, *path = error["loc"]
    if isinstance(error.get("input"), bytes):
        return [where], "send JSON, with the header Content-Type: application/json"
    return path or [where], error["msg"]
