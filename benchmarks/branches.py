"""Wall time divided by the critical path, on random graphs of sleeping nodes."""

import asyncio
import operator
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from random import Random
from statistics import median
from typing import Annotated, Any, NamedTuple, TypedDict

from benchmarks.table import Table

GRAPHS, NODES = 5, 16
TARGET = 1.1


class State(TypedDict):
    log: Annotated[list[str], operator.add]


class Node(NamedTuple):
    """`ends` is the earliest time at which it can end. A routed node follows a conditional edge."""

    seconds: float
    predecessors: list[str]
    is_routed: bool
    ends: float


def random_graph(seed: int) -> dict[str, Node]:
    """Each node follows up to three earlier ones, and sleeps for 10 to 200 ms."""
    random, nodes = Random(seed), dict[str, Node]()
    for name in map(str, range(NODES)):
        before = random.sample(list(nodes), min(len(nodes), random.choice((0, 1, 1, 1, 2, 3))))
        seconds = random.uniform(0.01, 0.2)
        starts = max((nodes[each].ends for each in before), default=0)
        nodes[name] = Node(seconds, before, random.random() < 0.3, starts + seconds)
    return nodes


def _sleeper(name: str, seconds: float, is_async: bool) -> Callable[[State], Any]:
    def sleep(state: State) -> State:
        time.sleep(seconds)
        return {"log": [name]}

    async def asleep(state: State) -> State:
        await asyncio.sleep(seconds)
        return {"log": [name]}

    return asleep if is_async else sleep


def _builder(library: str, nodes: dict[str, Node], is_async: bool) -> Any:
    builder = import_module(f"{library}.graph").StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, _sleeper(name, node.seconds, is_async))
        source = node.predecessors[0] if node.predecessors else "__start__"
        if len(node.predecessors) > 1:
            builder.add_edge(node.predecessors, name)
        elif node.is_routed:

            def route(state: State, target: str = name) -> str:
                return target

            route.__name__ = f"to_{name}"
            builder.add_conditional_edges(source, route, [name])
        else:
            builder.add_edge(source, name)
    return builder


def _ratio(seed: int, is_async: bool, saves: bool, library: str, **options: Any) -> float:
    nodes = random_graph(seed)
    savers = import_module(f"{library}.checkpoint.sqlite").SqliteSaver
    config = {"configurable": {"thread_id": "1"}, "max_concurrency": NODES}
    with (
        tempfile.TemporaryDirectory() as folder,
        savers.from_conn_string(f"{folder}/threads.db") as saver,
    ):
        graph = _builder(library, nodes, is_async).compile(saver if saves else None, **options)
        if saves:
            graph.get_state(config)  # makes the tables
        started = time.perf_counter()
        result = (
            asyncio.run(graph.ainvoke({"log": []}, config))
            if is_async
            else graph.invoke({"log": []}, config)
        )
        seconds = time.perf_counter() - started
    if sorted(result["log"]) != sorted(nodes):
        raise AssertionError(f"Graph {seed} on {library} ran {result['log']}")
    return seconds / max(node.ends for node in nodes.values())


def main() -> int:
    table = Table(
        "Wall time ÷ critical path", "LangGraph", "In steps", "Running ahead", "Its worst", "Target"
    )
    for title, *how in (("Async nodes, no saver", True, False), ("Threads, SQLite", False, True)):
        sides = [
            [_ratio(seed, *how, library, **options) for seed in range(GRAPHS)]
            for library, options in (
                ("langgraph", {}),
                ("stepgraph", {}),
                ("stepgraph", {"run_ahead": True}),
            )
        ]
        table.add(
            title, *(f"{median(each):.2f}" for each in sides), figure=max(sides[-1]), at_most=TARGET
        )
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
