"""`DeltaChannel` values, which LangGraph stores as the writes of a checkpoint's ancestors.

Only the graph has the reducer that folds them. So an imported checkpoint holds a *backlog*,
`{"__delta_writes__": [[a step's writes], ...], "seed": value}`, which the channel folds when it is
loaded. The seed is the last whole value, if there was one. A backlog needs no other checkpoint, so
pruning is safe, and our savers store each one as its difference from the last.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Final

from stepgraph.channels.delta import SEED, STEPS, is_backlog
from stepgraph.checkpoint.interchange.threads import Saved, Thread
from stepgraph.checkpoint.journal import TaskRecord
from stepgraph.checkpoint.serde.types import _DeltaSnapshot
from stepgraph.constants import NULL_TASK_ID, VERSION

_COUNTERS: Final = "counters_since_delta_snapshot"


def _written(saved: Saved, channel: str) -> list[Any]:
    return [value for task in saved.tasks for name, value in task.writes if name == channel]


class Backlogs:
    """Gives the checkpoints of one of LangGraph's namespaces their backlogs."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        # LangGraph drops a graph's version at its first step, so that too is an ancestor's.
        self._channels = {VERSION}
        self._previous: Saved | None = None

    def fill(self, saved: Saved) -> None:
        """Put a whole value or a backlog in each delta channel. Going oldest first is cheapest."""
        snapshots = {k: v.value for k, v in saved.values.items() if type(v) is _DeltaSnapshot}
        saved.values.update(snapshots)
        self._channels.update(snapshots, saved.metadata.get(_COUNTERS) or ())
        versions = saved.checkpoint["channel_versions"]
        if missing := (self._channels & versions.keys()) - saved.values.keys():
            saved.values.update(self._backlogs(saved, missing))
        self._previous = saved

    def _backlogs(self, saved: Saved, channels: set[str]) -> dict[str, Any]:
        backlogs: dict[str, dict[str, Any]] = {name: {STEPS: []} for name in channels}
        while channels and (parent := self._parent(saved)):
            for name in [*channels]:
                backlog, value = backlogs[name], parent.values.get(name, {})
                if step := _written(parent, name):
                    backlog[STEPS].insert(0, step)
                if is_backlog(value):
                    backlog.update(value, **{STEPS: value[STEPS] + backlog[STEPS]})
                elif name in parent.values:
                    backlog[SEED] = value.value if type(value) is _DeltaSnapshot else value
                elif name in parent.checkpoint["channel_versions"]:
                    continue
                channels.remove(name)
            saved = parent
        return {
            name: backlog if backlog[STEPS] else backlog[SEED]
            for name, backlog in backlogs.items()
            if backlog[STEPS] or SEED in backlog
        }

    def _parent(self, saved: Saved) -> Saved | None:
        if saved.parent_id is None or saved.parent_id >= saved.id:
            return None
        if self._previous is not None and self._previous.id == saved.parent_id:
            return self._previous
        return next(self._thread.read(saved.namespace, [saved.parent_id]), None)


def _length(value: Any) -> int:
    return sum(map(len, value[STEPS])) if is_backlog(value) else 0


def without_backlogs(saved: Saved, parent: Saved | None) -> list[Saved]:
    """Return what LangGraph needs to rebuild `saved`, given the parent that it will have.

    If the parent's writes do not lead to the backlogs, as after pruning, a stand-in parent that
    holds them is put first.
    """
    backlogs = {name: value for name, value in saved.values.items() if is_backlog(value)}
    if not backlogs:
        return [saved]
    values = {name: value for name, value in saved.values.items() if name not in backlogs}
    counters = {name: [len(value[STEPS])] * 2 for name, value in backlogs.items()}
    metadata = {_COUNTERS: counters} | saved.metadata
    bare = replace(
        saved, checkpoint=saved.checkpoint | {"channel_values": values}, metadata=metadata
    )
    if parent is not None and all(
        _length(value) == _length(parent.values.get(name)) + len(_written(parent, name))
        for name, value in backlogs.items()
    ):
        return [bare]
    seeds = {name: value[SEED] for name, value in backlogs.items() if SEED in value}
    writes = [(name, w) for name, value in backlogs.items() for step in value[STEPS] for w in step]
    stand_in: dict[str, Any] = saved.checkpoint | {
        "id": f"{saved.id[:19]}0000-000000000000",  # It sorts just before the checkpoint.
        "channel_values": seeds,
        "channel_versions": dict.fromkeys(seeds, 0),
        "versions_seen": {},
        "updated_channels": None,
    }
    about = {"source": "update", "step": -1, "parents": saved.metadata.get("parents", {})}
    task = TaskRecord(NULL_TASK_ID, "", "", writes)
    return [
        Saved(saved.namespace, None, stand_in, about, [task]),
        replace(bare, parent_id=stand_in["id"]),
    ]
