"""The vocabulary of graphs: commands, interrupts, policies, snapshots and chunks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from stepgraph._clock import now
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
from stepgraph.types.waits import NO_DEFAULT, Wait, When, checked_name, moment_after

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
    "Wait",
    "default_retry_on",
    "ensure_valid_checkpointer",
    "interrupt",
    "omit_payload",
    "sleep",
    "wait_for_event",
]

All: TypeAlias = Literal["*"]
Durability: TypeAlias = Literal["sync", "async", "exit"]


def interrupt(
    value: Any,
    *,
    response_schema: Any = None,
    timeout: When | None = None,
    default: Any = NO_DEFAULT,
) -> Any:
    """Pause the run with the question `value`; return the answer when the run is resumed.

    The graph needs a checkpointer. On `Command(resume=answer)` the node starts again from its
    top, and its calls of `interrupt` get their answers in order.

    Args:
        value: Shown to the caller under `__interrupt__`.
        response_schema: A type that pydantic validates the answer against, or a JSON Schema dict,
            which is only passed on. An invalid answer is withdrawn and the question stays open.
        timeout: The deadline for an answer: seconds, a timedelta or an aware datetime.
        default: Returned if the deadline wins. Without one, `WaitTimeoutError` is raised.
    """
    task = current_task("interrupt()")
    if timeout is None:
        return task.ask(value, response_schema)
    due = moment_after(now(), timeout, "The timeout of interrupt()")
    wait = Wait(value=value, id="", kind="question", due=due)
    return task.wait(wait, response_schema, default)


def sleep(time: When) -> None:
    """Pause the thread for some seconds or a timedelta, or until an aware datetime.

    The call that runs the graph returns meanwhile. `resume_due` or the server continues the
    thread, and the node starts again from its top, as it does after an `interrupt`.
    """
    due = moment_after(now(), time, "The time given to sleep()")
    current_task("sleep()").wait(Wait(value="Sleeping.", id="", kind="sleep", due=due), None, None)


def wait_for_event(name: str, *, timeout: When | None = None, default: Any = NO_DEFAULT) -> Any:
    """Return the payload of the thread's next event of this name, pausing until one is sent.

    The node starts again from its top to receive it, even if the event had arrived already.

    Args:
        timeout: The deadline for the event: seconds, a timedelta or an aware datetime.
        default: Returned if the deadline wins. Without one, `WaitTimeoutError` is raised.
    """
    text = f"Waiting for the event {checked_name(name, 'The name of an event')!r}."
    due = None if timeout is None else moment_after(now(), timeout, "The timeout of an event")
    wait = Wait(value=text, id="", kind="event", due=due, event=name)
    return current_task("wait_for_event()").wait(wait, None, default)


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
