"""Pausing for a person: an answer reaches the question it was given to, once."""

import pytest
from pydantic import BaseModel, ValidationError

from stepgraph.errors import (
    CheckpointNotFoundError,
    EmptyInputError,
    UnknownInterruptError,
    is_invalid_resume,
)
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, Send, interrupt
from stepgraph.warnings import GraphWarning
from tests.graph.kit import THREAD, Counted, Log, asks, chain, fan, only, questions, saved, says


def nested(builder, depth):
    for _ in range(depth):
        builder = chain(child=builder.compile())
    return builder


def pending(run, graph):
    return [each.value for each in run.state(graph).interrupts]


def form(state):
    return {"log": [interrupt("first"), interrupt("second")]}


def test_a_paused_node_restarts_from_its_top_and_earlier_nodes_do_not(run, durability):
    before, starts = Counted("before"), []

    def ask(state):
        starts.append(1)
        return {"log": [interrupt({"may I": True})]}

    graph = saved(chain(before=before, ask=ask))
    paused = run(graph, {}, durability=durability)
    assert (paused["log"], paused["__interrupt__"][0].value) == (["before"], {"may I": True})
    snapshot = run.state(graph)
    assert snapshot.next == ("ask",)
    assert snapshot.interrupts == snapshot.tasks[0].interrupts == tuple(paused["__interrupt__"])
    assert run(graph, Command(resume="yes"), durability=durability) == {"log": ["before", "yes"]}
    assert (before.calls, len(starts), run.state(graph).next) == (1, 2, ())


@pytest.mark.parametrize("answer", [False, 0, "", [], (1, 2), {"plain": "dict"}, {7: 8}], ids=repr)
def test_any_answer_arrives_as_given(run, answer):
    graph = saved(only(lambda state: {"value": interrupt("q")}))
    run(graph, {})
    arrived = run(graph, Command(resume=answer))["value"]
    assert (arrived, type(arrived)) == (answer, type(answer))


def test_none_is_no_answer(run):
    graph = saved(only(asks("q")))
    run(graph, {})
    with pytest.raises(EmptyInputError, match="None cannot be an answer"):
        run(graph, Command(resume=None))
    assert pending(run, graph) == ["q"]


def test_continuing_without_an_answer_asks_again(run):
    graph = saved(only(asks("q")))
    assert questions(run(graph, {})) == questions(run(graph, None))


@pytest.mark.parametrize("depth", [0, 2])
def test_a_nodes_questions_are_answered_in_turn(run, depth, durability):
    graph = saved(nested(only(form), depth))
    first = questions(run(graph, {}, durability=durability))
    second = questions(run(graph, Command(resume=1), durability=durability))
    assert first["first"] != second["second"]
    assert run.state(graph).next != ()
    assert pending(run, graph) == ["second"]
    assert run(graph, Command(resume=2), durability=durability) == {"log": [1, 2]}


def test_an_answer_is_not_reused_by_a_later_node_or_a_later_lap(run):
    builder = chain(a=asks("a"), b=asks("b"))
    graph = saved(builder.add_conditional_edges("b", lambda s: [] if s["log"][2:] else "a"))
    run(graph, {})
    asked = [list(questions(run(graph, Command(resume=n)))) for n in (1, 2, 3)]
    assert asked == [["b"], ["a"], ["b"]]
    assert run(graph, Command(resume=4)) == {"log": ["a=1", "b=2", "a=3", "b=4"]}


@pytest.mark.parametrize("depth", [0, 1])
def test_a_double_click_does_not_answer_the_next_question(run, depth):
    graph = saved(nested(only(form), depth))
    click = Command(resume={questions(run(graph, {}))["first"]: "yes"})
    run(graph, click)
    with pytest.warns(GraphWarning, match="not pending"):
        run(graph, click)
    assert pending(run, graph) == ["second"]
    assert run(graph, Command(resume="no")) == {"log": ["yes", "no"]}


def test_a_double_click_does_not_pass_the_next_breakpoint(run):
    graph = saved(chain(ask=asks("q"), act=says("act")), interrupt_before=["act"])
    click = Command(resume={questions(run(graph, {}))["q"]: "yes"})
    run(graph, click)
    with pytest.warns(GraphWarning, match="not pending"):
        run(graph, click)
    assert run.state(graph).next == ("act",)


@pytest.mark.parametrize("depth", [0, 1])
def test_parallel_questions_need_ids_and_may_be_answered_one_by_one(run, depth, durability):
    sibling = Counted("c")
    graph = saved(nested(fan(a=asks("a"), b=asks("b"), c=sibling), depth))
    ids = questions(run(graph, {}, durability=durability))
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        run(graph, Command(resume="for whom?"))
    left = run(graph, Command(resume={ids["b"]: 2}), durability=durability)
    assert questions(left) == {"a": ids["a"]}
    assert pending(run, graph) == ["a"]
    out = run(graph, Command(resume={ids["a"]: 1}), durability=durability)
    assert (out, sibling.calls) == ({"log": ["a=1", "b=2", "c"]}, 1)


def test_the_last_of_several_questions_needs_no_id(run):
    graph = saved(fan(a=asks("a"), b=asks("b")))
    run(graph, Command(resume={questions(run(graph, {}))["a"]: 1}))
    assert run(graph, Command(resume=2)) == {"log": ["a=1", "b=2"]}


