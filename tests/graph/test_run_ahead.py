"""Branches that run ahead. Events order the nodes, so a branch that cannot get ahead times out."""

import asyncio
import operator
from collections import Counter
from dataclasses import dataclass
from random import Random
from threading import Event
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from stepgraph.config import get_idempotency_key
from stepgraph.errors import GraphRecursionError, InvalidUpdateError
from stepgraph.func import task
from stepgraph.graph import END, START, Migration, StateGraph
from stepgraph.managed import RemainingSteps
from stepgraph.testing import MockClock
from stepgraph.types import Command, Overwrite, Send, interrupt, sleep, wait_for_event
from stepgraph.warnings import GraphWarning
from tests.differential.clock import VirtualLoop
from tests.graph.kit import THREAD, Log, chain, questions, saved

IN_ORDER = ["a1", "b1", "a2", "b2", "a3", "join"]


class Race:
    """a1, a2, a3 beside b1, b2, and then `join`. b1 ends only once `last` has run."""

    def __init__(self, last="a3", schema=Log, **extras):
        self.calls, self.seen, self.last, self.is_ahead = Counter(), {}, last, Event()
        self.builder = builder = StateGraph(schema)
        for name in IN_ORDER:
            builder.add_node(name, self.node(name, extras.get(name)))
        for start, end in [(START, "a1"), ("a1", "a2"), ("a2", "a3"), (START, "b1"), ("b1", "b2")]:
            builder.add_edge(start, end)
        builder.add_edge(["a3", "b2"], "join")

    def node(self, name, extra):
        def visit(state):
            self.calls[name] += 1
            self.seen[name] = list(state["log"])
            if name == "b1" and self.last:
                assert self.is_ahead.wait(30)
            try:
                return {"log": [name], **((extra and extra(state)) or {})}
            finally:
                if name == self.last:
                    self.is_ahead.set()

        return visit

    def saved(self, **options):
        return saved(self.builder, **{"run_ahead": True} | options)


def asking(question):
    return lambda state: {"value": interrupt(question)}


def failing_once():
    errors = [ValueError("once")]

    def fail(state):
        if errors:
            raise errors.pop()

    return fail


def test_a_branch_gets_ahead_sees_only_its_own_writes_and_merges_in_order(run):
    race = Race()
    assert run(race.builder.compile(run_ahead=True), {"log": ["#"]})["log"] == ["#", *IN_ORDER]
    assert race.seen["a3"] == ["#", "a1", "a2"]
    assert race.seen["b2"] == ["#", "b1"]
    assert race.seen["join"] == ["#", *IN_ORDER[:-1]]


def test_a_compiled_graph_is_switched_in_a_copy(run):
    race = Race(last=None)
    graph = race.builder.compile()
    run(graph.with_run_ahead(), {})
    assert race.seen["b2"] == ["b1"]
    run(graph, {})
    assert race.seen["b2"] == ["a1", "b1"]


def test_updates_stream_as_nodes_end_and_the_history_has_the_ordinary_steps(run, durability):
    graph, ordinary = Race().saved(), Race(last=None).saved(run_ahead=False)
    order = [name for chunk in run.stream(graph, {}, durability=durability) for name in chunk]
    assert sorted(order) == sorted(IN_ORDER)
    assert order.index("a2") < order.index("b1")
    run(ordinary, {}, durability=durability)

    def steps(of):
        return [(s.values, s.next, [t.result for t in s.tasks]) for s in run.history(of)]

    assert steps(graph) == steps(ordinary)


@pytest.mark.parametrize("later", [True, False], ids=["same setting", "other setting"])
def test_work_done_ahead_outlasts_a_pause(run, any_saver, durability, later):
    race = Race(b1=asking("b?"), b2=asking("again?"))
    graph = race.builder.compile(any_saver, run_ahead=True)
    assert list(questions(run(graph, {}, durability=durability))) == ["b?"]
    graph = graph.with_run_ahead(later)
    assert list(questions(run(graph, Command(resume=1), durability=durability))) == ["again?"]
    assert run(graph, Command(resume=2), durability=durability)["log"] == IN_ORDER
    assert race.calls == {"a1": 1, "a2": 1, "a3": 1, "b1": 2, "b2": 2, "join": 1}
    assert race.seen["b2"] == ["b1"]


