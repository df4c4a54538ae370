"""A stored checkpoint as users see it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.constants import CONF, RETURN, ROOT
from stepgraph.engine.answers import Answers
from stepgraph.engine.migration import version_of
from stepgraph.engine.outcomes import Outcome, read_outcomes
from stepgraph.engine.parallel import reuse_finished
from stepgraph.engine.plan import Keys, Write
from stepgraph.engine.run import Run
from stepgraph.engine.stored import due_in, is_state_key, state_in
from stepgraph.engine.task import Task, due_tasks
from stepgraph.engine.upgrade import Upgrade, restore
from stepgraph.types import PregelTask, StateSnapshot
from stepgraph.types.values import interrupt_id


def snapshot(run: Run, saved: CheckpointTuple, *, is_live: bool) -> StateSnapshot:
    """Describe a checkpoint.

    Args:
        is_live: Whether to show the thread as it stands, with its finished tasks' writes applied
            and only its open questions, or the checkpoint as it was.
    """
    if not is_live and version_of(saved.checkpoint["channel_values"]) != run.settings.plan.version:
        return _of_other_version(run, saved)
    restore(run, saved)
    tasks = due_tasks(run.position)
    listed = _as_added(run, tasks)
    answers, keys = Answers(run.position.outcomes), run.settings.output_keys
    described = tuple(describe(task, keys, answers if is_live else None) for task in listed)
    if answers.ended and not is_live:
        described = tuple(
            t._replace(interrupts=answers.as_history(t.id, t.interrupts)) for t in described
        )
    values = run.position.state.read(run.settings.output_keys)
    unfinished = reuse_finished(listed) if is_live else listed
    if not unfinished:
        unfinished = listed  # the step has not been merged, so the thread has not moved on
    elif len(unfinished) < len(tasks):
        with suppress(Exception):  # writes that cannot be merged must not hide the thread
            run.position.state.advance([task for task in tasks if task.is_reused])
            values = run.position.state.read(run.settings.output_keys)
    return _snapshot(saved, values, [task.node.name for task in unfinished], described)


def _of_other_version(run: Run, saved: CheckpointTuple) -> StateSnapshot:
    """Describe a past checkpoint with the keys and the names of nodes that it had."""
    former, channels = Upgrade(run, saved).former, saved.checkpoint["channel_values"]
    run.position.outcomes = read_outcomes(saved.pending_writes)
    values = state_in(channels)
    # Reducers' empty values are not stored. They are today's, unless a key may have been renamed.
    gone = {type(value) for key, value in values.items() if key not in run.settings.plan.channels}
    values = {
        k: v for k, v in state_in(run.position.state.values).items() if type(v) not in gone
    } | values
    keys = run.settings.output_keys
    if not isinstance(keys, str):
        keys = [*values, *filter(is_state_key, (w[1] for w in saved.pending_writes or ()))]
    tasks = _as_added(run, due_tasks(run.position))
    described = tuple(describe(former[task.path], keys) for task in tasks)
    names = [task.name for task in described]
    return _snapshot(saved, values.get(ROOT, values), names or sorted(due_in(channels)), described)


def _snapshot(
    saved: CheckpointTuple, values: Any, names: Sequence[str], tasks: tuple[PregelTask, ...]
) -> StateSnapshot:
    parents = saved.metadata.get("parents")
    return StateSnapshot(
        values,
        tuple(names),
        cast(RunnableConfig, with_checkpoint_map(saved.config, parents)),
        saved.metadata,
        saved.checkpoint["ts"],
        with_checkpoint_map(saved.parent_config, parents),
        tasks,
        tuple(each for task in tasks for each in task.interrupts),
    )


def _as_added(run: Run, tasks: list[Task]) -> list[Task]:
    """Order tasks as a snapshot lists them: `Send`s, then nodes as they were added to the graph."""
    if len(tasks) < 2:
        return tasks
    places = {name: place for place, name in enumerate(run.settings.plan.nodes)}
    return sorted(tasks, key=lambda task: places[task.node.name] if task.index is None else -1)


def describe(task: Task, keys: Keys, answers: Answers | None = None) -> PregelTask:
    """Describe a task. With `answers`, only the questions that are still open are listed."""
    outcome, thread_id = task.outcome or Outcome(), task.position.settings.thread_id
    questions = outcome.interrupts
    if answers is not None and questions:
        answered = {interrupt_id(task.ns, position) for position in range(len(outcome.resume))}
        questions = [each for each in answers.pending(outcome) if each.id not in answered]
    state: RunnableConfig | None = None
    if task.node.subgraphs:
        state = {CONF: {"thread_id": thread_id, "checkpoint_ns": task.ns}}
    result = _result(outcome.writes, keys) if outcome.writes else None
    return PregelTask(
        task.id, task.node.name, task.path, outcome.error, tuple(questions), state, result
    )


def _result(writes: Sequence[Write], keys: Keys) -> Any:
    by_key = dict(writes)
    if RETURN in by_key:
        return by_key[RETURN]
    return by_key.get(keys) if isinstance(keys, str) else written(writes, keys)


def written(writes: Sequence[Write], keys: Collection[str]) -> dict[str, Any]:
    """Return the writes to `keys` as a dict. Several to one key go under `"$writes"`."""
    grouped: dict[str, list[Any]] = {}
    for key, value in writes:
        if key in keys:
            grouped.setdefault(key, []).append(value)
    return {key: each[0] if len(each) == 1 else {"$writes": each} for key, each in grouped.items()}


def with_checkpoint_map(config: RunnableConfig | None, parents: Any) -> RunnableConfig | None:
    """Add to a subgraph checkpoint's config the checkpoints of the graphs around it."""
    if config is None or not parents:
        return config
    own = config[CONF]
    chain = {**parents, own["checkpoint_ns"]: own["checkpoint_id"]}
    return {**config, CONF: {**own, "checkpoint_map": chain}}
