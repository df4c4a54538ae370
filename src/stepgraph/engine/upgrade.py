"""Upgrading a thread that an older version of its graph saved.

Reading such a thread upgrades it in memory. Going on with it first stores the result as a
checkpoint of its own, to which the pending tasks move with their scopes. So no older checkpoint
changes, and no question changes its id.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from typing import Any

from stepgraph.channels.base import MISSING
from stepgraph.channels.binop import BinaryOperatorAggregate
from stepgraph.channels.delta import is_backlog
from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.serde.capture import private_copy, unchanged
from stepgraph.constants import (
    FIRST_NAMES,
    NO_WRITES,
    NULL_TASK_ID,
    ROOT,
    TASK_SCOPES,
    UPGRADED_FROM,
    VERSION,
)
from stepgraph.engine.migration import version_of
from stepgraph.engine.outcomes import read_outcomes
from stepgraph.engine.plan import Write
from stepgraph.engine.renaming import Renaming
from stepgraph.engine.run import Run
from stepgraph.engine.stored import is_state_key, started_by, state_in
from stepgraph.engine.task import Task, due_tasks, new_task
from stepgraph.errors import MigrationError, suggest


def restore(run: Run, saved: CheckpointTuple | None) -> None:
    """Move the run to a checkpoint, upgraded if it is older than the graph, or to no checkpoint."""
    version = run.settings.plan.version
    if saved is not None and version_of(saved.checkpoint["channel_values"]) != version:
        Upgrade(run, saved).apply()
        return
    run.position.take(saved, keeps_versions=run.recorder is not None or saved is not None)
    if saved is None and version > 1:
        run.position.state.put_hidden(VERSION, version)


class Upgrade:
    """Brings one checkpoint to the version of the run's graph.

    Attributes:
        former: For the path of each pending task, that task as the older graph knew it.
    """

    def __init__(self, run: Run, saved: CheckpointTuple) -> None:
        self._position, self._recorder, self._original = run.position, run.recorder, saved
        self._plan, self._thread = run.settings.plan, repr(run.settings.thread_id)
        self._stored = saved.checkpoint["channel_values"]
        self._version = version_of(self._stored)
        self._steps = {n: each for n, each in self._plan.migrations.items() if n > self._version}
        self._names = Renaming.composed([each.renamed_nodes for each in self._steps.values()])
        self._saved = self._names.of_checkpoint(saved)
        self._writes: dict[str, list[Write]] = {}
        for task_id, channel, value in self._saved.pending_writes or ():
            self._writes.setdefault(task_id, []).append((channel, value))
        self._take({})
        self.former = {task.path: self._former(task) for task in due_tasks(run.position)}

    def apply(self) -> None:
        """Give the run the upgraded checkpoint, and store that if the run stores anything."""
        position, plan, recorder = self._position, self._plan, self._recorder
        if self._version > plan.version:
            raise MigrationError(
                f"Thread {self._thread} was saved by version {self._version} of its graph, and "
                f"this is version {plan.version}. Run it with the newer code."
            )
        channels = self._saved.checkpoint["channel_values"]
        state = self._upgraded_state(state_in(channels))
        self._take(state)
        versions = position.state.versions
        assert versions is not None
        renamed = self._names.changed_channels(self._original.checkpoint["channel_versions"])
        versions.bump(renamed, state.keys() | state_in(channels).keys())
        versions.ran.update(*self._names.items())
        position.state.put_hidden(VERSION, plan.version)
        position.state.put_hidden(FIRST_NAMES, position.first_names)
        if recorder is not None:
            recorder.next_checkpoint("update")
            recorder.metadata[UPGRADED_FROM] = self._version  # type: ignore[typeddict-unknown-key]
        tasks = self._move_tasks()
        if recorder is not None:
            recorder.store_checkpoint()
            for task_id, writes in self._writes.items():
                task = tasks.get(task_id)
                recorder.add_writes(task_id, writes, *(task.node.name, task.path) if task else ())

    def _take(self, state: dict[str, Any]) -> None:
        """Restore the run with `state`, and with the jumps of a caller's `Command`."""
        checkpoint = self._saved.checkpoint.copy()
        others = {k: v for k, v in checkpoint["channel_values"].items() if not is_state_key(k)}
        checkpoint["channel_values"] = others | state
        jumps = [
            (NULL_TASK_ID, channel, value)
            for channel, value in self._writes.get(NULL_TASK_ID, ())
            if not is_state_key(channel)
        ]
        self._position.take(self._saved._replace(checkpoint=checkpoint, pending_writes=jumps))

    def _former(self, task: Task) -> Task:
        """A task's id comes from its node's name and triggers, which may both have changed."""
        undo, versions = self._names.undone(), self._original.checkpoint["channel_versions"]
        name = undo.node(task.node.name)

        def triggered_by(channels: Iterable[str]) -> Task:
            node = copy(task.node)
            node.name, node.triggers = name, sorted(channels)
            found = new_task(self._position, node)
            found.index = task.index
            return found

        former = triggered_by(map(undo.channel, task.node.triggers))
        scopes = self._stored.get(TASK_SCOPES, {})
        if former.id not in self._writes and task.index is None:
            other = triggered_by(each for each in versions if started_by(each) == name)
            former = other if other.id in self._writes or other.id in scopes else former
        if (scope := scopes.get(former.id)) is not None:
            former.carry(scope)
        task.carried = former.scope
        former._ns = task.ns
        return former

    def _move_tasks(self) -> dict[str, Task]:
        """Hand what the former tasks did to those that the run's checkpoint now leads to."""
        position = self._position
        tasks = {task.id: task for task in due_tasks(position) if task.path in self.former}
        new_ids = {self.former[task.path].id: task_id for task_id, task in tasks.items()}
        self._writes.pop(NULL_TASK_ID, None)
        self._writes = {new_ids.get(old, old): writes for old, writes in self._writes.items()}
        scopes = {task_id: list(self.former[task.path].scope) for task_id, task in tasks.items()}
        position.state.put_hidden(TASK_SCOPES, scopes or None)
        position.outcomes = read_outcomes(
            (key, *w) for key, each in self._writes.items() for w in each
        )
        return tasks

    def _upgraded_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the new state. Of the finished tasks' writes, those that it alters go into it.

        The others stay with their tasks until the step ends, as they would have.
        """
        state = self._folded(state, self._writes.get(NULL_TASK_ID, ()))
        if all(step.state is None for step in self._steps.values()):
            return state
        in_order = sorted(self.former.values(), key=lambda task: task.index is not None)
        finished = [task.id for task in in_order if task.id in self._writes]
        writes = [w for each in finished for w in self._writes[each] if is_state_key(w[0])]
        before = {key: state.get(key, MISSING) for key, _ in writes}
        state |= {key: deepcopy(value) for key, value in before.items() if value is not MISSING}
        state = self._folded(state, deepcopy(writes))
        given = {key: private_copy(state[key]) for key in before}
        for number, step in self._steps.items():
            if step.state is not None and state:
                state = self._migrated(number, step.state, state)
        self._check_keys(state)
        kept = {key for key in before if key in state and unchanged(state[key], given[key])}
        for each in finished:
            left = [w for w in self._writes[each] if w[0] in kept or w[0] not in before]
            self._writes[each] = left if len(left) == len(self._writes[each]) else _done(left)
        state |= {key: before[key] for key in kept}
        return {key: value for key, value in state.items() if value is not MISSING}

    def _folded(self, state: dict[str, Any], writes: Sequence[Write]) -> dict[str, Any]:
        channels = self._plan.channels
        for key, value in state.items():
            if is_backlog(value) and key in channels:
                state[key] = channels[key].from_checkpoint(value).checkpoint()
        for key, value in writes:
            if is_state_key(key):
                channel = self._old_channel(key, key in state)
                channel = channel.from_checkpoint(state.get(key, MISSING))
                channel.update([value])
                state[key] = channel.checkpoint()
        return state

    def _old_channel(self, key: str, has_value: bool) -> Any:
        for step in self._steps.values():
            if key in step.old_reducers:
                return BinaryOperatorAggregate(Any, step.old_reducers[key] or _latest)
        if key in self._plan.channels:
            return self._plan.channels[key]
        if has_value:
            raise MigrationError(
                f"Thread {self._thread} has a write to {key!r} that is not merged yet, "
                "and the graph no longer has that key. Give the Migration "
                f"old_reducers={{{key!r}: reducer}}, with None if it had none."
            )
        return BinaryOperatorAggregate(Any, _latest)

    def _migrated(
        self, number: int, migrate: Callable[[Any], Any], state: dict[str, Any]
    ) -> dict[str, Any]:
        which = f"The migration to version {number} of thread {self._thread}"
        try:
            result = {ROOT: migrate(state[ROOT])} if ROOT in state else migrate(state)
        except Exception as error:
            raise MigrationError(f"{which} failed: {error!r}.") from error
        if not isinstance(result, Mapping):
            raise MigrationError(f"{which} returned {result!r:.200}, not the new state as a dict.")
        return dict(result)

    def _check_keys(self, state: Mapping[str, Any]) -> None:
        plan = self._plan
        written = (key for writes in self._writes.values() for key, _ in writes)
        for key in state.keys() - {*self._stored, *written}:
            if key not in plan.channels or not is_state_key(key):
                raise MigrationError(
                    f"The migrations of thread {self._thread} gave it the key {key!r}, "
                    f"which is not in the state.{suggest(key, state_in(plan.channels))}"
                )


def _latest(current: Any, update: Any) -> Any:
    return update


def _done(writes: list[Write]) -> list[Write]:
    """Only writes show that a task has finished, so it must keep one."""
    return [*writes, (NO_WRITES, None)]
