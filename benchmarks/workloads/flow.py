"""Graphs whose nodes do almost nothing, so that the engine is all there is to time."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import create_model

from benchmarks.trials import Trial

THREAD = {"configurable": {"thread_id": "1"}, "recursion_limit": 1_000_000}


class Counter(TypedDict):
    count: int


def add_one(state):
    return {"count": state["count"] + 1}


def looping(steps, schema=Counter):
    builder = StateGraph(schema).add_node("work", add_one).add_edge(START, "work")
    return builder.add_conditional_edges("work", lambda s: "work" if s["count"] < steps else END)


def in_a_row(nodes):
    named = [(f"node{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(Counter).add_sequence(named).add_edge(START, "node0")


def counting_to(count, graph, **options):
    return Trial(lambda: graph.invoke({"count": 0}, THREAD, **options), {"count": count})


def postgres_saver(place):
    saver = place.stack.enter_context(PostgresSaver.from_conn_string(place.postgres_url))
    saver.setup()
    return saver


def sqlite_saver(place):
    saver = SqliteSaver(place.sqlite())
    saver.setup()
    return saver


def loop(place, steps=2000):
    return counting_to(steps, looping(steps).compile())


def loop_beside_idle_nodes(place, idle, steps=1000):
    builder = looping(steps)
    for number in range(idle):
        builder.add_node(f"idle{number}", add_one)
    return counting_to(steps, builder.compile(checkpointer=InMemorySaver()))


def async_loop(place, steps=2000, has_async_router=False):
    async def work(state):
        return add_one(state)

    def route(state):
        return "work" if state["count"] < steps else END

    async def aroute(state):
        return route(state)

    builder = StateGraph(Counter).add_node(work).add_edge(START, "work")
    graph = builder.add_conditional_edges("work", aroute if has_async_router else route).compile()
    return Trial(lambda: graph.ainvoke({"count": 0}, THREAD), {"count": steps})


def async_router(place):
    return async_loop(place, has_async_router=True)


def short_calls(place, calls=300):
    graph = in_a_row([add_one] * 3).compile()
    expected = [{"count": start + 3} for start in range(calls)]
    return Trial(lambda: [graph.invoke({"count": start}) for start in range(calls)], expected)


def long_chain(place, nodes=500):
    def build_and_run():
        return in_a_row([add_one] * nodes).compile().invoke({"count": 0})

    return Trial(build_and_run, {"count": nodes})


def sends(place, count=1000):
    class Squares(TypedDict):
        squares: Annotated[list[int], operator.add]

    async def square(item):
        return {"squares": [item["number"] ** 2]}

    def fan_out(state):
        return [Send("square", {"number": number}) for number in range(count)]

    graph = StateGraph(Squares).add_node(square).add_conditional_edges(START, fan_out).compile()
    expected = {"squares": [number**2 for number in range(count)]}
    return Trial(lambda: graph.ainvoke({"squares": []}), expected)


def memory_loop(place, steps=1000):
    return counting_to(steps, looping(steps).compile(checkpointer=InMemorySaver()))


def subgraphs(place, count=60):
    children = [in_a_row([add_one]).compile() for _ in range(count)]
    return counting_to(count, in_a_row(children).compile(checkpointer=InMemorySaver()))


def sqlite_loop(place, steps=300):
    graph = looping(steps).compile(checkpointer=sqlite_saver(place))
    return counting_to(steps, graph, durability="sync")


def postgres_loop(place, steps=300):
    graph = looping(steps).compile(checkpointer=postgres_saver(place))
    return counting_to(steps, graph, durability="sync")


def wide_model(place, keys=50, steps=500):
    fields = {f"key{number}": (str, f"value {number}") for number in range(keys - 1)}
    builder = StateGraph(create_model("Wide", count=(int, 0), **fields))
    builder.add_node("work", lambda state: {"count": state.count + 1}).add_edge(START, "work")
    builder.add_conditional_edges("work", lambda state: "work" if state.count < steps else END)
    graph = builder.compile(checkpointer=InMemorySaver())
    given = {"count": 0} | {key: default for key, (_, default) in fields.items()}
    return Trial(lambda: graph.invoke(given, THREAD), given | {"count": steps})


def long_history(place, steps=1000):
    graph = looping(steps).compile(checkpointer=sqlite_saver(place))
    graph.invoke({"count": 0}, THREAD)

    def read():
        return [snapshot.values.get("count") for snapshot in graph.get_state_history(THREAD)]

    return Trial(read, [*range(steps, -1, -1), None])
