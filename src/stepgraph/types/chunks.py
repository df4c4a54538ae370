"""The shapes of stream chunks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Literal, NotRequired, TypeAlias

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from typing_extensions import TypeAliasType, TypedDict

from stepgraph.types.results import StateSnapshot
from stepgraph.types.values import Interrupt
from stepgraph.typing import OutputT, StateT

StreamMode: TypeAlias = Literal[
    "values", "updates", "checkpoints", "tasks", "debug", "messages", "custom", "tools"
]
StreamWriter: TypeAlias = Callable[[Any], None]


class _ToolStarted(TypedDict):
    event: Literal["tool-started"]
    tool_call_id: str
    tool_name: str
    input: NotRequired[dict[str, Any]]


class _ToolOutput(TypedDict):
    event: Literal["tool-output-delta"]
    tool_call_id: str
    delta: Any


class _ToolFinished(TypedDict):
    event: Literal["tool-finished"]
    tool_call_id: str
    output: Any


class _ToolFailed(TypedDict):
    event: Literal["tool-error"]
    tool_call_id: str
    message: str


ToolsPayload: TypeAlias = _ToolStarted | _ToolOutput | _ToolFinished | _ToolFailed


class TaskPayload(TypedDict):
    """A task is about to start."""

    id: str
    name: str
    input: Any
    triggers: list[str]
    metadata: NotRequired[dict[str, Any]]


class TaskResultPayload(TypedDict):
    """A task finished, failed or paused."""

    id: str
    name: str
    error: str | None
    interrupts: list[dict[str, Any]]
    result: dict[str, Any]


class CheckpointTask(TypedDict):
    """One of the tasks that a checkpoint leads to."""

    id: str
    name: str
    error: NotRequired[str]
    result: NotRequired[Any]
    interrupts: NotRequired[list[dict[str, Any]]]
    state: StateSnapshot | RunnableConfig | None


class CheckpointPayload(TypedDict, Generic[StateT]):
    """A checkpoint was made."""

    config: RunnableConfig | None
    metadata: dict[str, Any]
    values: StateT
    next: list[str]
    parent_config: RunnableConfig | None
    tasks: list[CheckpointTask]


class DebugPayload(TypedDict, Generic[StateT]):
    """A task or checkpoint payload with its step and time."""

    step: int
    timestamp: str
    type: Literal["checkpoint", "task", "task_result"]
    payload: CheckpointPayload[StateT] | TaskPayload | TaskResultPayload


class _Part(TypedDict):
    ns: tuple[str, ...]


class ValuesStreamPart(_Part, Generic[OutputT]):
    """The whole state after a step."""

    type: Literal["values"]
    data: OutputT
    interrupts: tuple[Interrupt, ...]


class UpdatesStreamPart(_Part):
    """What one node wrote, under its name."""

    type: Literal["updates"]
    data: dict[str, Any]


class MessagesStreamPart(_Part):
    """A token or message, and the metadata of the node it came from."""

    type: Literal["messages"]
    data: tuple[AnyMessage, dict[str, Any]]


class CustomStreamPart(_Part):
    """What a node gave to its stream writer."""

    type: Literal["custom"]
    data: Any


class CheckpointStreamPart(_Part, Generic[StateT]):
    """A new checkpoint."""

    type: Literal["checkpoints"]
    data: CheckpointPayload[StateT]


class TasksStreamPart(_Part):
    """A task's start or end."""

    type: Literal["tasks"]
    data: TaskPayload | TaskResultPayload


class DebugStreamPart(_Part, Generic[StateT]):
    """A task's start or end, or a new checkpoint."""

    type: Literal["debug"]
    data: DebugPayload[StateT]


class ToolsStreamPart(_Part):
    """A tool call's start, partial output, end or error."""

    type: Literal["tools"]
    data: ToolsPayload


StreamPart = TypeAliasType(
    "StreamPart",
    ValuesStreamPart[OutputT]
    | UpdatesStreamPart
    | MessagesStreamPart
    | CustomStreamPart
    | CheckpointStreamPart[StateT]
    | TasksStreamPart
    | DebugStreamPart[StateT]
    | ToolsStreamPart,
    type_params=(StateT, OutputT),
)
