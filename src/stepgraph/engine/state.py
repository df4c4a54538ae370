"""The channels of one run, and how a step's writes are merged into them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, TypeAlias

from stepgraph.channels.base import MISSING, BaseChannel, too_many_writes
from stepgraph.channels.binop import Reduced, is_add_messages
from stepgraph.checkpoint.base.records import ChannelVersions, Checkpoint
from stepgraph.constants import BRANCH_PREFIX, TASKS, WRITE_LOG
from stepgraph.engine.copies import CONTAINERS, copied, copied_with_models
from stepgraph.engine.plan import OBJECT, PLAIN, SENDS, SIGNAL, Keys, Plan, Write
from stepgraph.types import Send

# For each key, a channel with one task's writes reduced into it, and how many writes those were.
Previews: TypeAlias = dict[str, tuple[int, BaseChannel]]
# `engine.task` defines these two, and imports this module.
Task: TypeAlias = Any
Attempt: TypeAlias = Any


class Versions:
    """What a checkpoint holds besides the live channels. A run with no saver keeps none of it.

    `changed` and `ran` name what differs from the last checkpoint handed to the journal.
    """

    def __init__(self, following: Callable[[Any, None], Any]) -> None:
        self.following = following
        self.stored: dict[str, Any] = {}
        self.of_channels: ChannelVersions = {}
        self.seen: dict[str, ChannelVersions] = {}
        self.latest: Any = None
        self.changed: set[str] = set()
        self.ran: set[str] = set()

    def bump(self, *groups: Iterable[str]) -> None:
        """Give the channels one new version."""
        version = self.latest = self.following(self.latest, None)
        for names in groups:
            for name in names:
                self.of_channels[name] = version
                self.changed.add(name)

    def note_run(self, node: str, triggers: Iterable[str]) -> None:
        """Record that `node` has seen the present versions of its triggers."""
        seen = self.seen.setdefault(node, {})
        for name in triggers:
            if name in self.of_channels:
                seen[name] = self.of_channels[name]
        self.ran.add(node)

    def is_news(self, channel: str, node: str) -> bool:
        """Tell whether `channel` has changed since `node` last ran."""
        version: Any = self.of_channels.get(channel)
        seen = self.seen.get(node, {}).get(channel)
        return version is not None and (seen is None or version > seen)


class State:
    """The values of a run's channels. Each operation costs what it touches.

    Attributes:
        values: Every readable channel but the signals.
        signals: The edges taken in the last step.
        objects: The channel objects that have been needed so far.
        updated: The keys that the last writes left with a new value.
        log: Every write that a node has made to a key in this call, if anyone wants them.
        is_branch: Whether this is a branch's view, whose writes the run's own state merges again.
    """

    is_branch = False

    def __init__(
        self, plan: Plan, versions: Versions | None, checkpoint: Checkpoint | None = None
    ) -> None:
        self.plan = plan
        self.versions = versions
        self.values: dict[str, Any] = {}
        self.signals: set[str] = set()
        self.sends: list[Send] = []
        self.objects: dict[str, BaseChannel] = {}
        self.updated: set[str] = set()
        self.log: list[Write] | None = None
        self._expiring: set[str] = set()
        self._waiting: set[str] = set()
        if checkpoint is not None and versions is not None:
            self._restore(checkpoint, versions)
        for name in plan.eager:
            if name not in self.objects:
                self._install(name, plan.channels[name].from_checkpoint(MISSING))

    def _restore(self, checkpoint: Checkpoint, versions: Versions) -> None:
        versions.stored = dict(checkpoint["channel_values"])
        versions.of_channels = dict(checkpoint["channel_versions"])
        versions.seen = {node: dict(row) for node, row in checkpoint["versions_seen"].items()}
        versions.latest = max(versions.of_channels.values(), default=None)
        self.log = versions.stored.get(WRITE_LOG)
        for name, value in versions.stored.items():
            kind = self.plan.kinds.get(name)
            if kind is PLAIN:
                self.values[name] = value
            elif kind is OBJECT:
                self._install(name, self.plan.channels[name].from_checkpoint(value))
            elif kind is SENDS:
                self.sends = list(value)
            elif name.startswith(BRANCH_PREFIX):
                self.signals.add(name)

    def _install(self, name: str, channel: BaseChannel) -> bool:
        """Index a channel object that is new or has changed; tell whether it has a value."""
        self.objects[name] = channel
        if name in self.plan.finishing:
            self._waiting.add(name)
        if not channel.is_available():
            self.values.pop(name, None)
            self._expiring.discard(name)
            return False
        self.values[name] = channel.get()
        if name in self.plan.expiring:
            self._expiring.add(name)
        return True

    def _object(self, name: str) -> BaseChannel:
        found = self.objects.get(name)
        return self.plan.channels[name].from_checkpoint(MISSING) if found is None else found

    def read(self, keys: Keys) -> Any:
        """Return one channel's value, or a dict of those of `keys` that have one."""
        values = self.values
        if isinstance(keys, str):
            return values.get(keys)
        found = {}
        for key in keys:  # before Python 3.12, a comprehension costs a call
            if key in values:
                found[key] = values[key]
        return found

    def stored_form(self, name: str) -> Any:
        """Return what a checkpoint holds for a channel, or `MISSING`."""
        kind = self.plan.kinds.get(name)
        if kind is PLAIN:
            return self.values.get(name, MISSING)
        if kind is OBJECT:
            return self._object(name).checkpoint()
        if kind is SENDS:
            return self.sends
        if self.versions is not None and not name.startswith(BRANCH_PREFIX):
            return self.versions.stored.get(name, MISSING)
        return None if name in self.signals else MISSING

    def advance(self, tasks: Sequence[Task], may_finish: bool = True) -> None:
        """End a step: the triggers of `tasks` are used up, and their writes take effect.

        Args:
            may_finish: Whether deferred nodes may go if the step triggers nothing.
        """
        plan, versions = self.plan, self.versions
        touched, self.signals = self.signals, set()
        if self.sends:
            touched.add(TASKS)
            self.sends = []
            tasks = sorted(tasks, key=_is_sent)  # `Send`s start first, but write last
        for task in tasks:
            name = task.node.name
            if versions is not None:
                versions.note_run(name, task.triggers)
            if name in plan.consumed_by and task.index is None and not task.is_edit:
                for trigger in plan.consumed_by[name]:
                    channel = self.objects.get(trigger)
                    if channel is not None and channel.consume():
                        self._install(trigger, channel)
                        touched.add(trigger)
        if self.log is not None:
            self.keep_log([*self.log, *self._node_writes(tasks)])
        batches = self._sort(tasks)
        if self._expiring:
            batches = {name: [] for name in self._expiring} | (batches or {})
        if batches:
            self._reduce(batches, touched, tasks[0].previews if len(tasks) == 1 else None)
        # As in LangGraph, `Send`s do not hold a deferred node back: it runs beside them.
        if self._waiting and may_finish and not (self.signals or self._woken_values()):
            self._release(touched)
        if versions is not None:
            versions.bump(touched, self.signals, self.updated)

    def isolated(self) -> State:
        """Return a copy of the keys of the state, which no later write to this one can change."""
        twin = self.branched((), ends_step=False)
        for name in list(twin.objects):
            twin._install(name, twin._protected(name))
        return twin

    def branched(self, writes: Iterable[Write], *, ends_step: bool = True) -> State:
        """Return the state after a step's writes, or a caller's, and leave this one as it is."""
        twin = copy(self)
        twin.is_branch = True
        twin.versions, twin.signals, twin.sends, twin.log = None, set(), [], None
        twin.values, twin.objects = dict(self.values), dict(self.objects)
        twin._expiring, twin._waiting, twin.updated = set(self._expiring), set(), set()
        batches: dict[str, list[Any]] = {name: [] for name in self._expiring if ends_step}
        for key, value in writes:
            batches.setdefault(key, []).append(self.copy_of_write(key, value))
        for name, batch in batches.items():
            if name in twin.objects:
                twin.objects[name] = twin._protected(name)
            if ends_step and self.plan.kinds.get(name) is OBJECT:
                twin._reduce({name: batch}, set(), None)
            elif ends_step and len(batch) > 1:
                raise too_many_writes(name, [])
            else:
                twin.write((name, value) for value in batch)
        return twin

    def copy_of_write(self, key: str, value: Any) -> Any:
        """Return a write that merging `value` cannot change, so that it can be merged again."""
        may_change = _may_work_in_place(self.plan.channels.get(key))
        return copied_with_models(value) if may_change else copied(value)

    def _protected(self, name: str) -> BaseChannel:
        """Copy a channel so that a reducer that works in place cannot change this state's value."""
        twin: Any = self._object(name).copy()
        if _may_work_in_place(twin):
            twin.value = (copied_with_models if self.is_branch else copied)(twin.value)
        return twin  # type: ignore[no-any-return]

    def reset(self, name: str, stored: Any) -> None:
        """Give a key the value that a checkpoint held for it, which may be `MISSING`."""
        kind = self.plan.kinds.get(name)
        if kind is OBJECT:
            self._install(name, self.plan.channels[name].from_checkpoint(stored))
        elif stored is MISSING:
            self.values.pop(name, None)
        elif kind is PLAIN:
            self.values[name] = stored

    def keep_log(self, log: list[Write] | None) -> None:
        """Replace the log. It is stored with each checkpoint, so that it outlasts a pause."""
        self.log = log
        self.put_hidden(WRITE_LOG, log)

    def hidden(self, name: str) -> Any:
        """Return the value of a stored channel that no node can see, or `None`."""
        return self.versions and self.versions.stored.get(name)

    def put_hidden(self, name: str, value: Any) -> None:
        """Set a hidden channel, or with `None` remove it. A run that stores nothing has none."""
        if self.versions is not None and (value is not None or name in self.versions.stored):
            self.versions.stored[name] = value
            if value is None:
                del self.versions.stored[name]
            self.versions.bump((name,))

    def _node_writes(self, tasks: Sequence[Task]) -> list[Write]:
        kinds, untracked = self.plan.kinds, self.plan.untracked
        writes = (write for task in tasks if not task.node.is_hidden for write in task.writes)
        return [w for w in writes if kinds.get(w[0]) in (PLAIN, OBJECT) and w[0] not in untracked]

    def write(self, writes: Iterable[Write]) -> None:
        """Apply a caller's writes, in order, without ending the step."""
        touched: set[str] = set()
        self.updated = set()
        for key, value in writes:
            kind = self.plan.kinds.get(key)
            if kind is OBJECT:
                self._reduce({key: [value]}, touched, None)
            elif kind is SIGNAL:
                self.signals.add(key)
                touched.add(key)
            elif kind is PLAIN:
                self.values[key] = value
                self.updated.add(key)
            elif kind is SENDS:  # the caller's `Send`s replace the pending ones
                self.sends = [*self.sends, value] if key in self.updated else [value]
                self.updated.add(key)
        if self.versions is not None:
            self.versions.bump(touched, self.updated)

    def _sort(self, tasks: Sequence[Task]) -> dict[str, list[Any]] | None:
        """Apply the simple writes, and return the others grouped by channel."""
        kinds, values = self.plan.kinds, self.values
        batches: dict[str, list[Any]] | None = None
        updated = self.updated = set()
        for task in tasks:
            for key, value in task.writes:
                kind = kinds.get(key)
                if kind is PLAIN:
                    if key in updated:
                        writers = [t.node.name for t in tasks for k, _ in t.writes if k == key]
                        raise too_many_writes(key, writers[:5])
                    values[key] = value
                    updated.add(key)
                elif kind is SIGNAL:
                    self.signals.add(key)
                elif kind is OBJECT:
                    if batches is None:
                        batches = {}
                    batches.setdefault(key, []).append(value)
                elif kind is SENDS:
                    self.sends.append(value)
                    updated.add(key)
        return batches

    def _reduce(
        self,
        batches: dict[str, list[Any]],
        touched: set[str],
        previews: Previews | None,
    ) -> None:
        for name, batch in batches.items():
            preview = previews.get(name) if previews else None
            if preview is not None and preview[0] == len(batch):
                channel = preview[1]  # a router already had these writes reduced
            else:
                channel = self._object(name)
                try:
                    if not channel.update(batch):
                        continue
                except Exception as error:
                    error.add_note(f"While merging this step's writes to key {name!r}.")
                    raise
            (self.updated if self._install(name, channel) else touched).add(name)

    def _release(self, touched: set[str]) -> None:
        """Let deferred nodes go, now that nothing else would run."""
        waiting, self._waiting = self._waiting, set()
        for name in waiting:
            if self.objects[name].finish():
                (self.updated if self._install(name, self.objects[name]) else touched).add(name)

    def _woken_values(self) -> set[str]:
        return self.plan.waking_values & self.updated

    def woken(self) -> Sequence[str]:
        """Return, by name, the nodes that the last step triggered."""
        woken_by, triggers = self.plan.woken_by, self.signals
        if not self.plan.waking_values.isdisjoint(self.updated):
            triggers = triggers | self._woken_values()
        if len(triggers) == 1:
            (trigger,) = triggers
            names = woken_by.get(trigger, ())
            if len(names) == 1:
                return names
        return sorted({name for trigger in triggers for name in woken_by.get(trigger, ())})

    def due(self) -> Sequence[str]:
        """Return, by name, the nodes with a trigger they have not seen. For a loaded state."""
        versions, woken_by = self.versions, self.plan.woken_by
        return sorted(
            {
                node
                for trigger in (*self.signals, *(self.plan.waking_values & self.values.keys()))
                for node in woken_by.get(trigger, ())
                if versions is None or versions.is_news(trigger, node)
            }
        )

    def preview(self, attempt: Attempt, keys: Keys) -> Any:
        """Like `read`, as if the attempt's writes so far were the only ones of the step."""
        if isinstance(keys, str):
            return self.preview(attempt, (keys,)).get(keys)
        kinds, view = self.plan.kinds, self.read(keys)
        batches: dict[str, list[Any]] | None = None
        for key, value in attempt.writes:
            kind = kinds.get(key)
            if kind is PLAIN:
                if key in view or key in keys:
                    view[key] = value
            elif kind is OBJECT and key in keys:
                if batches is None:
                    batches = {}
                batches.setdefault(key, []).append(value)
        if self._expiring:
            batches = {name: [] for name in self._expiring if name in view} | (batches or {})
        if batches:
            for name, batch in batches.items():
                channel = self._preview_channel(attempt, name, batch)
                if channel.is_available():
                    view[name] = _shallow(channel.get())  # the router must not change the preview
                else:
                    view.pop(name, None)
        return view

    def _preview_channel(self, attempt: Attempt, name: str, batch: list[Any]) -> BaseChannel:
        """Reduce `batch` into a copy of a channel. If the task runs alone, the step adopts it."""
        previews = attempt.previews = attempt.previews or {}
        count, channel = previews.get(name, (-1, None))
        if channel is not None and count == len(batch):
            return channel  # type: ignore[no-any-return]
        channel = self._protected(name)
        if channel.update(batch):
            previews[name] = (len(batch), channel)
        return channel


def _is_sent(task: Task) -> bool:
    return task.index is not None


def _may_work_in_place(channel: object) -> bool:
    if not isinstance(channel, Reduced):
        return False
    return not (channel.reducer in (operator.add, operator.or_) or is_add_messages(channel.reducer))


def _shallow(value: Any) -> Any:
    return copy(value) if isinstance(value, CONTAINERS) else value