def test_a_thread_of_ordinary_steps_goes_on_with_the_option(run):
    race = Race(last=None, b1=asking("b?"))
    graph = race.saved(run_ahead=False)
    run(graph, {})
    assert run(graph.with_run_ahead(), Command(resume=1))["log"] == IN_ORDER
    assert race.calls["a1"] == 1


def test_work_done_ahead_outlasts_a_failure(run, any_saver):
    race = Race(b1=failing_once())
    graph = race.builder.compile(any_saver, run_ahead=True)
    with pytest.raises(ValueError, match="once"):
        run(graph, {})
    assert run(graph, None)["log"] == IN_ORDER
    assert race.calls - Counter(IN_ORDER) == {"b1": 1}


def test_a_failure_ahead_is_raised_in_its_own_step(run):
    race = Race(a3=failing_once())
    graph = race.saved()
    with pytest.raises(ValueError, match="once"):
        run(graph, {})
    assert run.state(graph).next == ("a3",)
    assert run(graph, None)["log"] == IN_ORDER


def test_a_question_ahead_waits_for_its_step_and_keeps_its_tasks(run):
    charges = []
    charge = task(lambda: charges.append(1), name="charge")
    race = Race(b1=asking("b?"), a3=lambda state: charge().result() or asking("a?")(state))
    graph = race.saved()
    assert list(questions(run(graph, {}))) == ["b?"]
    assert list(questions(run(graph, Command(resume="for b")))) == ["a?"]
    assert run(graph, Command(resume="for a")) == {"log": IN_ORDER, "value": "for a"}
    assert (race.calls["a3"], charges) == (2, [1])


def test_at_most_once_work_waits_for_its_step_and_keeps_the_tasks_before_it(run):
    done = []
    quote = task(lambda: done.append("quote"), name="quote")
    pay = task(lambda: done.append("pay") or failure(None), name="pay", at_most_once=True)
    race, failure = Race(a3=lambda state: quote().result() or pay().result()), failing_once()
    graph = race.saved()
    with pytest.raises(ValueError, match="once"):
        run(graph, {})
    [question] = run(graph, None)["__interrupt__"]
    assert question.kind == "unconfirmed"
    assert run(graph, Command(resume={"result": None}))["log"] == IN_ORDER
    assert done == ["quote", "pay"]


def test_a_task_that_is_postponed_while_its_step_begins_runs_again_in_that_step(run):
    has_begun, done = Event(), []
    quote = task(lambda: done.append("quote"), name="quote")
    pay = task(lambda: done.append("pay"), name="pay", at_most_once=True)

    def a2(state):
        race.is_ahead.set()
        assert has_begun.wait(30)
        return quote().result() or pay().result()

    race = Race(a2=a2, b2=lambda state: has_begun.set())
    assert run(race.saved(), {})["log"] == IN_ORDER
    assert (done, race.calls["a2"]) == (["quote", "pay"], 2)


def test_an_idempotency_key_is_the_same_ahead_and_in_its_step_and_new_in_a_replay(run):
    keys = []
    race = Race(a3=lambda state: keys.append(get_idempotency_key()) or asking("a?")(state))
    graph = race.saved()
    run(graph, {})
    run(graph, Command(resume=1))
    run(graph, None, run.before(graph, "a2").config)
    assert keys[0] == keys[1] != keys[2]


def test_an_event_that_came_early_reaches_a_node_that_ran_ahead(run):
    graph = Race(a3=lambda state: {"value": wait_for_event("paid")}, b1=asking("b?")).saved()
    run(graph, {})
    graph.send_event(THREAD, "paid", 40)
    assert run(graph, Command(resume=1)) == {"log": IN_ORDER, "value": 40}


