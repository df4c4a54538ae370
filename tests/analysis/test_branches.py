import operator
from typing import Annotated, TypedDict

import pytest

from stepgraph.analysis import check, record, replay
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send, interrupt


class State(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    price: int


def note(state):
    return {"notes": ["x"]}


def quote(state):
    return {"price": 3}


def uses_price(state):
    return {"notes": [state.get("price")]}


def branches(second=note, first=note):
    builder = StateGraph(State).add_sequence([("a1", first), ("a2", second)]).add_node("b", quote)
    builder.add_node("join", uses_price).add_edge(["a2", "b"], "join")
    return builder.add_edge(START, "a1").add_edge(START, "b")


def test_advice_is_given_only_when_asked_for_and_only_if_the_option_is_off():
    graph = branches().compile()
    [advice] = check(graph, advice=True)
    assert (advice.kind, advice.nodes, advice.is_advice) == ("could-run-ahead", ("a1", "b"), True)
    assert "But" not in advice.fix
    assert check(graph) == check(graph.with_run_ahead(), advice=True) == []


def test_branches_of_one_node_each_would_gain_nothing():
    builder = StateGraph(State).add_node(note).add_node(quote).add_node("join", uses_price)
    builder.add_edge(START, "note").add_edge(START, "quote").add_edge(["note", "quote"], "join")
    assert check(builder, advice=True) == []


def test_chains_of_sends_would_gain():
    builder = StateGraph(State).add_node("first", lambda item: Command(goto=Send("note", item)))
    builder.add_node(note)
    builder.add_conditional_edges(START, lambda state: [Send("first", n) for n in state["notes"]])
    assert [each.nodes for each in check(builder, advice=True)] == [("first",)]


def test_a_read_of_what_a_sibling_wrote_is_reported():
    graph = branches(second=uses_price).compile()
    [finding] = check(graph.with_run_ahead())
    assert (finding.kind, finding.nodes) == ("reads-sibling-write", ("a2", "b"))
    assert finding.location == f"{__file__}:{uses_price.__code__.co_firstlineno + 1}"
    assert "'a2' would not see the 'price' of 'b'" in check(graph, advice=True)[0].fix


def test_a_read_in_the_writers_own_step_is_reported_only_in_a_loop():
    builder = branches(first=uses_price)
    assert check(builder.compile(run_ahead=True)) == []
    builder.add_conditional_edges("a2", lambda state: "a1" if state["notes"] else END, ["a1", END])
    assert [each.nodes for each in check(builder.compile(run_ahead=True))] == [("a1", "b")]


def test_a_router_with_no_path_map_holds_the_other_branches_back():
    builder = branches().add_conditional_edges("a2", lambda state: "a1" if state["notes"] else END)
    [advice] = check(builder.compile(run_ahead=True), advice=True)
    assert advice.nodes == ("a2",)
    assert "path map" in advice.message


@pytest.mark.parametrize("run_ahead", [True, False])
def test_a_replay_gives_routers_and_live_nodes_what_the_option_lets_them_see(run_ahead):
    builder = branches(second=uses_price).add_node("cheap", note).add_node("unpriced", note)
    paths = {True: "cheap", False: "unpriced"}
    builder.add_conditional_edges("a2", lambda state: "price" in state, paths)
    graph = builder.compile(saver := InMemorySaver(), run_ahead=run_ahead)
    for _ in range(2):
        graph.invoke({}, {"configurable": {"thread_id": "t"}})
    recording = record(saver, "t")
    assert replay(graph, recording)
    assert replay(graph, recording, live=["a2", "join"])
    divergence = replay(graph.with_run_ahead(not run_ahead), recording).divergence
    assert (divergence.kind, divergence.nodes) == ("route", ("a2",))


def test_a_replay_gives_an_update_to_the_branch_that_asked():
    builder = branches(second=lambda state: {"notes": [interrupt("?"), len(state["notes"])]})
    builder.add_node("b2", note).add_edge("b", "b2")
    graph = builder.compile(saver := InMemorySaver(), run_ahead=True)
    thread = {"configurable": {"thread_id": "t"}}
    graph.invoke({}, thread)
    notes = graph.invoke(Command(resume="yes", update={"notes": ["given"]}), thread)["notes"]
    assert notes == ["x", "given", "yes", 2, "x", 3]
    assert replay(graph, record(saver, "t"), live=["a2"])