def test_each_send_has_its_own_question(run):
    builder = StateGraph(Log).add_node("ask", lambda n: {"log": [interrupt(n)]})
    graph = saved(
        builder.add_conditional_edges(START, lambda s: [Send("ask", n) for n in range(5)])
    )
    answers = {id: n * 10 for n, id in questions(run(graph, {})).items()}
    assert run(graph, Command(resume=answers)) == {"log": [0, 10, 20, 30, 40]}


def test_an_answer_may_come_with_an_update(run):
    graph = saved(only(lambda state: {"log": [interrupt("q"), state["value"]]}))
    run(graph, {"value": "old"})
    assert run(graph, Command(resume=1, update={"value": "new"}))["log"] == [1, "new"]


def test_new_input_drops_the_pending_question(run):
    graph = saved(chain("a", ask=asks("q")))
    old = questions(run(graph, {}))
    assert questions(run(graph, {"log": ["again"]})) != old
    assert run(graph, Command(resume=1)) == {"log": ["a", "again", "a", "q=1"]}


def test_an_unknown_id_warns_or_in_a_strict_graph_raises(run):
    wrong = Command(resume={"0" * 32: "lost"})
    lenient, strict = saved(only(asks("q"))), saved(only(asks("q")), strict=True)
    run(lenient, {})
    with pytest.warns(GraphWarning, match="0{32}"):
        run(lenient, wrong)
    ids = questions(run(strict, {}))
    with pytest.raises(UnknownInterruptError) as refusal:
        run(strict, wrong)
    assert refusal.value.pending_ids == (ids["q"],)
    assert run(lenient, Command(resume=1)) == run(strict, Command(resume=1)) == {"log": ["q=1"]}


def test_an_answer_for_a_thread_that_does_not_exist_is_refused(run):
    graph = saved(only(asks("q")))
    with pytest.raises(CheckpointNotFoundError, match="'t'"):
        run(graph, Command(resume=1))
    assert run.history(graph) == []


class Verdict(BaseModel):
    approved: bool


@pytest.mark.parametrize("depth", [0, 2])
def test_an_invalid_answer_is_withdrawn_and_its_answered_sibling_finishes(run, depth):
    finished = []

    def judge(state):
        return {"log": [interrupt("verdict", response_schema=Verdict)]}

    def note(state):
        finished.append(interrupt("note"))

    graph = saved(nested(fan(judge=judge, note=note), depth))
    paused = run(graph, {})
    ids = questions(paused)
    assert Verdict.model_json_schema() in [q.response_schema for q in paused["__interrupt__"]]
    with pytest.raises(ValidationError) as refusal:
        run(graph, Command(resume={ids["verdict"]: {"approved": "perhaps"}, ids["note"]: "n"}))
    assert is_invalid_resume(refusal.value)
    assert [each.id for each in run.state(graph).interrupts] == [ids["verdict"]]
    out = run(graph, Command(resume={ids["verdict"]: {"approved": True}}))
    assert (out, finished) == ({"log": [Verdict(approved=True)]}, ["n"])


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize(("again", "result"), [(None, "first"), (Command(resume="new"), "new")])
def test_after_a_failure_the_answer_is_kept_unless_replaced(run, depth, again, result):
    act = Counted("", OSError("down"))

    def node(state):
        answer = interrupt("q")
        act(state)
        return {"log": [answer]}

    graph = saved(nested(only(node), depth))
    run(graph, {})
    with pytest.raises(OSError, match="down"):
        run(graph, Command(resume="first"))
    assert run(graph, again) == {"log": [result]}


@pytest.mark.parametrize("depth", [0, 1])
def test_a_question_may_be_answered_from_inside_the_stream_loop(depth, durability):
    graph, results = saved(nested(only(asks("q")), depth)), []
    for _, chunk in graph.stream({}, THREAD, subgraphs=True, durability=durability):
        if "__interrupt__" in chunk and not results:
            results.append(graph.invoke(Command(resume=1), THREAD))
    assert results == [graph.get_state(THREAD).values] == [{"log": ["q=1"]}]


@pytest.mark.parametrize(
    ("breakpoints", "stops"),
    [
        ({"interrupt_before": ["b"]}, ["a"]),
        ({"interrupt_after": ["b"]}, ["ab"]),
        ({"interrupt_before": "*"}, ["", "a", "ab"]),
        ({"interrupt_after": ["a"], "interrupt_before": ["c"]}, ["a", "ab"]),
    ],
)
@pytest.mark.parametrize("per_call", [False, True])
def test_breakpoints_stop_once_each(run, breakpoints, stops, per_call):
    graph = saved(chain("a", "b", "c"), **({} if per_call else breakpoints))
    inputs = [{"log": []}, *[None] * len(stops)]
    outputs = [run(graph, each, **(breakpoints if per_call else {})) for each in inputs]
    assert outputs == [{"log": list(each)} for each in [*stops, "abc"]]


def test_a_breakpoint_stops_on_every_lap(run):
    graph = saved(chain("a").add_edge("a", "a"), interrupt_before=["a"])
    assert run.stream(graph, {}) == [{"__interrupt__": ()}]
    assert [len(run(graph, None)["log"]) for _ in range(3)] == [1, 2, 3]