def test_a_sleep_that_began_ahead_is_woken(run):
    graph = Race(a3=lambda state: sleep(60)).saved()
    with MockClock() as clock:
        run(graph, {})
        clock.advance(60)
        assert len(graph.resume_due()) == 1
    assert run.state(graph).values["log"] == IN_ORDER


@pytest.mark.parametrize("place", ["node", "task", "subgraph"])
def test_a_deadline_does_not_run_before_its_question_is_shown(run, place):
    def ask(state):
        return {"value": interrupt("a?", timeout=60, default="nobody")}

    inner = chain(ask=ask).compile()
    a3 = {
        "node": ask,
        "task": lambda state: task(ask)({}).result(),
        "subgraph": lambda state: {"value": inner.invoke({})["value"]},
    }[place]
    graph = Race(a3=a3, b1=lambda state: interrupt("b?") and None).saved()
    with MockClock() as clock:
        assert list(questions(run(graph, {}))) == ["b?"]
        clock.advance(3600)
        assert list(questions(run(graph, Command(resume=1)))) == ["a?"]
        assert run(graph, Command(resume="yes"))["value"] == "yes"


def test_an_update_with_an_answer_reaches_the_branch_that_asked(run):
    race = Race(b1=asking("b?"))
    graph = race.saved()
    run(graph, {})
    log = run(graph, Command(resume=1, update={"log": ["!"]}))["log"]
    assert log == ["!", *IN_ORDER]
    assert (race.seen["b2"], race.seen["join"]) == (["!", "b1"], log[:-1])
    assert race.calls["a2"] == 1


@pytest.mark.parametrize(
    ("option", "name"), [("interrupt_before", "b2"), ("interrupt_after", "b1")]
)
def test_a_breakpoint_stops_every_branch_at_its_step(run, option, name):
    race = Race(last="a1")
    graph = race.saved(**{option: [name]})
    run(graph, {})
    assert (set(race.calls), run.state(graph).next) == ({"a1", "b1"}, ("a2", "b2"))
    assert run(graph, None)["log"] == IN_ORDER
    assert race.seen["b2"] == ["b1"]


def test_branches_run_ahead_up_to_a_breakpoint_where_they_meet(run):
    graph = Race().saved(interrupt_before=["join"])
    assert run(graph, {})["log"] == IN_ORDER[:-1]


def test_a_replay_runs_each_branch_again_with_what_it_saw(run):
    race = Race()
    graph = race.saved()
    run(graph, {})
    first = dict(race.seen)
    assert run(graph, None, run.before(graph, "a2").config)["log"] == IN_ORDER
    assert race.seen == first
    assert race.calls - Counter(IN_ORDER) == dict.fromkeys(IN_ORDER[2:], 1)


def test_an_edit_is_seen_by_what_follows_it(run):
    race = Race(b1=asking("b?"))
    graph = race.saved()
    run(graph, {})
    run.update(graph, {"log": ["edit"]}, as_node="a1")
    assert run.state(graph).next == ("a2",)
    with pytest.warns(GraphWarning, match="still waiting"):
        assert run(graph, None)["log"] == ["edit", "a2", "a3"]
    assert race.seen["a3"] == ["edit", "a2"]


def test_a_migration_keeps_the_question_and_the_steps_finished_tasks(run):
    race = Race(b2=asking("b?"))
    old = race.saved()
    [question] = questions(run(old, {})).values()
    steps = {2: Migration(state=lambda state: state)}
    new = race.builder.compile(old.checkpointer, run_ahead=True, version=2, migrations=steps)
    assert run(new, Command(resume={question: 1}))["log"] == IN_ORDER
    assert race.calls["a2"] == 1


