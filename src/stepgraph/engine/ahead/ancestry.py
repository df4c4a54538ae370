"""Which tasks of a region led to which, and the state that each of them sees.

A task sees the state at the split plus the writes of its ancestors, merged in the steps' order.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from stepgraph.channels.base import MISSING
from stepgraph.engine.plan import Write
from stepgraph.engine.state import State
from stepgraph.engine.stored import is_state_key


class Visit(Struct, eq=False):
    """One task of a region, or the update in a caller's `Command`.

    Attributes:
        name: The node's. A caller's update has none, and takes effect before its step.
        order: Sorts the visits of one step as their writes merge: nodes by name, then `Send`s.
        is_foreseen: Whether declared edges lead to it all the way from the split.
        writes: Its writes to the state, once it has finished.
        index: For a `Send`, its place among those of its sender, or at the split among all. Ids
            below a task derive from it, and its place in its step may not be known in time.
        view: The state that it saw. With `after`, the same plus its writes, only a cache.
    """

    id: str
    name: str
    step: int
    order: tuple[Any, ...]
    predecessors: Sequence[Visit]
    is_foreseen: bool = True
    writes: Sequence[Write] = ()
    index: int | None = None
    view: State | None = None
    after: State | None = None


class Ancestry:
    """The state at the split, and the visits that steps have merged since.

    Attributes:
        tips: The merged visits that have no merged successor, as an ordered set.
        merged: Every merged visit, by id.
    """

    def __init__(self, state: State, record: Mapping[str, Any] | None) -> None:
        """Begin at `state`, or take up the `record` that was stored with it."""
        self.tips: dict[Visit, None] = {}
        self.merged: dict[str, Visit] = {}
        self._base = state.isolated()
        self._rows: list[list[Any]] = []
        self._changed = {key for key in state.plan.expiring if is_state_key(key)}
        if record is None:
            return
        for key, difference in record["base"].items():
            self._base.reset(key, _from_difference(difference, state.stored_form(key)))
        for place, (id, name, step, ids, is_foreseen, writes) in enumerate(record["log"]):
            before, own = [self.merged[each] for each in ids], [(k, v) for k, v in writes]
            self.merge([Visit(id, name, step, (place,), before, is_foreseen, own)])

    def merge(self, visits: Iterable[Visit]) -> None:
        """Note that the writes of `visits`, which are in order, have gone into the run's state."""
        untracked = self._base.plan.untracked
        for visit in visits:
            for predecessor in visit.predecessors:
                self.tips.pop(predecessor, None)
                predecessor.view = predecessor.after = None
            self.tips[visit], self.merged[visit.id] = None, visit
            writes = [list(write) for write in visit.writes if write[0] not in untracked]
            ids = [each.id for each in visit.predecessors]
            self._rows.append([visit.id, visit.name, visit.step, ids, visit.is_foreseen, writes])
            self._changed.update(key for key, _ in writes)

    def copy_of_write(self, key: str, value: Any) -> Write:
        """Return a write for a visit to keep, since a reducer may change the original in place."""
        return key, self._base.copy_of_write(key, value)

    def is_all_behind(self, visit: Visit) -> bool:
        """Tell whether `visit` descends from every merged visit."""
        before = visit.predecessors
        return len(before) >= len(self.tips) and self.tips.keys() <= set(before)

    def view(self, visit: Visit) -> State:
        """Return the state that `visit` sees. A reducer may raise."""
        if len(visit.predecessors) == 1 and (last := visit.predecessors[0]).view is not None:
            visit.view = last.after = last.after or last.view.branched(last.writes)
            return visit.view
        state = self._base
        in_order = sorted(_ancestors(visit), key=lambda v: (v.step, bool(v.name), v.order))
        for (_, is_step), each in groupby(in_order, lambda v: (v.step, bool(v.name))):
            state = state.branched((w for one in each for w in one.writes), ends_step=is_step)
        visit.view = state
        return state

    def as_record(self, state: State) -> dict[str, Any]:
        """Return what is stored with the checkpoint of `state`."""
        base, keys = self._base.stored_form, sorted(self._changed)
        differences = {key: _as_difference(base(key), state.stored_form(key)) for key in keys}
        return {"base": differences, "log": list(self._rows)}


def _ancestors(visit: Visit) -> list[Visit]:
    found, queue = {visit}, [visit]
    for each in queue:
        fresh = [one for one in each.predecessors if one not in found]
        found.update(fresh)
        queue += fresh
    return queue[1:]


def _as_difference(then: Any, now: Any) -> dict[str, Any]:
    """Spell a key's value at the split. A long list that has only grown is not stored again."""
    is_list = type(then) is list and type(now) is list and len(then) <= len(now)
    if is_list and all(old is new for old, new in zip(then, now, strict=False)):
        return {"prefix": len(then)}
    return {} if then is MISSING else {"value": then}


def _from_difference(difference: Mapping[str, Any], now: Any) -> Any:
    if "prefix" in difference:
        return now[: difference["prefix"]]
    return difference.get("value", MISSING)
