"""A thread as its saver alone can tell it, for the commands that are given no graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from stepgraph.checkpoint import CheckpointHeader, Saver, TaskInfo
from stepgraph.checkpoint.base.records import checkpoint_config
from stepgraph.constants import END, INTERRUPT, RESUME, ROOT
from stepgraph.engine.answers import Answers
from stepgraph.engine.outcomes import read_outcomes
from stepgraph.engine.stored import due_in, state_in
from stepgraph.types import PregelTask, StateSnapshot


class NodeRun(NamedTuple):
    """One run of a node. `duration` is in seconds, and unknown in an imported thread."""

    node: str
    status: Literal["finished", "paused", "failed", "cancelled"]
    duration: float | None
    error: str | None


def runs_from(saver: Saver, header: CheckpointHeader) -> list[NodeRun]:
    """Return the nodes that ran from a checkpoint."""
    tasks = saver.get_tasks(checkpoint_config(header.thread_id, header.namespace, header.id))
    return [_node_run(task) for task in tasks if task.node]


def _node_run(task: TaskInfo) -> NodeRun:
    written = {channel for channel, _ in task.writes}
    error = _text_of(task.error)
    status: Any = "finished"
    if written <= {INTERRUPT, RESUME}:
        status = "paused" if error is None else "failed"
    if error and error.startswith("CancelledError("):  # With its run, or as a sibling failed.
        status, error = "cancelled" if status == "failed" else status, None
    return NodeRun(task.node, status, task.duration, error)


def _text_of(error: Any) -> str | None:
    return repr(error) if isinstance(error, BaseException) else error and str(error)


def snapshot(saver: Saver, thread_id: str, checkpoint_id: str | None) -> StateSnapshot | None:
    """Describe a checkpoint. With no reducers at hand, an unfinished step's writes are left out."""
    place = {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": checkpoint_id}
    saved = saver.get_tuple({"configurable": place})
    if saved is None:
        return None
    channels = saved.checkpoint["channel_values"]
    outcomes = read_outcomes(saved.pending_writes)
    answers = Answers(outcomes)
    tasks = []
    for task in saver.get_tasks(saved.config):
        if task.node and (outcome := outcomes.get(task.id)) is not None:
            asked = tuple(outcome.interrupts) if checkpoint_id else answers.pending(outcome)
            error = None if outcome.writes else outcome.error
            tasks.append(PregelTask(task.id, task.node, (task.path,), error, asked))
    return StateSnapshot(
        _values(channels),
        tuple(due_in(channels)),
        saved.config,
        saved.metadata,
        saved.checkpoint["ts"],
        saved.parent_config,
        tuple(tasks),
        tuple({each.id: each for task in tasks for each in task.interrupts}.values()),
    )


def _values(channels: Mapping[str, Any]) -> Any:
    for whole in (ROOT, END):  # A state that is no dict, and an entrypoint's result.
        if whole in channels:
            return channels[whole]
    return state_in(channels)