def test_a_subgraph_that_paused_ahead_is_edited_and_goes_on_by_its_own_config(run):
    child = chain("x", "y").compile(interrupt_before=["y"])
    race = Race(b1=asking("b?"), a3=lambda state: {"value": child.invoke({})["log"]})
    graph = race.saved()
    run(graph, {})
    run(graph, Command(resume=1))
    assert run.state(graph).next == ("a3",)
    inner = {"configurable": {"thread_id": THREAD["configurable"]["thread_id"]}}
    [waiting] = run.state(graph).tasks
    [config] = [
        each.config
        for each in graph.checkpointer.list(inner)
        if each.config["configurable"]["checkpoint_ns"] == f"a3:{waiting.id}"
        if each.metadata["step"] == 1
    ]
    parents = graph.checkpointer.get_tuple(config).metadata["parents"]
    place = config["configurable"]
    place["checkpoint_map"] = parents | {place["checkpoint_ns"]: place["checkpoint_id"]}
    assert run(graph, None, config) == {"log": IN_ORDER, "value": ["x", "y"]}
    assert race.calls["a2"] == 1


def test_a_reducer_that_works_in_place_gets_each_write_once(run):
    class InPlace(TypedDict):
        log: Annotated[list, operator.iadd]

    race = Race(schema=InPlace)
    assert run(race.saved(), {"log": ["#"]})["log"] == ["#", *IN_ORDER]
    assert (race.seen["b2"], race.seen["a3"]) == (["#", "b1"], ["#", "a1", "a2"])


class Usage(BaseModel):
    tokens: list[int]


@dataclass(slots=True)
class SlottedUsage:
    tokens: list[int]


@pytest.mark.parametrize("kind", [Usage, SlottedUsage])
def test_a_reducer_that_edits_a_model_in_place_gets_each_write_once(run, kind):
    def add_up(total, more):
        total.tokens += more.tokens
        return total

    seen = {}

    def spend(tokens):
        def node(state):
            seen[tokens] = [*state["usage"].tokens] if "usage" in state else []
            return {"usage": kind(tokens=[tokens])}

        return node

    class State(Log):
        usage: Annotated[kind, add_up]

    race = Race(schema=State, a1=spend(1), b1=spend(2), a2=spend(3), b2=spend(4), a3=spend(5))
    race.builder.add_conditional_edges("a2", lambda state: END, [END])
    assert run(race.saved(), {})["usage"].tokens == [1, 2, 3, 4, 5]
    assert seen == {1: [], 2: [], 3: [1], 4: [2], 5: [1, 3]}


def test_a_reducer_that_works_in_place_leaves_an_overwrite_as_it_was_written(run):
    class InPlace(Log):
        items: Annotated[list, operator.iadd]

    seen = []
    race = Race(
        last=None,
        schema=InPlace,
        a1=lambda state: {"items": Overwrite(["a1"])},
        a2=lambda state: {"items": ["a2"]},
        b2=lambda state: {"items": ["b2"]},
        a3=lambda state: seen.append([*state["items"]]) or {"value": interrupt("go on?")},
    )
    run(graph := race.saved(), {})
    assert run(graph, Command(resume=1))["items"] == ["a1", "a2", "b2"]
    assert seen == [["a1", "a2"]] * 2


def looping(rounds):
    class State(Log):
        left: RemainingSteps

    done, left = Event(), []

    def again(state: State):
        left.append(state["left"])
        if len(left) == rounds:
            done.set()
        return {"log": ["a"]}

    builder = StateGraph(State).add_node(again).add_edge(START, "again")
    builder.add_node("slow", lambda state: {"log": [done.wait(30)]}).add_edge(START, "slow")
    path = {True: "again", False: END}
    return builder.add_conditional_edges("again", lambda s: len(s["log"]) < 5, path), left


def test_a_loop_runs_ahead_and_counts_its_own_steps(run):
    builder, left = looping(5)
    assert run(builder.compile(run_ahead=True), {}, {"recursion_limit": 9})["log"] == [
        "a",
        True,
        *"aaaa",
    ]
    assert left == [8, 7, 6, 5, 4]


