"""What a graph says about itself, and the spellings that older programs use."""

import asyncio
import gc
import operator
import weakref
from dataclasses import dataclass
from typing import Annotated, Literal, Required, TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.runtime import Runtime
from stepgraph.types import Command, Send
from stepgraph.warnings import LangGraphDeprecatedSinceV10


class State(TypedDict, total=False):
    name: Annotated[Required[str], "a note"]
    items: Annotated[list, operator.add]


def only(node, schema=State):
    return StateGraph(schema).add_node("node", node).add_edge(START, "node")


def test_the_json_schema_requires_what_the_state_does():
    @dataclass
    class Order:
        id: int
        note: str | None
        count: int = 1

    required = [only(dict, s).compile().get_input_jsonschema()["required"] for s in (State, Order)]
    assert required == [["name"], ["id"]]


def test_a_node_knows_the_graph_that_its_code_names():
    child = only(lambda _: None).compile()

    def calls_child(state):
        return child.invoke(state)

    assert only(calls_child).compile().nodes["node"].subgraphs == [child]
    assert child.nodes["node"].subgraphs == []


def test_a_subgraph_that_cannot_be_found_can_be_read_and_not_edited():
    graph = only(lambda _: None).compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1", "checkpoint_ns": "node:1"}}
    assert graph.get_state(config).values == {}
    with pytest.raises(ValueError, match="Subgraph node not found"):
        graph.update_state(config, {"name": "x"})


def test_server_info_comes_from_the_config():
    graph = only(lambda _, runtime: {"items": [runtime.server_info]}).compile()
    config = {"configurable": {"assistant_id": "a", "graph_id": "g"}}
    [info] = graph.invoke({"name": "x"}, config)["items"]
    assert (info.assistant_id, info.graph_id, info.user) == ("a", "g", None)
    assert graph.invoke({"name": "x"})["items"] == [None]


def test_send_can_be_imported_from_constants():
    with pytest.warns(LangGraphDeprecatedSinceV10, match="types.Send"):
        from stepgraph.constants import Send as OlderSend
    assert OlderSend is Send


def test_generic_values_can_be_made_through_a_subscript():
    assert Command[Literal["a"]](goto="a") == Command(goto="a")
    assert Runtime[int](context=1).context == 1


async def test_many_sends_all_run_at_once_and_merge_in_order():
    everyone = asyncio.Barrier(100)

    async def meet(number):
        await everyone.wait()
        return {"items": [number]}

    builder = StateGraph(State).add_node(meet)
    builder.add_conditional_edges(START, lambda _: [Send("meet", n) for n in range(100)])
    assert (await builder.compile().ainvoke({"items": [-1]}))["items"] == list(range(-1, 100))


def test_a_finished_run_frees_its_state_without_the_cycle_collector():
    class Large:
        pass

    graph = only(lambda state, config: {"items": [Large()]}).compile()
    gc.disable()
    try:
        freed = weakref.ref(graph.invoke({"name": "x"})["items"][0])
        assert freed() is None
    finally:
        gc.enable()
