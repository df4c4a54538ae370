"""The settings that come from the command line."""

from __future__ import annotations

from dataclasses import dataclass, field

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
    origins: tuple[str, ...] = ()
    is_dev: bool = False
    isolate_store: bool = False
    immutable_messages: ImmutableMessages = False
