"""Small graphs for tests, and one way to call them through either driver."""

import asyncio
import operator
from typing import Annotated, Any

from typing_extensions import TypedDict

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt

THREAD = {"configurable": {"thread_id": "t"}}
PATIENCE = 30  # seconds; only a failing test waits this long


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def says(word):
    return lambda state: {"log": [word]}


def asks(question):
    return lambda state: {"log": [f"{question}={interrupt(question)}"]}


class Counted:
    """A node that logs its word, counts its calls, and first raises each of `failures`."""

    def __init__(self, word, *failures):
        self.word, self.failures, self.calls = word, list(failures), 0

    def __call__(self, state):
        self.calls += 1
        if self.failures:
            raise self.failures.pop(0)
        return {"log": [self.word]}


def chain(*words, schema=Log, **nodes):
    """A builder of nodes in a row. A bare word is a node that logs its name."""
    nodes = {word: says(word) for word in words} | nodes
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def fan(*words, schema=Log, **nodes):
    """A builder of nodes that all start at once."""
    builder = StateGraph(schema)
    for name, node in ({word: says(word) for word in words} | nodes).items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def only(node, **options):
    """A builder of one node, called "node", with the options of `add_node`."""
    return StateGraph(Log).add_node("node", node, **options).add_edge(START, "node")


def saved(builder, **options):
    return builder.compile(checkpointer=InMemorySaver(), **options)


def questions(result):
    """The ids of a paused run's questions, by their text."""
    return {each.value: each.id for each in result["__interrupt__"]}


def names(namespace):
    return tuple(segment.partition(":")[0] for segment in namespace)


class Blocking:
    """Calls a graph's sync methods, on `THREAD` unless told otherwise."""

    def __call__(self, graph, input, config=THREAD, **options):
        return self.call(graph, "invoke", input, config, **options)

    def stream(self, graph, input, config=THREAD, **options):
        chunks = []
        self.each(chunks.append, graph, "stream", input, config, **options)
        return chunks

    def state(self, graph, config=THREAD, **options):
        return self.call(graph, "get_state", config, **options)

    def history(self, graph, config=THREAD, **options):
        snapshots = []
        self.each(snapshots.append, graph, "get_state_history", config, **options)
        return snapshots

    def before(self, graph, node, config=THREAD):
        """The latest checkpoint that leads to `node`."""
        return next(each for each in self.history(graph, config) if node in each.next)

    def update(self, graph, values, config=THREAD, **options):
        return self.call(graph, "update_state", config, values, **options)

    def call(self, target, method, *args, **options):
        return getattr(target, method)(*args, **options)

    def each(self, take, target, method, *args, **options):
        for item in getattr(target, method)(*args, **options):
            take(item)


class Awaiting(Blocking):
    """Calls their async forms."""

    def call(self, target, method, *args, **options):
        return asyncio.run(getattr(target, f"a{method}")(*args, **options))

    def each(self, take, target, method, *args, **options):
        async def read():
            async for item in getattr(target, f"a{method}")(*args, **options):
                take(item)

        asyncio.run(read())
