import operator
from typing import Annotated, TypedDict

from stepgraph.analysis import check
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send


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
