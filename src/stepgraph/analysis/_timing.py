"""Which nodes surely run how many steps after which others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from stepgraph.analysis._outline import Outline

# A node remembers only its earliest and its latest forks, which keeps the work linear.
_FORKS_KEPT: Final = 8

Clock = dict[str, int]


class Unequal(NamedTuple):
    """The branches from `fork` come to `node` in different steps, by way of `sources`."""

    node: str
    fork: str
    sources: list[str]
    steps: list[int]


class Timing:
    """Follows the edges that are always taken.

    Attributes:
        clocks: For each node, the forks that it surely follows, and by how many steps.
    """

    def __init__(self, outline: Outline) -> None:
        self.clocks: dict[str, Clock] = {}
        self.unequal: list[Unequal] = []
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
        for name in reversed(finishing_order(after, after)):
            if name in outline.nodes:
                ways = () if outline.nodes[name].is_deferred else ways_in.get(name, ())
                clock = self._clock(name, ways, is_fork=len(after.get(name, ())) > 1)
                above = [self._needed.get(source, ()) for sources in ways for source in sources]
                needed = set(clock).intersection(*above) if entries[name] == len(ways) else set()
                self.clocks[name], self._needed[name] = clock, needed | {name}

    def _clock(self, name: str, ways_in: Iterable[Sequence[str]], is_fork: bool) -> Clock:
        arrivals: dict[str, list[tuple[int, Sequence[str]]]] = {}
        for sources in ways_in:
            # An edge back to the start of a loop has no clock yet, and so does not count.
            clocks = [self.clocks.get(source, {}) for source in sources]
            for fork in clocks[0]:
                # A source that can also run by another way may fill a join sooner.
                is_timed = len(sources) == 1 or all(
                    fork in self._needed.get(s, ()) for s in sources
                )
                if is_timed and all(fork in clock for clock in clocks):
                    step = 1 + max(clock[fork] for clock in clocks)
                    arrivals.setdefault(fork, []).append((step, sources))
        uneven = [f for f, found in arrivals.items() if len({step for step, _ in found}) > 1]
        if uneven:
            fork = min(uneven, key=lambda each: max(arrivals[each])[0])
            names = sorted({source for _, sources in arrivals[fork] for source in sources})
            self.unequal.append(Unequal(name, fork, names, sorted({s for s, _ in arrivals[fork]})))
        # Of several runs the first counts, as it does for a join that waits for this node.
        steps = [(fork, min(found)[0]) for fork, found in arrivals.items()]
        if len(steps) > 2 * _FORKS_KEPT:
            steps = steps[:_FORKS_KEPT] + steps[-_FORKS_KEPT:]
        return dict([*steps, (name, 0)] if is_fork else steps)


def finishing_order(after: Mapping[str, Sequence[str]], starts: Iterable[str]) -> list[str]:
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
    """Return each largest group of nodes that all lead to each other (Kosaraju's method)."""
    before: dict[str, list[str]] = {name: [] for name in after}
    for name, targets in after.items():
        for target in targets:
            before[target].append(name)
    found, placed = [], set()
    for first in reversed(finishing_order(after, after)):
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
