"""Checkpoints in Postgres. Needs the extra `postgres`."""

from stepgraph.checkpoint.postgres.saver import PostgresSaver
from stepgraph.checkpoint.postgres.shallow import ShallowPostgresSaver

__all__ = ["PostgresSaver", "ShallowPostgresSaver"]
