"""The name that LangGraph gives to a SQLite saver with async methods."""

from stepgraph.checkpoint.sqlite import SqliteSaver

__all__ = ["AsyncSqliteSaver"]


class AsyncSqliteSaver(SqliteSaver):
    """The same as `SqliteSaver`, which has the async methods too."""
