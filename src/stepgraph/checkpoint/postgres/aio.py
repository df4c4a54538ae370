"""The name that LangGraph gives to a Postgres saver with async methods."""

from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.postgres.shallow import AsyncShallowPostgresSaver

__all__ = ["AsyncPostgresSaver", "AsyncShallowPostgresSaver"]


class AsyncPostgresSaver(PostgresSaver):
    """The same as `PostgresSaver`, which has the async methods too."""
