"""Mistakes in which nodes run, and how often."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from stepgraph.analysis._findings import Finding, listed
from stepgraph.analysis._outline import Decision, Node, Outline
from stepgraph.analysis._timing import Timing, loops
from stepgraph.constants import END, START


def unreachable_nodes(outline: Outline) -> Iterator[Finding]:
    """Find the nodes that nothing leads to. Those that only such a node leads to go with it."""
    lost = {name: None for name in outline.nodes if name not in outline.reachable}
    entered = {target for name in lost for target in outline.successors[name]}
    told: set[str] = set()
    for name in sorted(lost, key=entered.__contains__):
        if name in told:
            continue
        told.add(name)
        group = [name]
        for each in group:
            fresh = sorted({n for n in outline.successors[each] if n in lost and n not in told})
            told.update(fresh)
            group += fresh
        rest = f", and so neither can {listed(group[1:])}" if group[1:] else ""
        yield Finding(
            "unreachable-node",
            f"Node {name!r} can never run{rest}: no edge, router or goto leads to it from START.",
            f"Add an edge or a route to {name!r}, or remove the node.",
            outline.nodes[name].place,
            tuple(group),
        )


def misspelt_nodes(outline: Outline) -> Iterator[Finding]:
    """Find the routes, `goto`s and `Send`s that just miss a name.

    Any other unknown name may be meant for another graph that shares the function.
    """
    builder = outline.builder
    for node in outline.live_nodes():
        for decision in node.all_decisions:
            ends = builder.branches[node.name][decision.router].ends if decision.router else None
            for name, place in decision.unknown.items():
                if (
                    meant := _meant(name, ends or {n: n for n in builder.nodes}, decision)
                ) is not None:
                    yield Finding(
                        "misspelt-node",
                        f"{_who(node, decision)} can choose {name!r}, which is "
                        f"{'not in its path map' if ends else 'not a node'}, so the run fails.",
                        f"Did you mean {meant}?",
                        place,
                        (node.name,),
                    )


def _meant(name: str, ends: Mapping[Any, str], decision: Decision) -> str | None:
    chosen = decision.chosen
    unused = [str(choice) for choice, target in ends.items() if target not in chosen]
    if nearest := get_close_matches(name, unused, n=1, cutoff=0.8):
        return repr(nearest[0])
    return "the constant END" if name.lower() == "end" else None


def _who(node: Node, decision: Decision) -> str:
    if decision.router is None:
        return f"The goto of node {node.name!r}"
    return f"The router {decision.router!r} after {_name(node.name)}"


def _name(node: str) -> str:
    return "START" if node == START else repr(node)


def endless_loops(outline: Outline) -> Iterator[Finding]:
    """Find the loops whose nodes each surely start another of them, and never pause or raise."""
    candidates = {node.name: node for node in outline.live_nodes() if not node.may_stop}
    # A hold is a way in which a node surely goes on. It lasts while each of its results does.
    holds: list[tuple[str, list[set[Any]]]] = []
    for name, node in candidates.items():
        holds += [(name, [{target}]) for target in node.edges]
        holds += [(name, [set(r.choices) for r in d.results]) for d in node.decisions if d.results]
    needed_by: dict[str, list[tuple[int, set[Any]]]] = {}
    for number, (_, results) in enumerate(holds):
        for targets in results:
            targets -= {target for target in targets if target not in candidates}
            for target in targets:
                needed_by.setdefault(target, []).append((number, targets))
    broken = {number for number, (_, results) in enumerate(holds) if not all(results)}
    strength = Counter(name for number, (name, _) in enumerate(holds) if number not in broken)
    free = [name for name in candidates if not strength[name]]
    for name in free:
        for number, targets in needed_by.get(name, ()):
            targets.discard(name)
            if not targets and number not in broken:
                broken.add(number)
                strength[holder := holds[number][0]] -= 1
                if not strength[holder]:
                    free.append(holder)
    after: dict[str, list[str]] = {name: [] for name in candidates if strength[name]}
    for number, (name, results) in enumerate(holds):
        if number not in broken:
            after[name] += sorted(set().union(*results))
    order = {name: position for position, name in enumerate(candidates)}
    for group in loops(after):
        members = set(group)
        # A loop that can be left for another is not the one to mend.
        if all(members.issuperset(after[name]) for name in group):
            names = sorted(group, key=order.__getitem__)
            yield Finding(
                "endless-loop",
                f"The loop through {listed(names)} has no way out: it runs until the recursion "
                "limit.",
                "Replace one of its edges with a router that can return END.",
                outline.nodes[names[-1]].place,
                tuple(names),
            )


def joins_that_run_twice(outline: Outline, timing: Timing) -> Iterator[Finding]:
    """Find the nodes that parallel branches of different lengths each start."""
    for node, fork, sources, steps in timing.unequal:
        waited = [source for source in sources if source != START]
        yield Finding(
            "join-runs-twice",
            f"Node {node!r} runs {'twice' if len(steps) == 2 else f'{len(steps)} times'}: the "
            f"branches from {_name(fork)} reach it after {listed(steps)} steps.",
            f"Wait for them all with add_edge({waited!r}, {node!r}), or add it with defer=True.",
            outline.nodes[node].place,
            (node, *waited),
        )


class _Gate(NamedTuple):
    """The first node of a chain, and the choice that alone leads to it, if one does."""

    first: str
    node: str | None = None
    decision: Decision | None = None


def joins_that_never_fill(outline: Outline) -> Iterator[Finding]:
    """Find the joins of which a choice can start one source and leave out another for good."""
    gates = _gates(outline) if outline.joins else {}
    looping = {name for group in loops(outline.successors) for name in group} if gates else ()
    for sources, end in outline.joins:
        if (found := _left_out(outline, sources, gates, looping)) is not None:
            cause, missing, place = found
            yield Finding(
                "join-never-fills",
                f"Node {end!r} waits for {listed(sources)}, but {cause}. Then {end!r} never runs.",
                f"Give {end!r} a separate edge from each, and add it with defer=True.",
                place or outline.nodes[end].place,
                (end, missing),
            )


def _left_out(
    outline: Outline, sources: Sequence[str], gates: dict[str, _Gate], looping: Any
) -> tuple[str, str, str | None] | None:
    by_first = {gates[source].first: source for source in sources if source in gates}
    deciders = {id(g.decision): g for g in map(gates.__getitem__, by_first) if g.decision}
    for _, name, decision in deciders.values():
        if name is None or decision is None or name in looping:
            continue
        behind = {first for first in by_first if gates[first].decision is decision}
        has_other_arrival = gates[name].first in by_first
        for result in decision.results:
            chosen = behind.intersection(result.choices)
            is_begun = result.is_sure and result.is_exact and (chosen or has_other_arrival)
            if is_begun and (skipped := behind - chosen):
                missing, who = by_first[min(skipped)], _who(outline.nodes[name], decision)
                return f"t{who[1:]} can leave out {missing!r}", missing, result.place
    return None


def _gates(outline: Outline) -> dict[str, _Gate]:
    """Return for each node the start of the chain of plain edges that is its only way in."""
    ways_in: dict[str, list[tuple[str, Decision | None]]] = {}
    for node in outline.live_nodes():
        for target in node.edges:
            ways_in.setdefault(target, []).append((node.name, None))
        for decision in node.all_decisions:
            for target in decision.targets:
                ways_in.setdefault(target, []).append((node.name, decision))
    joined = {end for _, end in outline.joins}
    gates: dict[str, _Gate] = {}
    for name in outline.reachable:
        ways = ways_in.get(name, [])
        if len(ways) != 1 or name in joined:
            gates[name] = _Gate(name)
        elif ways[0][1] is None:
            gates[name] = gates.get(ways[0][0], _Gate(name))
        else:
            gates[name] = _Gate(name, *ways[0])
    return gates


def gotos_beside_edges(outline: Outline) -> Iterator[Finding]:
    """Find the nodes whose `goto` adds to an edge that it seems meant to replace."""
    for node in outline.live_nodes():
        for result in node.decisions[0].results if node.edges else ():
            gotos = list(dict.fromkeys([*result.choices, *result.possible]))
            if result.is_sure and (others := [each for each in gotos if each not in node.edges]):
                target = "END" if others[0] == END else repr(others[0])
                yield Finding(
                    "goto-and-edge",
                    f"Node {node.name!r} has a goto to {target}, but its edge to "
                    f"{listed(node.edges)} is followed as well.",
                    f"Remove add_edge({node.name!r}, {node.edges[0]!r}), and return "
                    f"Command(goto={node.edges[0]!r}) where that node should run.",
                    result.place,
                    (node.name, *node.edges),
                )
                break
