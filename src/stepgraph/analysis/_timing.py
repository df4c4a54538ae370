"""Works out how many steps after a fork each node runs, to tell which nodes share a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from stepgraph.analysis._outline import Outline

# Only this many of the earliest and of the latest forks are kept per node, so the work is linear.
_FORKS_KEPT: Final = 8

Distances = dict[str, int]


class UnevenJoin(NamedTuple):
    """The branches from `fork` reach `node` in different steps, through `sources`."""

    node: str
    fork: str
    sources: list[str]
    steps: list[int]


class Timing:
    """Follows the edges that are always taken.

    Attributes:
        distances: For each node, the forks that always lead to it, and after how many steps.
    """

    def __init__(self, outline: Outline) -> None:
        self.distances: dict[str, Distances] = {}
        self.uneven: list[UnevenJoin] = []
        # For each node, the forks without which it never runs.
        self._needed: dict[str, set[str]] = {}
        entries = Counter(name for node in outline.live_nodes() for name in node.possible_next)
        entries.update(end for _, end in outline.joins)
        after = {node.name: list(node.sure_next) for node in outline.live_nodes()}
        ways_in: dict[str, list[Sequence[str]]] = {}
        for name, targets in after.items():
            for target in targets:
                ways_in.setdefault(target, []).append((name,))
        for sources, end in outline.joins:
            ways_in.setdefault(end, []).append(sources)
            for source in after.keys() & sources:
                after[source].append(end)
        for name in reversed(postorder(after, after)):
            if name in outline.nodes:
                ways = () if outline.nodes[name].is_deferred else ways_in.get(name, ())
                distance = self._measure(name, ways, is_fork=len(after.get(name, ())) > 1)
                above = [self._needed.get(source, ()) for sources in ways for source in sources]
                needed = set(distance).intersection(*above) if entries[name] == len(ways) else set()
                self.distances[name], self._needed[name] = distance, needed | {name}

    def _measure(self, name: str, ways_in: Iterable[Sequence[str]], is_fork: bool) -> Distances:
        arrivals: dict[str, list[tuple[int, Sequence[str]]]] = {}
        for sources in ways_in:
            # An edge back to the start of a loop has no distance yet, and so does not count.
            distances = [self.distances.get(source, {}) for source in sources]
            for fork in distances[0]:
                # A source that can also run by another way may fill a join sooner.
                is_timed = len(sources) == 1 or all(
                    fork in self._needed.get(s, ()) for s in sources
                )
                if is_timed and all(fork in distance for distance in distances):
                    step = 1 + max(distance[fork] for distance in distances)
                    arrivals.setdefault(fork, []).append((step, sources))
        uneven = [f for f, found in arrivals.items() if len({step for step, _ in found}) > 1]
        if uneven:
            fork = min(uneven, key=lambda each: max(arrivals[each])[0])
            names = sorted({source for _, sources in arrivals[fork] for source in sources})
            self.uneven.append(UnevenJoin(name, fork, names, sorted(dict(arrivals[fork]))))
        # If the node runs several times, use its first run: that is the one that fills a join.
        steps = [(fork, min(found)[0]) for fork, found in arrivals.items()]
        if len(steps) > 2 * _FORKS_KEPT:
            steps = steps[:_FORKS_KEPT] + steps[-_FORKS_KEPT:]
        return dict([*steps, (name, 0)] if is_fork else steps)


def postorder(after: Mapping[str, Sequence[str]], starts: Iterable[str]) -> list[str]:
    """Return the nodes in the order in which a depth-first search leaves them."""
    order: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(starts))]
    while stack:
        name = next((each for each in stack[-1][1] if each not in seen), None)
        if name is None:
            order.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(after.get(name, ()))))
    return order[:-1]


def loops(after: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Return the strongly connected components that contain a cycle (Kosaraju's algorithm)."""
    before: dict[str, list[str]] = {name: [] for name in after}
    for name, targets in after.items():
        for target in targets:
            before[target].append(name)
    found, placed = [], set()
    for first in reversed(postorder(after, after)):
        if first not in placed:
            placed.add(first)
            group = [first]
            for name in group:
                fresh = [each for each in dict.fromkeys(before[name]) if each not in placed]
                placed.update(fresh)
                group += fresh
            if len(group) > 1 or first in after[first]:
                found.append(group)
    return found
