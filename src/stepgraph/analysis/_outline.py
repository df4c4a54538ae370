"""A static model of a graph: what each node writes, and which nodes may run after it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final

from langchain_core.runnables import RunnableLambda

from stepgraph._runnable import RunnableCallable
from stepgraph.analysis._check_waits import waits_in
from stepgraph.analysis._mentions import Mentions, mentions_of
from stepgraph.analysis._results import NOTHING, OPEN, Result, ResultReader
from stepgraph.analysis._source import Sources
from stepgraph.constants import END, START
from stepgraph.graph._specs import BranchSpec, StateNodeSpec
from stepgraph.graph.state import CompiledStateGraph, StateGraph
from stepgraph.prebuilt.tool_node import ToolNode

_WAYS_TO_STOP: Final = ("interrupt", "NodeInterrupt", "GraphInterrupt", "ParentCommand", "input")
_WAYS_TO_EXIT: Final = ("exit", "quit", "_exit", "request_drain")


@dataclass(slots=True)
class Decision:
    """A node's own `goto`, or one of its routers. The choices of its results are node names.

    Attributes:
        router: The router's name.
        declared: The nodes of its path map or its `destinations`, whatever its code says.
        unknown: The values it returns that name no node, each with its source location.
    """

    results: Sequence[Result]
    router: str | None = None
    declared: Collection[str] = ()
    unknown: dict[str, str | None] = field(default_factory=dict)

    @property
    def targets(self) -> set[Any]:
        """The nodes that it may start."""
        return self.chosen.union(self.declared) - {END}

    @property
    def chosen(self) -> set[Any]:
        """The nodes that its code names."""
        return {t for r in self.results for t in (*r.choices, *r.possible, *r.sends)} - {END}

    @property
    def sure_targets(self) -> set[Any]:
        """The nodes that it starts whatever it returns."""
        chosen = [set(result.choices) for result in self.results]
        return set.intersection(*chosen) - {END} if chosen else set()


@dataclass(eq=False)
class Node:
    """One node.

    Attributes:
        results: What its code may return.
        decisions: Its `goto` first, then its routers.
        on_error: The `goto` of its error handler.
        handoffs: Its results that may be commands for the parent graph.
        wait: Where it first sleeps, or waits for an event or a deadline, if it does.
    """

    name: str
    spec: StateNodeSpec | None
    results: Sequence[Result] = (NOTHING,)
    decisions: list[Decision] = field(default_factory=list)
    edges: list[str] = field(default_factory=list)
    on_error: Decision | None = None
    handoffs: list[Result] = field(default_factory=list)
    subgraphs: list[Any] = field(default_factory=list)
    may_stop: bool = False
    may_overwrite: bool = False
    wait: str | None = None

    @property
    def place(self) -> str | None:
        """Where it was added."""
        return "{}:{}".format(*self.spec.place) if self.spec and self.spec.place else None

    @property
    def is_deferred(self) -> bool:
        """Whether it waits until nothing else is left to run."""
        return self.spec is not None and self.spec.defer

    @cached_property
    def all_decisions(self) -> list[Decision]:
        """Its decisions, and that of its error handler."""
        return [*self.decisions, self.on_error] if self.on_error else self.decisions

    @cached_property
    def sure_next(self) -> list[str]:
        """The nodes that are started whenever it finishes."""
        return sorted(set(self.edges).union(*(each.sure_targets for each in self.decisions)))

    @cached_property
    def possible_next(self) -> list[str]:
        """The nodes that its edges and code may start, not counting joins."""
        return sorted(set(self.edges).union(*(each.targets for each in self.all_decisions)))

    @property
    def may_go_anywhere(self) -> bool:
        """Whether it may start nodes that its code does not show."""
        return any(result.is_open for each in self.all_decisions for result in each.results)


class Outlines:
    """A cache of outlines, so that a graph used as several subgraphs is analysed once."""

    def __init__(self) -> None:
        self.sources = Sources()
        self._made: dict[int, Outline | None] = {}

    def of(self, graph: Any) -> Outline | None:
        """Return a graph's outline, or `None` if it is not a `StateGraph` or contains itself."""
        if id(graph) not in self._made:
            self._made[id(graph)] = None
            if isinstance(graph, CompiledStateGraph | StateGraph):
                self._made[id(graph)] = Outline(graph, self)
        return self._made[id(graph)]


