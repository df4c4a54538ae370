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
    """Find unreachable nodes. Those that follow one are reported in the same finding."""
    unreachable = {name: None for name in outline.nodes if name not in outline.reachable}
    entered = {target for name in unreachable for target in outline.successors[name]}
    reported: set[str] = set()
    for name in sorted(unreachable, key=entered.__contains__):
        if name in reported:
            continue
        reported.add(name)
        group = [name]
        for each in group:
            fresh = sorted((unreachable.keys() & outline.successors[each]) - reported)
            reported.update(fresh)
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
    """Find routes, `goto`s and `Send`s whose target looks like a typo of a node's name.

    Other unknown names are not reported, as another graph may share the function and have them.
    """
    builder = outline.builder
    for node in outline.live_nodes():
        for decision in node.all_decisions:
            ends = builder.branches[node.name][decision.router].ends if decision.router else None
            for name, place in decision.unknown.items():
                if (
                    meant := _likely_name(name, ends or {n: n for n in builder.nodes}, decision)
                ) is not None:
                    yield Finding(
                        "misspelt-node",
                        f"{_describe(node, decision)} can choose {name!r}, which is "
                        f"{'not in its path map' if ends else 'not a node'}, so the run fails.",
                        f"Did you mean {meant}?",
                        place,
                        (node.name,),
                    )


def _likely_name(name: str, ends: Mapping[Any, str], decision: Decision) -> str | None:
    chosen = decision.chosen
    unused = [str(choice) for choice, target in ends.items() if target not in chosen]
    if nearest := get_close_matches(name, unused, n=1, cutoff=0.8):
        return repr(nearest[0])
    return "the constant END" if name.lower() == "end" else None


def _describe(node: Node, decision: Decision) -> str:
    if decision.router is None:
        return f"The goto of node {node.name!r}"
    return f"The router {decision.router!r} after {_name(node.name)}"


def _name(node: str) -> str:
    return "START" if node == START else repr(node)


def endless_loops(outline: Outline) -> Iterator[Finding]:
    """Find loops in which every node always starts another, and none can pause or raise."""
    candidates = {node.name: node for node in outline.live_nodes() if not node.may_stop}
    # A "link" is an edge or a decision. It keeps the loop going if each of its possible
    # results starts a candidate. A node without such a link stops being a candidate, which
    # may break the links of others. The nodes that remain at the end loop forever.
    links: list[tuple[str, list[set[Any]]]] = []
    for name, node in candidates.items():
        links += [(name, [{target}]) for target in node.edges]
        links += [(name, [set(r.choices) for r in d.results]) for d in node.decisions if d.results]
    needed_by: dict[str, list[tuple[int, set[Any]]]] = {}
    for number, (_, results) in enumerate(links):
        for targets in results:
            targets -= {target for target in targets if target not in candidates}
            for target in targets:
                needed_by.setdefault(target, []).append((number, targets))
    broken = {number for number, (_, results) in enumerate(links) if not all(results)}
    remaining = Counter(name for number, (name, _) in enumerate(links) if number not in broken)
    escaping = [name for name in candidates if not remaining[name]]
    for name in escaping:
        for number, targets in needed_by.get(name, ()):
            targets.discard(name)
            if not targets and number not in broken:
                broken.add(number)
                remaining[owner := links[number][0]] -= 1
                if not remaining[owner]:
                    escaping.append(owner)
    after: dict[str, list[str]] = {name: [] for name in candidates if remaining[name]}
    for number, (name, results) in enumerate(links):
        if number not in broken:
            after[name] += sorted(set().union(*results))
    order = {name: position for position, name in enumerate(candidates)}
    for group in loops(after):
        members = set(group)
        # If this loop leads into another endless one, only that one is reported.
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
    for node, fork, sources, steps in timing.uneven:
        waited = [source for source in sources if source != START]
        yield Finding(
            "join-runs-twice",
            f"Node {node!r} runs {'twice' if len(steps) == 2 else f'{len(steps)} times'}: the "
            f"branches from {_name(fork)} reach it after {listed(steps)} steps.",
            f"Wait for them all with add_edge({waited!r}, {node!r}), or add it with defer=True.",
            outline.nodes[node].place,
            (node, *waited),
        )


class _ChainStart(NamedTuple):
    """The first node of a chain of plain edges, and the only decision that starts it, if any."""

    first: str
    node: str | None = None
    decision: Decision | None = None


def joins_that_never_fill(outline: Outline) -> Iterator[Finding]:
    """Find joins where a decision can start one source while another source never runs."""
    starts = _chain_starts(outline) if outline.joins else {}
    looping = {name for group in loops(outline.successors) for name in group} if starts else ()
    for sources, end in outline.joins:
        if (found := _left_out(outline, sources, starts, looping)) is not None:
            cause, missing, place = found
            yield Finding(
                "join-never-fills",
                f"Node {end!r} waits for {listed(sources)}, but {cause}. Then {end!r} never runs.",
                f"Give {end!r} a separate edge from each, and add it with defer=True.",
                place or outline.nodes[end].place,
                (end, missing),
            )


def _left_out(
    outline: Outline, sources: Sequence[str], starts: dict[str, _ChainStart], looping: Any
) -> tuple[str, str, str | None] | None:
    by_first = {starts[source].first: source for source in sources if source in starts}
    deciders = {id(g.decision): g for g in map(starts.__getitem__, by_first) if g.decision}
    for _, name, decision in deciders.values():
        if name is None or decision is None or name in looping:
            continue
        behind = {first for first in by_first if starts[first].decision is decision}
        has_other_arrival = starts[name].first in by_first
        for result in decision.results:
            chosen = behind.intersection(result.choices)
            is_begun = result.is_sure and result.is_exact and (chosen or has_other_arrival)
            if is_begun and (skipped := behind - chosen):
                missing, who = by_first[min(skipped)], _describe(outline.nodes[name], decision)
                return f"t{who[1:]} can leave out {missing!r}", missing, result.place
    return None


def _chain_starts(outline: Outline) -> dict[str, _ChainStart]:
    """Follow each node back along plain edges, for as long as there is only one way in."""
    ways_in: dict[str, list[tuple[str, Decision | None]]] = {}
    for node in outline.live_nodes():
        for target in node.edges:
            ways_in.setdefault(target, []).append((node.name, None))
        for decision in node.all_decisions:
            for target in decision.targets:
                ways_in.setdefault(target, []).append((node.name, decision))
    joined = {end for _, end in outline.joins}
    starts: dict[str, _ChainStart] = {}
    for name in outline.reachable:
        ways = ways_in.get(name, [])
        if len(ways) != 1 or name in joined:
            starts[name] = _ChainStart(name)
        elif ways[0][1] is None:
            starts[name] = starts.get(ways[0][0], _ChainStart(name))
        else:
            starts[name] = _ChainStart(name, *ways[0])
    return starts


def gotos_beside_edges(outline: Outline) -> Iterator[Finding]:
    """Find nodes with both a `goto` and an edge. Both are followed, which is rarely intended."""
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
