"""Mistakes in what nodes write."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any, Final

from stepgraph.analysis._findings import Finding, listed
from stepgraph.analysis._outline import Node, Outline
from stepgraph.analysis._results import sure_keys
from stepgraph.analysis._timing import Timing
from stepgraph.channels import BinaryOperatorAggregate, LastValue
from stepgraph.constants import ROOT
from stepgraph.errors import suggest

_APPENDERS: Final = (operator.add, operator.iadd, operator.concat, operator.iconcat)


def unknown_keys(outline: Outline) -> Iterator[Finding]:
    """Find the writes to keys that the state does not have."""
    channels, managed = outline.builder.channels, outline.builder.managed
    if ROOT in channels:
        return
    for node in outline.nodes.values():
        named = {key: at for result in node.results for key, at in result.named_keys.items()}
        for key, place in named.items():
            if key not in channels and key not in managed:
                yield Finding(
                    "unknown-key",
                    f"Node {node.name!r} writes the key {key!r}, which is not in the state, so "
                    "the value is dropped.",
                    (suggest(key, channels) or f"Add {key!r} to the state's schema.").strip(),
                    place,
                    (node.name,),
                )


def parallel_writes(outline: Outline, timing: Timing) -> Iterator[Finding]:
    """Find the keys without a reducer that several tasks of one step write."""
    channels = outline.builder.channels
    plain = {
        name: sorted(k for k in sure_keys(node.results) if type(channels.get(k)) is LastValue)
        for name, node in outline.nodes.items()
    }
    steps: dict[Any, list[str]] = {}
    for name, distance in timing.distances.items():
        for moment in distance.items():
            steps.setdefault(moment, []).append(name)
    groups = list(steps.values())
    for node in outline.live_nodes():
        for result in (r for each in node.decisions for r in each.results if r.is_sure):
            if result.choices:
                started = dict.fromkeys([*result.choices, *node.sure_next])
                groups.append(
                    [n for n in started if n in plain and not outline.nodes[n].is_deferred]
                )
            groups += [[name, name] for name in result.fanned if name in plain]
    reported: set[tuple[str, str]] = set()
    for group in groups:
        writers: dict[str, list[str]] = {}
        for name in group:
            for key in plain[name]:
                writers.setdefault(key, []).append(name)
        for key, names in writers.items():
            if len(names) > 1 and reported.isdisjoint(pairs := [(key, name) for name in names]):
                reported.update(pairs)
                yield _conflict(outline, key, sorted(set(names)))


def _conflict(outline: Outline, key: str, names: list[str]) -> Finding:
    who = f"Nodes {listed(names)} run" if names[1:] else f"Several Sends run {names[0]!r}"
    return Finding(
        "parallel-writes",
        f"{who} in one step and each write {key!r}, which has no reducer, so the step fails.",
        f"Give {key!r} a reducer, such as Annotated[list, operator.add], or write separate keys.",
        outline.nodes[names[-1]].results[0].named_keys.get(key),
        tuple(names),
    )


def duplicating_subgraphs(outline: Outline) -> Iterator[Finding]:
    """Find subgraphs that return their input list, which the parent then appends again."""
    builder = outline.builder
    lists = [key for key in builder.channels if _appends(builder.channels, key)]
    # A `Send` gives a subgraph its own input in place of the state.
    given_state = {
        target
        for node in outline.live_nodes()
        for result in (r for each in node.all_decisions for r in each.results)
        for target in (*node.edges, *result.choices, *(result.possible if result.is_sure else ()))
    }.union(end for _, end in outline.joins)
    filled = {key for node in outline.live_nodes() for r in node.results for key in r.named_keys}
    filled.update(builder.schemas[builder.input_schema])
    for node in outline.live_nodes():
        spec = node.spec
        if spec is None or spec.returns == "writes" or node.name not in given_state:
            continue
        if (inner := outline.outlines.of(spec.runnable)) is None:
            continue
        passed = [
            key for key in lists if key in filled and key in builder.schemas[spec.input_schema]
        ]
        if keys := [key for key in passed if _returns_input_list(inner, key)]:
            yield _duplicate(node, keys)


def _appends(channels: Mapping[str, Any], key: str) -> bool:
    channel = channels.get(key)
    if type(channel) is not BinaryOperatorAggregate or channel.reducer not in _APPENDERS:
        return False
    return isinstance(channel.checkpoint(), list)


def _returns_input_list(inner: Outline, key: str) -> bool:
    """Tell whether a graph's output always begins with the list that it was given."""
    builder, nodes = inner.builder, list(inner.live_nodes())
    if any(key not in builder.schemas[s] for s in (builder.input_schema, builder.output_schema)):
        return False
    if any(result.is_for_parent for node in nodes for result in node.handoffs):
        return False
    if _appends(builder.channels, key):
        return not any(node.may_overwrite for node in nodes)
    results = [result for node in nodes for result in node.results]
    return all(result.is_whole and key not in result.named_keys for result in results)


def _duplicate(node: Node, keys: list[str]) -> Finding:
    return Finding(
        "subgraph-duplicates",
        f"Subgraph {node.name!r} returns its whole state, so operator.add appends to "
        f"{listed(keys)} all that was there already.",
        f'Add it with add_node({node.name!r}, subgraph, returns="writes").',
        node.place,
        (node.name,),
    )
