"""What an import or an export did."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from stepgraph.errors import (
    CorruptDataError,
    StorageError,
    ThreadConflictError,
    UnsavableValueError,
)

Progress: TypeAlias = Callable[[int, int], object]
"""Called with how many threads or items are done, and how many there are."""


class NothingToImportError(StorageError):
    """The database has none of LangGraph's tables for what was to be imported."""


class Loss(NamedTuple):
    """Something that the other side does not get exactly.

    Attributes:
        owner: The thread's id, or the item's namespace and key.
        place: The key and the path within its value, at the first place where this was met.
        reason: What the value was, and what it became.
    """

    owner: str
    place: str
    reason: str


@dataclass
class Report:
    """The outcome of an import or an export.

    Attributes:
        moved: How many threads or items were written.
        skipped: How many the other side already had, or had deleted.
        deleted: How many an export removed, because they were deleted here.
        failed: Why each of these threads or items was left as it was.
    """

    moved: int = 0
    skipped: int = 0
    deleted: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)


def move_each(
    report: Report,
    thread_ids: Sequence[str],
    move: Callable[[str], bool],
    progress: Progress | None,
) -> Report:
    """Call `move` on each thread and count the outcomes. A failure does not stop the others."""
    if isinstance(thread_ids, str):  # Iterating a string would treat each letter as an id.
        raise TypeError(f"thread_ids is a list of ids: pass [{thread_ids!r}].")
    for done, thread_id in enumerate(thread_ids, 1):
        try:
            if move(thread_id):
                report.moved += 1
            else:
                report.skipped += 1
        except (CorruptDataError, ThreadConflictError, UnsavableValueError, LookupError) as error:
            report.failed[thread_id] = str(error)
        if progress is not None:
            progress(done, len(thread_ids))
    return report
