"""The name that LangGraph gives to a Redis saver with async methods."""

from stepgraph.checkpoint.redis import AsyncRedisSaver

__all__ = ["AsyncRedisSaver"]
