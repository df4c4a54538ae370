"""The settings that come from the command line."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepgraph.checkpoint.frozen import ImmutableMessages


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of one process.

    Attributes:
        db: A SQLite path or a Postgres URL.
        jobs: How many runs it executes at once. `None` leaves that to the kind of database.
        drain_seconds: How long running steps get to finish when it is told to stop.
        lease_seconds: How long it may miss heartbeats before other workers take over its runs.
        max_queued: How many unfinished runs the database may hold.
        run_timeout: The most seconds that a run may take, and `token_budget` the most tokens that
            it may use without asking. A run can set lower limits for itself.
        origins: Web pages that may call it, besides those in the project's config.
        is_dev: Whether it is `stepgraph dev`, which lets the local studio in as a `StudioUser`.
        isolate_store: Switches a database of the first release to store handlers that cover graphs.
        immutable_messages: The saver's option of that name.
    """

    db: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int | None = None
    jobs: int | None = None
    drain_seconds: float = 25
    lease_seconds: float = 15
    max_queued: int = 10_000
    run_timeout: float | None = None
    token_budget: int | None = None
    origins: tuple[str, ...] = ()
    is_dev: bool = False
    isolate_store: bool = False
    immutable_messages: ImmutableMessages = False

    def limits_for(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the limits that apply to a run: of its config's and these, the lower."""
        own = {"run_timeout": self.run_timeout, "token_budget": self.token_budget}
        given = {name: [*filter(None, (each, config.get(name)))] for name, each in own.items()}
        return {name: min(each) for name, each in given.items() if each}
