"""The same program gives the same nodes, edges, JSON and Mermaid source on both engines."""

import random
from importlib import import_module
from types import SimpleNamespace
from typing import Literal, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

START, END = "__start__", "__end__"


class State(TypedDict):
    n: int


def idle(state):
    return {}


def api(package):
    modules = ("graph", "func", "pregel", "channels", "prebuilt", "types")
    return SimpleNamespace(**{name: import_module(f"{package}.{name}") for name in modules})


OURS, THEIRS = api("stepgraph"), api("langgraph")


def assert_same(program, **options):
    ours, theirs = (program(each).get_graph(**options) for each in (OURS, THEIRS))
    assert ours.to_json() == theirs.to_json()
    assert ours.draw_mermaid() == theirs.draw_mermaid()


def random_graph(lib, choose, depth=0):
    names = choose.sample("abcde", choose.randint(1, 5))
    builder = lib.graph.StateGraph(State)

    def ends():
        targets = choose.choices([*names, END], k=choose.randint(1, 3))
        return {choose.choice([target, *"xy"]): target for target in targets}

    for name in names:
        is_subgraph = depth > 0 and name == "ab"[depth - 1]
        destinations = {target: label for label, target in ends().items()}
        builder.add_node(
            name,
            random_graph(lib, choose, depth - 1) if is_subgraph else idle,
            defer=choose.random() < 0.2,
            destinations=destinations if choose.random() < 0.2 else None,
        )
    builder.add_edge(START, names[0])
    for _ in range(choose.randint(0, 5)):
        source = choose.randrange(len(names))
        later = names if choose.random() < 0.1 else names[source + 1 :]
        builder.add_edge(names[source], choose.choice([*later, END]))
    if len(names) > 2 and choose.random() < 0.5:
        builder.add_edge(choose.sample(names[:-1], 2), names[-1])
    for name in (START, *names):
        if choose.random() < 0.3:
            builder.add_conditional_edges(name, idle, ends() if choose.random() < 0.9 else None)
    stops = [[name for name in names if choose.random() < 0.2] for _ in range(2)]
    return builder.compile(interrupt_before=stops[0], interrupt_after=stops[1])


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    assert_same(lambda lib: random_graph(lib, random.Random(seed)))


@pytest.mark.parametrize("xray", [False, 1, True])
@pytest.mark.parametrize("seed", range(10))
def test_random_subgraphs(seed, xray):
    assert_same(lambda lib: random_graph(lib, random.Random(seed), depth=2), xray=xray)


def annotated(lib):
    def route(state) -> Literal["tools", "__end__"]: ...
    def hop(state): ...

    hop.__annotations__["return"] = lib.types.Command[Literal["图 表", "tools"]]
    builder = lib.graph.StateGraph(State).add_node(hop, metadata={"owner": "ops"})
    builder.add_node("图 表", RunnableLambda(idle), error_handler=idle)
    builder.add_node("tools", lib.prebuilt.ToolNode([tool("look", description="Look.")(idle)]))
    return builder.add_edge(START, "hop").add_conditional_edges("图 表", route).compile()


def odd_names(lib):
    builder = lib.graph.StateGraph(State).add_edge(START, "call").add_node("call", idle)
    builder.add_node("Guard[email].before_model", idle).add_node("f(x)", idle)
    ends = {"v1.2": "f(x)", "n > 1": "Guard[email].before_model"}
    return builder.add_conditional_edges("call", idle, ends).compile()


def several_ends(lib):
    inner = lib.graph.StateGraph(State).add_node("a", idle).add_node("b", idle)
    builder = lib.graph.StateGraph(State).add_node("early", idle).add_node("late", idle)
    builder.add_node("inner", inner.add_edge(START, "a").add_edge(START, "b").compile())
    builder.add_edge(START, "early").add_edge(START, "inner").add_edge("inner", "late")
    return builder.add_conditional_edges("early", idle, {"no": END, "never": END}).compile()


def functional(lib):
    return lib.func.entrypoint()(idle)


def entrypoint_as_node(lib):
    builder = lib.graph.StateGraph(State).add_node("inner", functional(lib))
    return builder.add_edge(START, "inner").compile()


def channels(lib):
    def node(source, target):
        return lib.pregel.NodeBuilder().subscribe_only(source).do(idle).write_to(target)

    return lib.pregel.Pregel(
        nodes={"One": node("in", "mid"), "two": node("mid", "out"), "Three": node("mid", "log")},
        channels={key: lib.channels.LastValue(int) for key in ("in", "mid", "out", "log")},
        input_channels="in",
        output_channels="out",
    )


@pytest.mark.parametrize("xray", [False, True])
@pytest.mark.parametrize(
    "program", [annotated, odd_names, several_ends, functional, entrypoint_as_node, channels]
)
def test_each_front_end(program, xray):
    assert_same(program, xray=xray)
