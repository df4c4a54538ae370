"""Finds a plan's edges by stepping through it with no state, calling none of its code.

A plan has channels and no edges. Walking it gives what LangGraph's pictures show: only edges that
can be taken, and an edge to the end from wherever a run would stop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from langchain_core.runnables.graph import Edge

from stepgraph.channels import BaseChannel
from stepgraph.channels.last_value import LastValueAfterFinish
from stepgraph.channels.named_barrier_value import NamedBarrierValue
from stepgraph.constants import END, START
from stepgraph.engine.plan import Plan, PregelNode

# A cycle of plain edges never ends. After this many steps, stop once a step finds no new node.
_STEPS: Final = 250


class _Write(NamedTuple):
    """A write that a node may make."""

    source: str
    channel: str
    value: Any = None
    label: str | None = None
    is_conditional: bool = False


def edges_of(plan: Plan) -> list[Edge]:
    """Return the edges, including those from `START` and to `END`, in LangGraph's order."""
    walk = _Walk(plan)
    inputs = [plan.input_channels] if isinstance(plan.input_channels, str) else plan.input_channels
    first = sorted({name for channel in inputs for name in plan.woken_by.get(channel, ())})
    last = walk.run(first)
    edges = [edge for _, edge in sorted(walk.edges.items())]
    targets = {edge.target for edge in edges}
    dead_ends = sorted(targets - {edge.source for edge in edges} - {END})
    if START not in plan.nodes:
        edges[:0] = [Edge(START, name) for name in first]
    if dead_ends:
        edges += [Edge(name, END) for name in dead_ends]
    elif END not in targets and len(last) == 1:
        edges.append(Edge(last[0], END, conditional=True))
    return edges


class _Walk:
    """Every plain edge is taken each time its node runs, and every conditional one once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.edges: dict[tuple[str, str], Edge] = {}
        self.visited: set[str] = set()
        self.writers: dict[str, dict[_Write, None]] = {}
        self.waiting: dict[str, BaseChannel] = {}

    def run(self, due: list[str]) -> list[str]:
        """Walk from the nodes `due`, and return those of the last step."""
        step = 0
        while True:
            known = len(self.visited)
            opened = self._apply([write for name in due for write in self._writes_of(name)])
            following = self._trigger(opened) or self._trigger(self._release_deferred(), after=due)
            if not following or (step >= _STEPS and len(self.visited) == known):
                return due
            due, step = following, step + 1

    def _writes_of(self, name: str) -> list[_Write]:
        node, chosen = self.plan.nodes[name], []
        for target, text in () if name in self.visited else _choices(node):
            label = None if text == target else text
            if target == END:
                self._add(Edge(name, END, label, conditional=True))
            elif target in self.plan.jumps:
                chosen.append(_Write(name, *self.plan.jumps[target], label, is_conditional=True))
        self.visited.add(name)
        taken = {write.channel for write in chosen}
        plain = [*node.edges, *((channel, None) for channel in node.writes_to)]
        return [*chosen, *(_Write(name, *write) for write in plain if write[0] not in taken)]

    def _apply(self, writes: list[_Write]) -> set[str]:
        """Return the channels that are open after these writes."""
        for write in writes:
            self.writers.setdefault(write.channel, {})[write] = None
            channel = self.plan.channels.get(write.channel)
            if isinstance(channel, NamedBarrierValue | LastValueAfterFinish):
                self.waiting.setdefault(write.channel, channel.copy()).update([write.value])
        written = {write.channel for write in writes}
        return {c for c in written if c not in self.waiting or self.waiting[c].is_available()}

    def _release_deferred(self) -> set[str]:
        return {name for name, channel in self.waiting.items() if channel.finish()}

    def _trigger(self, opened: set[str], after: Sequence[str] = ()) -> list[str]:
        """Return the nodes that the channels start. Deferred ones start `after` these."""
        for channel in opened:
            self.waiting.pop(channel, None)
        triggered = sorted({name for each in opened for name in self.plan.woken_by.get(each, ())})
        for target in triggered:
            triggers = self.plan.nodes[target].triggers
            writes = [write for each in triggers for write in self.writers.get(each, ())]
            for write in writes:
                self._add(Edge(write.source, target, write.label, write.is_conditional))
            if not any(write.source in after for write in writes):
                for source in after:
                    self._add(Edge(source, target, conditional=True))
        return triggered

    def _add(self, edge: Edge) -> None:
        """Keep one edge between two nodes: a plain one, or else the label that sorts first."""
        pair = edge.source, edge.target
        candidates = self.edges.get(pair, edge), edge
        self.edges[pair] = min(
            candidates, key=lambda each: (each.conditional, str(each.data or ""))
        )


def _choices(node: PregelNode) -> Iterator[tuple[str, str | None]]:
    """Yield each node that a `goto` or a router is declared to choose, with its label."""
    yield from (node.destinations or {}).items()
    for router in node.routers:
        for result, target in (router.ends or {}).items():
            yield target, str(result)
