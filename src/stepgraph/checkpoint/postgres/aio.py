"""The name that LangGraph gives to a Postgres saver with async methods."""

from stepgraph.checkpoint.postgres import PostgresSaver

__all__ = ["AsyncPostgresSaver"]


class AsyncPostgresSaver(PostgresSaver):
    """The same as `PostgresSaver`, which has the async methods too."""
