"""What our savers tell about threads, checkpoints and tasks beyond LangGraph's interface."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepgraph.checkpoint.base.records import CheckpointMetadata
from stepgraph.checkpoint.journal import ThreadStatus


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    """A stored thread.

    Attributes:
        status: How its last run ended. A run that was killed leaves it `"running"`.
        checkpoint_id: Its latest root checkpoint.
        metadata: The strings and numbers in its runs' metadata, each as it was last given,
            and over those any metadata that the server keeps for it.
        cursor: Pass it to `list_threads` to list the threads after this one.
        due: The earliest deadline of its waits, if it has stopped at any.
        awaited_events: The names of the events that it waits for.
    """

    thread_id: str
    status: ThreadStatus
    checkpoint_id: str | None
    created_at: datetime
    updated_at: datetime
    metadata: dict[str, Any]
    cursor: str
    due: datetime | None = None
    awaited_events: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CheckpointHeader:
    """A checkpoint without its values. `created_at` is in ISO 8601, as a snapshot's is."""

    thread_id: str
    namespace: str
    id: str
    parent_id: str | None
    created_at: str
    metadata: CheckpointMetadata


@dataclass(frozen=True, slots=True)
class TaskInfo:
    """A task that ran from a checkpoint.

    Attributes:
        node: Empty if the task was stored with a plain `put_writes`.
        duration: In seconds; `None` if no node ran.
        error: What it last failed with, even if it has finished since.
        writes: Each channel and value, interrupts and answers included.
        gotos: How many of the writes that start a node came from the node's own `Command`. Those
            of its edges and routers follow them.
    """

    id: str
    node: str
    path: str
    duration: float | None
    error: Any
    writes: list[tuple[str, Any]]
    gotos: int = 0


@dataclass(frozen=True, slots=True)
class Damage:
    """The first fault that `verify` found in a thread."""

    thread_id: str
    problem: str
