"""Every exception that stepgraph raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal

from stepgraph.types.values import Interrupt
from stepgraph.warnings import renamed

if TYPE_CHECKING:
    from stepgraph.types.values import Command

__all__ = [
    "CheckpointNotFoundError",
    "CorruptDataError",
    "EmptyChannelError",
    "EmptyInputError",
    "ErrorCode",
    "FormatVersionError",
    "GraphBubbleUp",
    "GraphDrained",
    "GraphInterrupt",
    "GraphRecursionError",
    "InboxFullError",
    "InvalidUpdateError",
    "LateAnswerError",
    "MessageEditedError",
    "MigrationError",
    "NodeCancelledError",
    "NodeError",
    "NodeInterrupt",
    "NodeTimeoutError",
    "ParentCommand",
    "StorageError",
    "StrandedThreadError",
    "StrictModeError",
    "TaskNotFound",
    "ThreadConflictError",
    "UnknownInterruptError",
    "UnknownNodeError",
    "UnsavableValueError",
    "WaitTimeoutError",
    "create_error_message",
    "is_invalid_resume",
]


class ErrorCode(Enum):
    """LangGraph's names for common mistakes."""

    GRAPH_RECURSION_LIMIT = "GRAPH_RECURSION_LIMIT"
    INVALID_CONCURRENT_GRAPH_UPDATE = "INVALID_CONCURRENT_GRAPH_UPDATE"
    INVALID_GRAPH_NODE_RETURN_VALUE = "INVALID_GRAPH_NODE_RETURN_VALUE"
    MULTIPLE_SUBGRAPHS = "MULTIPLE_SUBGRAPHS"
    INVALID_CHAT_HISTORY = "INVALID_CHAT_HISTORY"


def create_error_message(*, message: str, error_code: ErrorCode) -> str:
    """Return `message` followed by its error code, for libraries that raise the engine's errors."""
    return f"{message}\nError code: {error_code.value}"


class GraphRecursionError(RecursionError):
    """The run took `recursion_limit` steps and had not finished."""


class InvalidUpdateError(Exception):
    """A write that the state cannot take, such as two values for a key with no reducer."""


class UnknownNodeError(InvalidUpdateError, ValueError):
    """A router, `goto` or `Send` named a node that the graph does not have."""


class StrictModeError(InvalidUpdateError):
    """A strict graph met a mistake. No retry policy or error handler takes it."""


class EmptyChannelError(Exception):
    """A channel was read before anything was written to it."""


class EmptyInputError(Exception):
    """A run was given no input and has no checkpoint to continue from."""


class TaskNotFound(Exception):
    """No task has the given id."""


class ThreadConflictError(Exception):
    """Another run or edit moved the thread first. What it saved stands; this call's does not."""

    def __init__(self, message: str, thread_id: str = "") -> None:
        super().__init__(message)
        self.thread_id = thread_id


class LateAnswerError(ThreadConflictError):
    """An answer came after its question had timed out, so it was not used."""


class WaitTimeoutError(TimeoutError):
    """Raised inside a node whose wait timed out and has no `default`."""


class InboxFullError(Exception):
    """A thread has too many undelivered events to take another."""


class CheckpointNotFoundError(LookupError):
    """The thread or checkpoint to continue from is not stored."""


class MigrationError(Exception):
    """A thread cannot be brought to the version of the graph. It is left as it was."""


class StrandedThreadError(MigrationError):
    """The thread waits for a node, join or question that the graph no longer has."""


class StorageError(Exception):
    """The database could not be opened, read or written."""


class CorruptDataError(StorageError):
    """Stored bytes fail their checksum or cannot be decoded."""


class FormatVersionError(StorageError):
    """The data was stored by a newer stepgraph than this one."""


class UnsavableValueError(TypeError):
    """A value would not come back from storage as it is, so it was not saved."""


class MessageEditedError(RuntimeError):
    """An old message was edited in place, under a saver with `immutable_messages="check"`."""


class UnknownInterruptError(Exception):
    """An answer does not match the pending interrupts. Nothing was written."""

    def __init__(
        self,
        message: str,
        *,
        reason: Literal["not_pending", "empty_map", "ambiguous"],
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids = tuple(interrupt_ids)
        self.pending_ids = tuple(pending_ids)


class GraphBubbleUp(Exception):
    """Control flow that travels as an exception. Code that catches broadly must re-raise it."""


class GraphInterrupt(GraphBubbleUp):
    """Carries a pause up to the root graph, which catches it."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)


class NodeInterrupt(GraphInterrupt):
    """Deprecated: call `stepgraph.types.interrupt` instead."""

    def __init__(self, value: Any, id: str | None = None) -> None:
        renamed("NodeInterrupt", "stepgraph.types.interrupt")
        super().__init__([Interrupt(value) if id is None else Interrupt(value, id)])


class ParentCommand(GraphBubbleUp):
    """Carries a `Command` up to the graph it is addressed to."""

    args: tuple[Command[Any]]

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp):
    """The run stopped between two steps because it was asked to. `invoke(None)` continues it."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(f"The run was drained: {reason}")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an `error_handler` is told: the node that failed, and its exception."""

    node: str
    error: BaseException


class NodeCancelledError(Exception):
    """A node raised `asyncio.CancelledError` although nobody cancelled the run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        super().__init__(message or f"Node {node!r} raised asyncio.CancelledError by itself.")
        self.node = node


class NodeTimeoutError(Exception):
    """One attempt of a node ran past its `run_timeout`, or was silent past its `idle_timeout`."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        limit = idle_timeout if kind == "idle" else run_timeout
        if limit is None:
            raise ValueError(f"kind={kind!r} needs {kind}_timeout.")
        super().__init__(
            f"Node {node!r} passed its {kind} timeout of {limit:.3f}s after {elapsed:.3f}s."
        )
        self.node = node
        self.elapsed = elapsed
        self.kind = kind
        self.timeout = limit
        self.idle_timeout = idle_timeout
        self.run_timeout = run_timeout


_INVALID_RESUME = "_stepgraph_invalid_resume"


def is_invalid_resume(error: BaseException) -> bool:
    """Tell whether `error`, or its cause, is an answer failing its `response_schema`."""
    cause: BaseException | None = error
    while cause is not None and not hasattr(cause, _INVALID_RESUME):
        cause = cause.__cause__
    return cause is not None


def mark_invalid_resume(error: BaseException) -> None:
    """Make `is_invalid_resume` true of `error`."""
    setattr(error, _INVALID_RESUME, True)


def suggest(name: object, known: Iterable[str]) -> str:
    """Return ` Did you mean 'x'?` for the known name nearest to `name`, or nothing."""
    nearest = get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
