"""The Postgres saver."""

from __future__ import annotations

from typing import Any, Self

from stepgraph._db.postgres import Postgres, PostgresSource
from stepgraph._db.remote import RETRY_SECONDS
from stepgraph.checkpoint.catalog import ServerCatalog
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.frozen import ImmutableMessages
from stepgraph.checkpoint.postgres.storage import PostgresStorage
from stepgraph.checkpoint.serde.base import SerializerProtocol


class PostgresSaver(Saver):
    """Keeps threads in Postgres. It needs no session state, so it works behind PgBouncer.

    Args:
        conn: A connection string, or a sync or async psycopg connection or pool, which stays the
            caller's to close.
        pipe: Not used, as a step is one round trip already.
        schema: Where the tables go. It is created if need be.
        retry_seconds: How long to keep trying when the server goes away.
    """

    def __init__(
        self,
        conn: PostgresSource,
        pipe: object = None,
        serde: SerializerProtocol | None = None,
        *,
        schema: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
        immutable_messages: ImmutableMessages = False,
    ) -> None:
        database = Postgres(conn, schema=schema, retry_seconds=retry_seconds)
        super().__init__(
            PostgresStorage(database, ServerCatalog(database), lambda: self.serde),
            serde,
            immutable_messages,
        )
        self.conn = None if isinstance(conn, str) else conn

    @classmethod
    def from_conn_string(cls, conn_string: str, *, pipeline: bool = False, **options: Any) -> Self:
        """Connect on first use. Use the saver as it is, or in `with` to have it closed."""
        return cls(conn_string, **options)
