"""Workflows as plain functions: an `@entrypoint` that calls `@task`s."""

from stepgraph.func._entrypoint import entrypoint
from stepgraph.func._task import task

__all__ = ["entrypoint", "task"]
