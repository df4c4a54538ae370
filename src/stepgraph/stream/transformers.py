"""Placeholders for the built-in transformers of v3 event streaming."""

from typing import Any, TypeAlias

from stepgraph.stream._placeholder import StreamTransformer

__all__ = [
    "CheckpointsTransformer",
    "CustomTransformer",
    "DebugTransformer",
    "LifecyclePayload",
    "LifecycleTransformer",
    "MessagesTransformer",
    "SubgraphStatus",
    "SubgraphTransformer",
    "TasksTransformer",
    "UpdatesTransformer",
    "ValuesTransformer",
]

LifecyclePayload: TypeAlias = dict[str, Any]
SubgraphStatus: TypeAlias = str


class ValuesTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="values")`."""


class UpdatesTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="updates")`."""


class MessagesTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="messages")`."""


class CustomTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="custom")`."""


class CheckpointsTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="checkpoints")`."""


class DebugTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="debug")`."""


class TasksTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="tasks")`."""


class LifecycleTransformer(StreamTransformer):
    """Placeholder. Use `stream(stream_mode="tasks", subgraphs=True)`."""


class SubgraphTransformer(StreamTransformer):
    """Placeholder. Use `stream(subgraphs=True)`."""
