"""The vocabulary of graphs: commands, interrupts, policies, snapshots and chunks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from stepgraph._task import current_task
from stepgraph.types.chunks import (
    CheckpointPayload,
    CheckpointStreamPart,
    CheckpointTask,
    CustomStreamPart,
    DebugPayload,
    DebugStreamPart,
    MessagesStreamPart,
    StreamMode,
    StreamPart,
    StreamWriter,
    TaskPayload,
    TaskResultPayload,
    TasksStreamPart,
    ToolsPayload,
    ToolsStreamPart,
    UpdatesStreamPart,
    ValuesStreamPart,
)
from stepgraph.types.policies import (
    CachePolicy,
    RetryPolicy,
    TimeoutPolicy,
    TracePolicy,
    default_retry_on,
    omit_payload,
)
from stepgraph.types.results import (
    CacheKey,
    GraphOutput,
    PregelExecutableTask,
    PregelTask,
    StateSnapshot,
    StateUpdate,
)
from stepgraph.types.values import Command, Interrupt, Overwrite, Send

if TYPE_CHECKING:
    from stepgraph.checkpoint.base import BaseCheckpointSaver

    Checkpointer: TypeAlias = BaseCheckpointSaver[Any] | bool | None
else:
    Checkpointer = Any

__all__ = [
    "All",
    "CacheKey",
    "CachePolicy",
    "CheckpointPayload",
    "CheckpointStreamPart",
    "CheckpointTask",
    "Checkpointer",
    "Command",
    "CustomStreamPart",
    "DebugPayload",
    "DebugStreamPart",
    "Durability",
    "GraphOutput",
    "Interrupt",
    "MessagesStreamPart",
    "Overwrite",
    "PregelExecutableTask",
    "PregelTask",
    "RetryPolicy",
    "Send",
    "StateSnapshot",
    "StateUpdate",
    "StreamMode",
    "StreamPart",
    "StreamWriter",
    "TaskPayload",
    "TaskResultPayload",
    "TasksStreamPart",
    "TimeoutPolicy",
    "ToolsPayload",
    "ToolsStreamPart",
    "TracePolicy",
    "UpdatesStreamPart",
    "ValuesStreamPart",
    "default_retry_on",
    "ensure_valid_checkpointer",
    "interrupt",
    "omit_payload",
]

All: TypeAlias = Literal["*"]
Durability: TypeAlias = Literal["sync", "async", "exit"]


def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Pause the run with the question `value`; return the answer when the run is resumed.

    The graph needs a checkpointer. On `Command(resume=answer)` the node starts again from its
    top, and its calls of `interrupt` get their answers in order.

    Args:
        value: Shown to the caller under `__interrupt__`.
        response_schema: A type that pydantic validates the answer against, or a JSON Schema dict,
            which is only passed on. An invalid answer is withdrawn and the question stays open.
    """
    return current_task("interrupt()").ask(value, response_schema)


def ensure_valid_checkpointer(checkpointer: Any) -> Checkpointer:
    """Return `checkpointer` if it is a saver, a bool or `None`; otherwise raise `TypeError`."""
    if checkpointer is None or isinstance(checkpointer, bool):
        return checkpointer
    if isinstance(checkpointer, type) or not hasattr(checkpointer, "get_tuple"):
        hint = " Enter it first, with `with`." if hasattr(checkpointer, "__enter__") else ""
        raise TypeError(
            f"Invalid checkpointer: got {type(checkpointer).__name__}, expected a saver such as "
            f"InMemorySaver(), or True, False or None.{hint}"
        )
    saver: Checkpointer = checkpointer
    return saver
