"""The path that a thread took through its graph since its last input.

It is read from the stored tasks, so it is the same however the runs were started. A task's writes
say exactly which nodes it chose. Such a choice counts as taken once its target has run or is due,
because an edit may have replaced it before that.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from stepgraph._task_status import task_status
from stepgraph.checkpoint import CheckpointHeader, TaskInfo
from stepgraph.constants import END, JOIN_PREFIX, START, TASKS
from stepgraph.engine.stored import due_in, started_by
from stepgraph.server.studio.history import EDIT_ARROWS, EDITED_AS, History, is_done
from stepgraph.server.studio.under_way import Calls

Arrow = tuple[str, str | None]  # With no target, it stands for whichever nodes run next.


@dataclass
class Trail:
    """Each node is named by its path: the names from the root down, joined by colons.

    Attributes:
        visits: How many times each node finished.
        arrows: The source and target of each edge that was taken.
        stopped: How the nodes that began and did not finish ended.
        due: The nodes that run next, or are running.
        is_partial: Whether there were earlier steps too, so that the counts may be short.
    """

    visits: Counter[str] = field(default_factory=Counter)
    arrows: set[tuple[str, str]] = field(default_factory=set)
    stopped: dict[str, str] = field(default_factory=dict)
    due: set[str] = field(default_factory=set)
    is_partial: bool = False


def trail_to(
    history: History, checkpoint_id: str | None, opened: Collection[str], under_way: Calls
) -> Trail:
    """Follow the turn that led to a checkpoint, and the last call of each subgraph in `opened`."""
    trail = Trail()
    _Walk(trail, history, opened, under_way).follow(checkpoint_id)
    return trail


def arrows_of(tasks: Iterable[TaskInfo]) -> set[tuple[str, str]]:
    """Return the arrows that some tasks chose. One that chose none has no entry."""
    return {(task.node, target) for task in tasks for _, target in _targets(task)}


def _targets(task: TaskInfo) -> list[tuple[str, str]]:
    """Return each node that a task's writes start, after the channel that starts it."""
    named = ((key, value.node if key == TASKS else started_by(key)) for key, value in task.writes)
    return [(channel, node) for channel, node in named if node]


class _Walk:
    """Adds one call of one graph to a trail."""

    def __init__(self, trail: Trail, history: History, opened: Collection[str], under_way: Calls):
        self._trail, self._history, self._prefix = trail, history, history.prefix
        self._opened, self._under_way = opened, under_way
        self._chosen: set[Arrow] = set()  # By the latest step or edit.
        self._waiting: set[Arrow] = set()  # Earlier, for a join or a deferred node.
        self._last_nodes: set[str] = set()
        self._last_calls: dict[str, TaskInfo] = {}

    def follow(self, checkpoint_id: str | None, *, has_returned: bool = False) -> None:
        if not (headers := self._history.turn(checkpoint_id)):
            return
        self._trail.is_partial |= headers[0].metadata.get("source") != "input"
        for header in headers:
            self._take(header)
        self._stand_at(headers[-1], has_returned=has_returned)
        for path in self._opened:
            if path.startswith(self._prefix):
                self._enter(path.removeprefix(self._prefix), has_returned=has_returned)

    def _enter(self, node: str, *, has_returned: bool) -> None:
        """Follow a node's call that stopped, or else one under way, or else its last."""
        task = self._last_calls.get(node)
        inner = self._under_way.get((self._history.namespace, node))
        if task and not (inner and is_done(task)):
            inner = self._history.inside(task.node, task.id)
            has_returned = has_returned or task_status(task).status == "finished"
        if inner:
            walk = _Walk(self._trail, inner, self._opened, self._under_way)
            walk.follow(None, has_returned=has_returned)

    def _take(self, header: CheckpointHeader) -> None:
        tasks, source = self._history.producers(header), header.metadata.get("source")
        if source == "input":  # An entrypoint begins with no task for its start.
            self._trail.visits[self._prefix + START] = 1
            self._chosen = {(START, None)}
        elif source == "update":
            named = {task.node for task in tasks} or {str(header.metadata.get(EDITED_AS, ""))}
            self._last_nodes = (named - {""}) or self._last_nodes
            if len(self._last_nodes) == 1:
                self._chosen = {(node, None) for node in self._last_nodes}
            else:
                noted = json.loads(str(header.metadata.get(EDIT_ARROWS, "[]")))
                self._chosen = {*map(tuple, noted), *arrows_of(tasks)}
        elif source == "loop":
            self._reach(task.node for task in tasks)
            self._last_nodes = {task.node for task in tasks}
            self._waiting |= {arrow for arrow in self._chosen if arrow[1] is not None}
            self._chosen = set()
            for task in tasks:
                self._finish(task)

    def _finish(self, task: TaskInfo) -> None:
        self._last_calls[task.node] = task
        self._trail.visits[self._prefix + task.node] += task.node != START
        targets = _targets(task)
        for channel, target in targets:
            arrows = self._waiting if channel.startswith(JOIN_PREFIX) else self._chosen
            arrows.add((task.node, target))
        if not targets and task_status(task).status == "finished":
            self._chosen.add((task.node, END))

    def _reach(self, nodes: Iterable[str]) -> None:
        reached, prefix = set(nodes), self._prefix
        for source, target in self._chosen | self._waiting:
            for node in reached if target is None else (reached | {END}) & {target}:
                self._trail.arrows.add((prefix + source, prefix + node))
        self._chosen = {arrow for arrow in self._chosen if arrow[1] not in reached}
        self._waiting = {arrow for arrow in self._waiting if arrow[1] not in reached}

    def _stand_at(self, header: CheckpointHeader, *, has_returned: bool) -> None:
        trail, begun = self._trail, self._history.begun(header)
        due = Counter(due_in(self._history.channels(header.id)))
        if header.metadata.get("source") == "input":
            due = Counter(task.node for task in begun if not is_done(task))
        elif not due:
            trail.visits[self._prefix + END] = 1
        self._reach(due or [END] * (self._prefix + END in trail.visits))
        done = Counter(task.node for task in self._history.tasks_from(header.id) if is_done(task))
        if due - done or not all(map(is_done, begun)):  # The step has not ended.
            for task in begun:
                path, status = self._prefix + task.node, task_status(task).status
                self._last_calls[task.node] = task
                if is_done(task):
                    due[task.node] -= 1
                    trail.visits[path] += 1
                elif trail.stopped.get(path) != "failed":  # Of several tasks, a failure matters.
                    trail.stopped[path] = status
        left = Counter({self._prefix + node: count for node, count in (+due).items()})
        if not has_returned:
            trail.due |= left.keys()
        elif left.total() == 1 and left.keys().isdisjoint(trail.stopped):
            trail.visits += left  # It left with a `Command` to the parent, which is stored there.