def test_no_node_runs_past_the_recursion_limit(run):
    builder, left = looping(3)
    with pytest.raises(GraphRecursionError):
        run(builder.compile(run_ahead=True), {}, {"recursion_limit": 3})
    assert len(left) == 3


def test_chains_of_sends_run_ahead_and_merge_in_their_order(run):
    done = Event()

    def first(item):
        assert item == "quick" or done.wait(30)
        return Command(update={"log": [f"{item} 1"]}, goto=Send("second", item))

    def second(item):
        done.set()
        return {"log": [f"{item} 2"]}

    builder = StateGraph(Log).add_node(first).add_node(second).add_edge("second", "reduce")
    builder.add_node("reduce", lambda state: {"value": len(state["log"])})
    builder.add_conditional_edges(START, lambda _: [Send("first", n) for n in ("slow", "quick")])
    log = ["slow 1", "quick 1", "slow 2", "quick 2"]
    assert run(saved(builder, run_ahead=True), {}) == {"log": log, "value": 4}


def jumping(goto, **declared):
    builder = StateGraph(Log).add_node(
        "x", lambda _: Command(update={"log": ["x"]}, goto=goto), **declared
    )
    builder.add_node("a", lambda _: {"log": ["a"]}).add_node("b", lambda s: {"value": s["log"]})
    return builder.add_edge(START, "x").add_edge(START, "a").add_edge("a", "b")


def test_a_goto_that_meets_an_edge_must_be_declared(run):
    assert run(jumping("b", destinations=("b",)).compile(run_ahead=True), {})["value"] == ["a", "x"]
    with pytest.warns(GraphWarning, match="'b' runs ahead without the writes of 'x'"):
        assert run(jumping("b").compile(run_ahead=True), {})["value"] == ["a"]


def test_a_node_that_ran_ahead_does_not_run_again_for_an_undeclared_goto(run):
    race = Race(last="a2")
    race.builder.add_node("x", lambda _: race.is_ahead.wait(30) and Command(goto="a2"))
    with pytest.warns(GraphWarning, match="without the writes of 'x'"):
        run(race.builder.add_edge(START, "x").compile(run_ahead=True), {})
    assert race.calls == Counter(IN_ORDER)


def test_an_undeclared_goto_that_moves_a_join_is_refused_by_name(run):
    builder = jumping("c").add_node("c", lambda _: None).add_node("join", lambda _: None)
    builder.add_edge("b", "c").add_edge(["a", "c"], "join")
    with pytest.raises(InvalidUpdateError, match=r"'join' cannot run ahead.*destinations"):
        run(builder.compile(run_ahead=True), {})


@pytest.mark.parametrize("seed", range(20))
def test_each_node_of_a_random_graph_starts_when_its_predecessors_end_and_sees_its_ancestors(seed):
    random, builder, loop = Random(seed), StateGraph(Log), VirtualLoop()
    ends, ancestors, found, expected = {}, {}, {}, {}

    def sleeper(name, seconds):
        async def sleep(state):
            found[name] = loop.time(), set(state["log"])
            await asyncio.sleep(seconds)
            return {"log": [name]}

        return sleep

    for name in map(str, range(16)):
        before = random.sample(list(ends), min(len(ends), random.choice((0, 1, 1, 2, 3))))
        start, seconds = max(map(ends.get, before), default=0), random.randint(1, 100)
        ends[name], ancestors[name] = (
            start + seconds,
            set(before).union(*map(ancestors.get, before)),
        )
        expected[name] = start, ancestors[name]
        builder.add_node(name, sleeper(name, seconds))
        builder.add_edge(before if before[1:] else [*before, START][0], name)
    loop.run_until_complete(saved(builder, run_ahead=True).ainvoke({}, THREAD))
    loop.close()
    assert found == expected
