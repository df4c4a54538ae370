"""A graph and a script, as data. The `repr` of a case is the code that makes it."""

from __future__ import annotations

from dataclasses import dataclass, fields

# A target is a node's name, END, or a name after this mark, which stands for a `Send` to it.
SEND = ">"
END = "__end__"
Targets = tuple[str, ...]
THREAD = {"configurable": {"thread_id": "t"}}

record = dataclass(frozen=True, repr=False)


class Record:
    def __repr__(self):
        values = ((field, getattr(self, field.name)) for field in fields(self))
        given = [f"{field.name}={value!r}" for field, value in values if value != field.default]
        return f"{type(self).__name__}({', '.join(given)})"


@record
class Node(Record):
    """What a node does depends only on its input, its answers and the place in the script.

    Attributes:
        writes: The keys that it writes.
        routes: What its router chooses from.
        gotos: What its `Command` chooses from.
        hands_off: Whether that `Command` is for the parent graph.
        says: Whether it sends a custom chunk with its config's metadata.
        tasks: How many `@task` calls it makes.
        asks: How many times it calls `interrupt`.
        fails: It raises during this many of the script's first calls.
        retried: It raises at the end of its first attempt, and has a retry policy.
        graph: A subgraph, which is the node itself or, if `wraps`, is called by it.

    Only wide cases have the rest:
        saying: The message that it adds: a `reply` that it makes itself, one that is `named` by an
            id and so replaces its last, one from a `chat` model, or none after a `quiet` one.
        calls: The kinds of tools that its message calls.
        runs_tools: Whether it is a `ToolNode`.
        streams: The mode in which it streams the graph that it wraps, in place of invoking it.
        own_thread: Whether it gives that graph a `thread_id` of its own.
        varies: Whether each attempt gives that graph another input.
        timeout: In seconds of the virtual clock, on which a node takes from 1 to 65.
        handler: What its error handler does: `writes`, `goto` (to `handler_goto`) or `fails`.
        returns: Its update is a `dict`, a `list` of updates, or an `instance` of the state.
    """

    name: str
    writes: tuple[str, ...] = ()
    edges: Targets = ()
    routes: tuple[Targets, ...] = ()
    has_path_map: bool = False
    gotos: tuple[Targets, ...] = ()
    hands_off: bool = False
    defer: bool = False
    says: bool = False
    tasks: int = 0
    asks: int = 0
    fails: int = 0
    retried: bool = False
    graph: Graph | None = None
    wraps: bool = False
    saying: str | None = None
    calls: tuple[str, ...] = ()
    runs_tools: bool = False
    streams: str | None = None
    own_thread: bool = False
    varies: bool = False
    cached: bool = False
    timeout: int | None = None
    handler: str | None = None
    handler_goto: str = END
    returns: str = "dict"


@record
class Graph(Record):
    """The first node always follows START. `checkpointer` is that of a subgraph.

    `schema` is `plain`, or has messages too and is a `chat` dict, a `model` or a `dataclass`.
    """

    nodes: tuple[Node, ...]
    starts: Targets = ()
    routes: tuple[Targets, ...] = ()
    joins: tuple[tuple[Targets, str], ...] = ()
    before: Targets = ()
    after: Targets = ()
    checkpointer: bool | None = None
    added_backwards: bool = False
    schema: str = "plain"
    run_ahead: bool = False


@record
class Call(Record):
    """One call of the graph.

    Attributes:
        kind: `input`, `none`, `answer`, `command`, `edit`, or `proceed`, which is whichever of the
            first three the thread is waiting for.
        by_id: How many questions to answer by id. With 0, a lone question gets a bare answer.
        back: Name the checkpoint at this position in the history, counting the latest as 1.
        inside: Address the first subgraph of that checkpoint.
        modes: What to stream. With none, the call is `invoke`.
    """

    kind: str = "proceed"
    by_id: int = 0
    writes: tuple[str, ...] = ()
    goto: Targets = ()
    as_node: str | None = None
    back: int = 0
    inside: bool = False
    modes: tuple[str, ...] = ()
    subgraphs: bool = False
    version: str = "v1"
    durability: str | None = None


@record
class Case(Record):
    """`driver` is `sync`, `async`, or `mixed` for sync nodes under the async methods.

    Attributes:
        is_blind: Whether nodes go by their step and their `Send`, and not by the state.
        pace: Each gives the async nodes other durations.
    """

    graph: Graph
    script: tuple[Call, ...] = (Call(),)
    driver: str = "async"
    saves: bool = True
    limit: int = 8
    is_blind: bool = False
    pace: int = 0
    opening: int = 0  # How many messages come before those of the first input.


def labelled(graph, prefix=""):
    """Yield the nodes of a graph and of all the graphs in it, each after the names down to it."""
    for node in graph.nodes:
        yield prefix + node.name, node
        if node.graph:
            yield from labelled(node.graph, prefix + node.name)


def nodes_of(graph):
    return [node for _, node in labelled(graph)]