class Outline:
    """The nodes of one graph, including `START` and excluding error handlers.

    Attributes:
        joins: The sources and the node of each edge that waits for several.
    """

    def __init__(self, graph: CompiledStateGraph | StateGraph, outlines: Outlines) -> None:
        self.builder = builder = graph.builder if isinstance(graph, CompiledStateGraph) else graph
        self.outlines, self.runs_ahead = outlines, getattr(graph, "run_ahead", False)
        self._reader = ResultReader(outlines.sources, builder.schemas)
        specs = {name: spec for name, spec in builder.nodes.items() if not spec.is_error_handler}
        self.nodes = {START: Node(START, None, decisions=[Decision([NOTHING])])}
        self.nodes |= {name: self._node(name, spec) for name, spec in specs.items()}
        for start, end in sorted(builder.edges):
            if end != END:
                self.nodes[start].edges.append(end)
        self.joins = sorted(join for join in builder.waiting_edges if join[1] != END)
        for source, branches in builder.branches.items():
            for name, branch in branches.items():
                self._add_router(self.nodes[source], name, branch)
        for attribute in ("interrupt_before_nodes", "interrupt_after_nodes"):
            breakpoints = getattr(graph, attribute, ())
            for name in specs if breakpoints == "*" else specs.keys() & breakpoints:
                self.nodes[name].may_stop = True

    def _node(self, name: str, spec: StateNodeSpec) -> Node:
        node = Node(name, spec)
        node.results = self._read(node, spec.runnable)
        node.decisions.append(replace(self._decision(node.results, None, None), declared=spec.ends))
        handler = self.builder.nodes.get(spec.error_handler_node or "")
        if handler := handler or self.builder._node_defaults.get("error_handler"):
            node.on_error = self._decision(self._read(node, handler.runnable), None, None)
            node.may_stop = True
        return node

    def _read(self, node: Node, runnable: Any) -> list[Result]:
        """Return the results of a node's function or handler, and record its side effects."""
        mentions = mentions_of(runnable)
        if isinstance(runnable, ToolNode):
            tools = [f for tool in runnable.tools_by_name.values() for f in _tool_functions(tool)]
            is_wrapped = runnable._wrap_tool_call or runnable._awrap_tool_call
            results = [OPEN] if is_wrapped else [Result()]
            for result in (result for tool in tools for result in self._reader.results(tool)):
                results.append(replace(result, keys=frozenset(), named_keys={}, is_sure=False))
            for tool in tools:
                self._note(node, mentions_of(tool), results)
        elif any(runnable is graph for graph in mentions.graphs):
            results = [Result(is_sure=False)]
        else:
            functions = _functions(runnable)
            results = [result for each in functions for result in self._reader.results(each)]
            node.may_stop |= any(map(self._reader.raises, functions))
        self._note(node, mentions, results)
        node.handoffs += [result for result in results if result.is_for_parent or result.is_open]
        node.may_stop |= bool(node.handoffs)
        return [Result(is_sure=False) if each.is_for_parent else each for each in results]

    def _note(self, node: Node, mentions: Mentions, results: list[Result]) -> None:
        node.may_stop |= mentions.may_use(*_WAYS_TO_STOP, *_WAYS_TO_EXIT)
        node.wait = node.wait or next(waits_in(mentions, self.outlines.sources), None)
        node.may_stop |= node.wait is not None
        node.may_overwrite |= mentions.may_use("Overwrite")
        if mentions.may_use("ParentCommand"):
            results.append(OPEN)
        node.subgraphs += mentions.graphs
        for graph in mentions.graphs:
            inner = self.outlines.of(graph)
            if inner is None:
                results.append(OPEN)
                continue
            node.may_stop |= inner.may_stop
            results += inner.handoffs

    def _add_router(self, node: Node, name: str, branch: BranchSpec) -> None:
        functions, mentions = _functions(branch.path), mentions_of(branch.path)
        results = [result for each in functions for result in self._reader.choices(each)]
        node.may_stop |= mentions.may_use(*_WAYS_TO_STOP, *_WAYS_TO_EXIT)
        node.may_stop |= any(map(self._reader.raises, functions))
        if branch.ends and not mentions.may_use("Send"):  # Only a `Send` can bypass a path map.
            unsure = Result(possible=tuple(branch.ends), is_sure=False)
            results = [unsure if result.is_open else result for result in results]
        node.decisions.append(self._decision(results, name, branch.ends))

    def _decision(
        self, results: Sequence[Result], router: str | None, ends: Mapping[Hashable, str] | None
    ) -> Decision:
        unknown: dict[str, str | None] = {}

        def nodes(result: Result, choices: Sequence[Any], by: Mapping[Any, str] | None) -> Any:
            found = []
            for choice in choices:
                name = by.get(choice, END if choice == END else None) if by else choice
                if name == END or name in self.builder.nodes:
                    found.append(name)
                elif result.is_sure and isinstance(choice, str):
                    unknown.setdefault(choice, result.place)
            return tuple(found)

        mapped = [
            replace(
                result,
                choices=(chosen := nodes(result, result.choices, ends)),
                possible=nodes(result, result.possible, ends),
                sends=nodes(result, result.sends, None),
                is_sure=result.is_sure and len(chosen) == len(result.choices),
            )
            for result in results
        ]
        return Decision(mapped, router, [*(ends or {}).values()], unknown)

    @cached_property
    def may_stop(self) -> bool:
        """Whether one of its nodes may pause, raise or leave the graph."""
        return any(node.may_stop for node in self.nodes.values())

    @cached_property
    def handoffs(self) -> list[Result]:
        """Its nodes' commands for the parent graph, as results of the node that runs it."""
        told = (result for node in self.nodes.values() for result in node.handoffs)
        return [replace(result, is_for_parent=False, is_sure=False) for result in told]

    @cached_property
    def successors(self) -> dict[str, list[str]]:
        """For each node, the nodes that it may start, including through joins."""
        found = {name: list(node.possible_next) for name, node in self.nodes.items()}
        for sources, end in self.joins:
            for source in sources:
                found[source].append(end)
        return {name: [n for n in after if n in found] for name, after in found.items()}

    @cached_property
    def reachable(self) -> dict[str, None]:
        """The nodes that a run can reach, nearest first."""
        found, queue = {START: None}, [START]
        for name in queue:
            if self.nodes[name].may_go_anywhere:
                return dict.fromkeys(self.nodes)
            fresh = [each for each in dict.fromkeys(self.successors[name]) if each not in found]
            found |= dict.fromkeys(fresh)
            queue += fresh
        return found

    def first_missing_key(self, name: str, present: set[str]) -> tuple[str, str] | None:
        """Find a node that will read a key with no value, following the only path from `name`.

        Args:
            present: The keys that have a value when `name` starts.
        """
        seen = set()
        while (node := self.nodes.get(name)) and node.spec and name not in seen:
            seen.add(name)
            needed = self._reader.needed_keys(_functions(node.spec.runnable)[0])
            if node.on_error is None and (missing := [key for key in needed if key not in present]):
                return name, missing[0]
            is_single = len(node.sure_next) == len(self.successors[name]) == 1
            if not (is_single and all(result.is_whole for result in node.results)):
                break
            present = present.union(*(result.named_keys for result in node.results))
            name = node.sure_next[0]
        return None

    def read_keys(self, name: str) -> dict[str, str]:
        """Return the keys that a node's code or its routers read by name, each with its place."""
        spec, routers = self.nodes[name].spec, self.builder.branches.get(name, {}).values()
        code = [spec and spec.runnable, *(router.path for router in routers)]
        found = (self._reader.read_keys(each) for one in code for each in _functions(one))
        return {key: place for keys in found for key, place in keys.items()}

    def live_nodes(self) -> Iterator[Node]:
        """Yield the nodes that a run can reach."""
        return (self.nodes[name] for name in self.reachable)


def _functions(runnable: Any) -> list[Any]:
    """Return the functions that a Runnable wraps, or `[None]` if it is of an opaque kind."""
    if type(runnable) not in (RunnableCallable, RunnableLambda):
        return [None]
    return [each for name in ("func", "afunc") if (each := getattr(runnable, name, None))]


def _tool_functions(tool: Any) -> list[Any]:
    own = [each for name in ("func", "coroutine") if (each := getattr(tool, name, None))]
    return own or [tool._run, tool._arun]
