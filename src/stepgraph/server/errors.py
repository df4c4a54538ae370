"""The server's errors: refused requests and failed starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepgraph._db.remote import OutcomeUnknownError
from stepgraph.errors import StorageError


class SetupError(Exception):
    """The server cannot start as it is configured."""


class Refusal(Exception):
    """Ends a request with an HTTP status and a sentence that says why."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.body: dict[str, Any] = {"detail": detail}
        self.headers = headers


class Invalid(Refusal):
    """A 422 that names each field at fault."""

    def __init__(self, faults: Sequence[tuple[Sequence[str | int], str]]) -> None:
        shown = faults[:10]
        super().__init__(422, "; ".join(f"{'.'.join(map(str, at))}: {why}" for at, why in shown))
        self.body["errors"] = [{"loc": list(at), "msg": why} for at, why in shown]


def is_outage(error: BaseException) -> bool:
    """Tell whether the database failed, as opposed to one thread's data or code."""
    return type(error) in (StorageError, OutcomeUnknownError)


def not_found(kind: str, name: str) -> Refusal:
    """Return the 404 for a record that does not exist or that the caller may not see."""
    return Refusal(404, f"There is no {kind} {name!r}.")
