"""A thread's checkpoints as a tree, in which only forks are indented."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stepgraph.cli.output import Part, brief

if TYPE_CHECKING:
    from stepgraph._task_status import TaskStatus
    from stepgraph.checkpoint import CheckpointHeader


def branches(
    headers: Sequence[CheckpointHeader], head_id: str | None
) -> Iterator[tuple[str, CheckpointHeader]]:
    """Yield each checkpoint after its parent, with the lines that go to its left.

    Args:
        headers: Oldest first.
        head_id: This checkpoint and its ancestors are not indented.
    """
    by_id = {header.id: header for header in headers}
    trunk = set()
    while head_id in by_id:
        trunk.add(head_id)
        head_id = by_id[head_id].parent_id
    children: dict[str | None, list[CheckpointHeader]] = {}
    for header in sorted(headers, key=lambda each: each.id in trunk):
        children.setdefault(header.parent_id if header.parent_id in by_id else None, []).append(
            header
        )
    stack: list[tuple[str, str, CheckpointHeader]] = []

    def push(parent_id: str | None, margin: str) -> None:
        *forks, straight = children[parent_id]
        stack.append((margin, margin, straight))
        stack.extend((f"{margin}├─", f"{margin}│ ", fork) for fork in reversed(forks))

    if headers:
        push(None, "")
    while stack:
        lines, margin, header = stack.pop()
        yield lines, header
        if header.id in children:
            push(header.id, margin)


def describe(runs: Sequence[TaskStatus]) -> Iterator[Part]:
    """Yield the text for a step's nodes. Runs of one node are grouped, with the longest time."""
    groups: dict[tuple[str, str, str | None], list[TaskStatus]] = {}
    for run in runs:
        groups.setdefault((run.node, run.status, run.error), []).append(run)
    for number, ((node, status, error), alike) in enumerate(groups.items()):
        yield ", " if number else ""
        yield (node if len(alike) == 1 else f"{node} ×{len(alike)}", "bold")
        if durations := [run.duration for run in alike if run.duration is not None]:
            longest = max(durations)
            yield (f" {longest * 1000:.1f} ms" if longest < 1 else f" {longest:.2f} s", "dim")
        if status in ("paused", "cancelled"):
            yield (f" {status}", "yellow")
        elif error is not None:
            yield (f" {'failed:' if status == 'failed' else 'after'} {brief(error)}", "red")
