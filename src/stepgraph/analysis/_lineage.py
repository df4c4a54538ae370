"""Telling from a task's stored row what kind of task it was."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, TypeVar

from stepgraph.checkpoint.core.format import ORDINARY
from stepgraph.checkpoint.core.reader import Slot
from stepgraph.constants import NULL_TASK_ID, PULL, PUSH

T = TypeVar("T")

_PAGE: Final = 256
_HANDLER: Final = ", node_error_handler, 0000000000"


def in_pages(items: Iterable[T]) -> Iterator[Sequence[T]]:
    """Group items, so that each group's segments take one request."""
    remaining = iter(items)
    while page := list(islice(remaining, _PAGE)):
        yield page


def is_command(slot: Slot) -> bool:
    """Tell whether a slot holds the writes of a caller's `Command`."""
    return slot.task_id == NULL_TASK_ID and slot.letter == ORDINARY


def step_path(slot: Slot) -> str | None:
    """Return the path of the step's task that a slot is of, or whose error it handled.

    Calls that a node makes have none: what they write is among the writes of the node.
    """
    is_of_step = slot.path.startswith((f"~{PULL}, ", f"~{PUSH}, 0"))
    return slot.path.removesuffix(_HANDLER) if is_of_step else None


def node_of(slot: Slot) -> str:
    """Return a task's node. LangGraph stores only the path, which for a `Send` has no name."""
    return slot.row.node or slot.path.partition(f"~{PULL}, ")[2] or "Send"
