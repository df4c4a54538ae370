"""Checks a graph and its subgraphs without running any of their code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stepgraph.analysis import _check_branches as branches
from stepgraph.analysis import _check_flow as flow
from stepgraph.analysis import _check_state as state
from stepgraph.analysis._check_waits import unsaved_wait
from stepgraph.analysis._findings import Finding
from stepgraph.analysis._outline import Outline, Outlines
from stepgraph.analysis._timing import Timing
from stepgraph.constants import NS_END
from stepgraph.engine.commands import mixed_engines
from stepgraph.graph._compile import check_structure
from stepgraph.graph.state import StateGraph
from stepgraph.pregel import Pregel


def check(
    graph: Pregel[Any, Any, Any, Any] | StateGraph[Any, Any, Any, Any], *, advice: bool = False
) -> list[Finding]:
    """Return the mistakes that a graph's edges, annotations and source show. No node runs.

    Only certain mistakes are reported. An `@entrypoint` has no edges to check, so it has none.

    Args:
        advice: Whether to say also where the graph could be faster.
    """
    if isinstance(graph, StateGraph):
        check_structure(graph)
    elif not isinstance(graph, Pregel):
        raise TypeError(f"check takes a graph, not a {type(graph).__name__}.{mixed_engines(graph)}")
    is_saved = isinstance(graph, StateGraph) or graph.checkpointer not in (None, False)
    return list(_findings(Outlines().of(graph), "", set(), advice, is_saved))


def _findings(
    outline: Outline | None, prefix: str, done: set[Outline], advice: bool, is_saved: bool
) -> Iterator[Finding]:
    if outline is None or outline in done:
        return
    done.add(outline)
    timing, unsaved = Timing(outline), () if is_saved else outline.nodes.values()
    for finding in (
        *flow.misspelt_nodes(outline),
        *flow.unreachable_nodes(outline),
        *flow.endless_loops(outline),
        *flow.joins_that_run_twice(outline, timing),
        *flow.joins_that_never_fill(outline),
        *flow.gotos_beside_edges(outline),
        *state.parallel_writes(outline, timing),
        *state.unknown_keys(outline),
        *state.duplicating_subgraphs(outline),
        *branches.reads_of_siblings(outline),
        *(branches.advice(outline) if advice else ()),
        *(unsaved_wait(node.name, node.wait) for node in unsaved if node.wait),
    ):
        within = prefix and f"In subgraph {prefix[:-1]!r}: "
        nodes = tuple(prefix + name for name in finding.nodes)
        yield replace(finding, message=within + finding.message, nodes=nodes)
    for node in outline.nodes.values():
        for graph in node.subgraphs:
            yield from _findings(
                outline.outlines.of(graph), prefix + node.name + NS_END, done, advice, is_saved
            )
