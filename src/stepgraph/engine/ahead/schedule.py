"""The tasks of a region's later steps, worked out before those steps begin.

A `Send` has one predecessor, so its task is known as soon as the sender has finished. A node runs
once in a step for all that triggered it, so its task is known only when no unfinished task could
trigger it too. `forecast` tells that from the declared edges.

A node may also jump where it never declared. Such a jump, a deferred node, and all that follows
from them are *unforeseen*. A node that only they trigger waits for its step. They are never
predecessors of a node that a foreseen task triggers too, because it may have started already.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from stepgraph.constants import JOIN_PREFIX, TASKS
from stepgraph.engine.ahead.ancestry import Ancestry, Visit
from stepgraph.engine.ahead.forecast import (
    Forecast,
    declared_exits,
    forecast,
    is_deferred,
    sources_of,
)
from stepgraph.engine.plan import Write
from stepgraph.engine.settings import Settings
from stepgraph.engine.state import State
from stepgraph.engine.stored import started_by
from stepgraph.engine.task import Task, task_id
from stepgraph.errors import InvalidUpdateError
from stepgraph.types import Send

_DECLARE = "Name the targets of each Command in add_node(destinations=...) or in its return type."


class Arrival(NamedTuple):
    """A write to a join. One from before the split has no `visit`."""

    step: int
    source: str
    visit: Visit | None


class Schedule:
    """The visits that no step has merged yet.

    Attributes:
        waiting: Those of later steps that have not started, each with its `Send` if it has one.
    """

    def __init__(self, settings: Settings, ancestry: Ancestry, anchor: str) -> None:
        """The ids of the visits derive from `anchor`, so that a later run finds their work."""
        self.waiting: dict[Visit, Send | None] = {}
        self._settings, self._plan = settings, settings.plan
        self._ancestry, self._anchor = ancestry, anchor
        self._by_step: dict[int, list[Visit]] = defaultdict(list)
        self._unfinished: Counter[tuple[int, str]] = Counter()
        self._arrivals: dict[str, list[Arrival]] = defaultdict(list)
        # By step and node: who triggered it directly, and whether its task is still to be decided.
        self._triggers: dict[tuple[int, str], list[Visit]] = defaultdict(list)
        self._undecided: dict[tuple[int, str], set[str]] = {}  # with the joins that were written
        self._decided: set[tuple[int, str]] = set()

    def begin(
        self, tasks: Sequence[Task], state: State, record: Mapping[str, Any] | None
    ) -> list[Visit]:
        """Return the visits of the tasks at the split, or of those that `record` was stored for."""
        merged, step, visits = self._ancestry.merged, tasks[0].step, []
        if record is None:
            for join, channel in state.objects.items():
                if join.startswith(JOIN_PREFIX):
                    seen = getattr(channel, "seen", ())
                    self._arrivals[join] = [Arrival(step - 1, name, None) for name in sorted(seen)]
        else:
            for join, rows in record["joins"].items():
                self._arrivals[join] = [Arrival(at, name, merged.get(id)) for at, name, id in rows]
        due = {} if record is None else record["due"]
        for task in tasks:
            at_split = [each.id for each in self._ancestry.tips], True, task.index
            ids, is_foreseen, index = due.get(_key(task), at_split)
            order = (0, task.node.name) if task.index is None else (1, task.index)
            before = [merged[id] for id in ids]
            visit = Visit(task.id, task.node.name, step, order, before, is_foreseen, index=index)
            visits.append(self._add(visit))
        return visits

    def as_record(self, tasks: Sequence[Task], visits: Sequence[Visit]) -> dict[str, Any]:
        """Return what is stored with the checkpoint that leads to `tasks`."""
        step = tasks[0].step
        return {
            "joins": {
                join: sorted([at, name, by.id if by else ""] for at, name, by in rows if at < step)
                for join, rows in sorted(self._arrivals.items())
            },
            "due": {
                _key(task): [[each.id for each in v.predecessors], v.is_foreseen, v.index]
                for task, v in zip(tasks, visits, strict=True)
            },
        }

    def _add(self, visit: Visit) -> Visit:
        self._by_step[visit.step].append(visit)
        self._unfinished[visit.step, visit.name] += 1
        return visit

    def _foresees(self, visit: Visit, name: str) -> bool:
        exits = declared_exits(self._plan, self._plan.nodes[visit.name])
        return visit.is_foreseen and name in exits

    def finish(self, visit: Visit, writes: Sequence[Write]) -> None:
        """Note a task's writes, and where they lead."""
        plan, step, own = self._plan, visit.step + 1, []
        self._unfinished[visit.step, visit.name] -= 1
        if not self._unfinished[visit.step, visit.name]:
            del self._unfinished[visit.step, visit.name]
        for place, send in enumerate(value for key, value in writes if key == TASKS):
            if send.node in plan.nodes:  # a deploy may have removed the node of a stored `Send`
                id = task_id(self._anchor, f"{visit.id} sends {place}")
                order, is_foreseen = (1, *visit.order, place), self._foresees(visit, send.node)
                sent = Visit(id, send.node, step, order, [visit], is_foreseen, index=place)
                self.waiting[self._add(sent)] = send
        for key, value in writes:
            name = started_by(key)
            if not name and key != TASKS:
                own.append(self._ancestry.copy_of_write(key, value))
            elif key in plan.channels and name and not is_deferred(plan, name):
                joins = self._undecided.setdefault((step, name), set())
                if key.startswith(JOIN_PREFIX):
                    joins.add(key)
                    self._arrivals[key].append(Arrival(visit.step, visit.name, visit))
                else:
                    self._triggers[step, name].append(visit)
        visit.writes = own

    def look_ahead(self, now: int, limit: int) -> Forecast:
        """Add to `waiting` the nodes whose predecessors are all known, up to the step `limit`."""
        undecided = [key for key in self._undecided if key[0] <= limit]
        last = max(step for step, _ in (*undecided, *self._unfinished))
        found = forecast(
            self._plan,
            [*self._unfinished, *(key for key in undecided if key in self._triggers)],
            [(key[0], join) for key in undecided for join in self._undecided[key]],
            {join: [each.source for each in rows] for join, rows in self._arrivals.items()},
            range(now, min(last, limit) + 1),
        )
        for step, name in undecided:
            if found.is_settled(step, name):
                self._decide(step, name)
        return found

    def _decide(self, step: int, name: str) -> None:
        del self._undecided[step, name]
        if (step, name) in self._decided:  # an unforeseen jump has triggered it once more
            return
        direct = [
            each for each in self._triggers.get((step, name), ()) if self._foresees(each, name)
        ]
        if before := [*direct, *self._joined(step, name, only_foreseen=True)]:
            self.waiting[self._add_node(step, name, before, is_foreseen=True)] = None
            self._decided.add((step, name))

    def _add_node(self, step: int, name: str, before: Iterable[Visit], is_foreseen: bool) -> Visit:
        id = task_id(self._anchor, f"{self._settings.ns} ahead {step} {name}")
        in_order = sorted(set(before), key=attrgetter("id"))
        return self._add(Visit(id, name, step, (0, name), in_order, is_foreseen))

    def _joined(self, step: int, name: str, *, only_foreseen: bool) -> list[Visit]:
        """Return the visits that open a join of the node for `step`."""
        found = []
        for join in (key for key in self._plan.nodes[name].triggers if key in self._arrivals):
            rows = [
                each
                for each in self._arrivals[join]
                if each.step < step
                if not only_foreseen or each.visit is None or each.visit.is_foreseen
            ]
            opening = _last_opening(rows, sources_of(self._plan, join))
            if opening and opening[-1].step == step - 1:
                found += [each.visit for each in opening if each.visit is not None]
        return found

    def visits_of(self, tasks: Sequence[Task], step: int) -> list[Visit]:
        """Return the visit of each task of `step`, now that the step before it has been merged."""
        self._ancestry.merge(sorted(self._by_step.pop(step - 1), key=attrgetter("order")))
        for key in [key for key in self._undecided if key[0] == step]:
            self._decide(*key)
        known = sorted(self._by_step[step], key=attrgetter("order"))
        sent = iter([visit for visit in known if visit.order[0]])
        foreseen = {visit.name: visit for visit in known if not visit.order[0]}
        visits = [
            self._node_visit(task, foreseen.pop(task.node.name, None))
            if task.index is None
            else next(sent)
            for task in tasks
        ]
        for name in foreseen:
            raise InvalidUpdateError(
                f"Node {name!r} cannot run ahead: a goto that the graph does not declare filled "
                f"its join in another step than its edges do. {_DECLARE}"
            )
        for visit in visits:
            self.waiting.pop(visit, None)
        return visits

    def _node_visit(self, task: Task, foreseen: Visit | None) -> Visit:
        step, name = task.step, task.node.name
        direct = self._triggers.pop((step, name), [])
        is_last = is_deferred(self._plan, name)
        before = [] if is_last else [*direct, *self._joined(step, name, only_foreseen=False)]
        if foreseen is None:
            return self._add_node(step, name, before or self._ancestry.tips, is_foreseen=False)
        for missed in sorted({each.name for each in set(before).difference(foreseen.predecessors)}):
            self._settings.warn(
                f"unforeseen {missed} {name}",
                f"Node {name!r} runs ahead without the writes of {missed!r}, which reached it by "
                f"way of a deferred node or a goto that the graph does not declare. {_DECLARE}",
                task.node,
            )
        return foreseen


def _key(task: Task) -> str:
    return f"node {task.node.name}" if task.index is None else f"send {task.index}"


def _last_opening(arrivals: Iterable[Arrival], sources: set[str]) -> list[Arrival]:
    """Play a join's arrivals, and return in order those that last filled it."""
    last, held, by_step = list[Arrival](), list[Arrival](), attrgetter("step")
    for _, each in groupby(sorted(arrivals, key=by_step), by_step):
        held += each
        if {arrival.source for arrival in held} >= sources:
            last, held = held, []
    return last
