"""The payloads of `stream_mode="debug"`, under their older import path."""

from stepgraph.types import CheckpointPayload, CheckpointTask, TaskPayload, TaskResultPayload

__all__ = ["CheckpointPayload", "CheckpointTask", "TaskPayload", "TaskResultPayload"]
