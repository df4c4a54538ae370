"""Reads a thread from its saver alone, for the commands that are given no graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepgraph._task_status import TaskStatus, task_status
from stepgraph.checkpoint import CheckpointHeader, Saver
from stepgraph.checkpoint.base.records import checkpoint_config
from stepgraph.constants import END, ROOT
from stepgraph.engine.answers import Answers
from stepgraph.engine.outcomes import read_outcomes
from stepgraph.engine.stored import due_in, state_in
from stepgraph.types import PregelTask, StateSnapshot


def runs_from(saver: Saver, header: CheckpointHeader) -> list[TaskStatus]:
    """Return the nodes that ran from a checkpoint."""
    tasks = saver.get_tasks(checkpoint_config(header.thread_id, header.namespace, header.id))
    return [task_status(task) for task in tasks if task.node]


def snapshot(saver: Saver, thread_id: str, checkpoint_id: str | None) -> StateSnapshot | None:
    """Describe a checkpoint. An unfinished step's writes need reducers, so they are left out."""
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
            asked = (
                answers.as_history(task.id, outcome.interrupts)
                if checkpoint_id
                else answers.pending(outcome)
            )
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
