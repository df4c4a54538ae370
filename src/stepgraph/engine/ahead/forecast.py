"""Where unfinished work may lead, and in which steps, going by the edges that a graph declares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from stepgraph.constants import JOIN_PREFIX
from stepgraph.engine.plan import Plan, PregelNode
from stepgraph.engine.stored import started_by


def is_deferred(plan: Plan, name: str) -> bool:
    """Tell whether a node waits until nothing else is left to run."""
    return not plan.finishing.isdisjoint(plan.nodes[name].triggers)


def declared_exits(plan: Plan, node: PregelNode) -> Collection[str]:
    """Return the nodes that `node` may start by itself. A router with no path map may start any."""
    if any(router.ends is None for router in node.routers):
        return plan.nodes.keys()
    edges = (started_by(key) for key, _ in node.edges if not key.startswith(JOIN_PREFIX))
    routed = (name for router in node.routers for name in (router.ends or {}).values())
    return {name for name in (*edges, *routed, *(node.destinations or ())) if name in plan.nodes}


def sources_of(plan: Plan, join: str) -> set[str]:
    """Return the nodes that a join waits for."""
    channel: Any = plan.channels[join]
    return set(channel.names)


class Forecast(NamedTuple):
    """Everything that may still happen. It errs only by including too much.

    Attributes:
        running: For each step, the nodes that may run in it.
        triggered: For each step, the nodes that an unfinished task may trigger for it.
        first_arrival: For each node with a join, the first step at whose start the join may have
            had an arrival that is not known yet.
    """

    running: dict[int, set[str]]
    triggered: dict[int, set[str]]
    first_arrival: dict[str, int]

    def is_settled(self, step: int, name: str) -> bool:
        """Tell whether all that triggers a node for a step has happened."""
        is_open = self.first_arrival.get(name, step + 1) <= step
        return not is_open and name not in self.triggered.get(step, ())


def forecast(
    plan: Plan,
    unfinished: Iterable[tuple[int, str]],
    arrivals: Iterable[tuple[int, str]],
    arrived: Mapping[str, Collection[str]],
    steps: range,
) -> Forecast:
    """Play `steps` with every router taking all its paths.

    Args:
        unfinished: The step and the node of each task that is known and has not finished.
        arrivals: The step and the join of each known arrival that may open the join for that step.
        arrived: For each join, the sources that are known to have arrived.
    """
    found = Forecast(defaultdict(set), defaultdict(set), {})
    joins: dict[int, set[str]] = defaultdict(set)
    sources: dict[str, set[str]] = defaultdict(set, {k: set(v) for k, v in arrived.items()})
    for step, name in unfinished:
        found.running[step].add(name)
    for step, join in arrivals:
        joins[step].add(join)
    for step in steps:
        opened = (started_by(j) for j in joins.get(step, ()) if sources[j] >= sources_of(plan, j))
        started = (*opened, *found.triggered.get(step, ()))
        found.running[step].update(name for name in started if not is_deferred(plan, name))
        for name in found.running[step]:
            found.triggered[step + 1].update(declared_exits(plan, plan.nodes[name]))
            for join in (key for key, _ in plan.nodes[name].edges if key.startswith(JOIN_PREFIX)):
                found.first_arrival.setdefault(started_by(join), step + 1)
                joins[step + 1].add(join)
                sources[join].add(name)
    return found
