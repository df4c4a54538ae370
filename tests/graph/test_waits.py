"""Deadlines and sleeps. `test_events` has the third kind of wait."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import LateAnswerError, ThreadConflictError, WaitTimeoutError
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command, Interrupt, Send, interrupt, sleep
from tests.graph.kit import THREAD, Counted, Log, asks, chain, fan, only, questions, saved, says

DAY = timedelta(days=1)


def approves(state):
    return {"log": [interrupt("Refund?", timeout=DAY, default="no")]}


def sleeps(state):
    sleep(DAY)
    return {"log": ["woke"]}


def thread(name):
    return {"configurable": {"thread_id": name}}


def ended(run, graph):
    waits = (each for state in run.history(graph)[::-1] for each in state.interrupts)
    return [(each.outcome, each.ended_at) for each in waits]


def test_a_deadline_gives_the_default(run, any_saver, clock, durability):
    graph = chain(approves=approves, after=says("after")).compile(any_saver)
    [wait] = run(graph, {}, durability=durability)["__interrupt__"]
    assert isinstance(wait, Interrupt)
    assert (wait.value, wait.kind, wait.due) == ("Refund?", "question", clock.now + DAY)
    assert run.state(graph).interrupts == (wait,)
    assert any_saver.get_thread("t").due == wait.due

    clock.advance(DAY - timedelta(microseconds=1))
    assert run.call(graph, "resume_due") == []
    clock.advance(timedelta(microseconds=1))
    assert run.call(graph, "due_threads") == ["t"]
    assert run.call(graph, "resume_due") == ["t"]
    assert run.state(graph).values == {"log": ["no", "after"]}
    assert ended(run, graph) == [("timed_out", clock.now)]
    assert run.call(graph, "resume_due") == []
    assert any_saver.get_thread("t").due is None
    assert any_saver.verify() == []


def test_an_answer_in_time_ends_the_deadline(run, any_saver, clock):
    graph = only(approves).compile(any_saver)
    run(graph, {})
    clock.advance(60)
    assert run(graph, Command(resume="yes")) == {"log": ["yes"]}
    assert ended(run, graph) == [("answered", clock.now)]
    clock.advance(DAY)
    assert run.call(graph, "resume_due") == []


@pytest.mark.parametrize("by_id", [True, False])
@pytest.mark.parametrize("was_woken", [True, False])
def test_a_late_answer_is_told_so_and_changes_nothing(run, clock, by_id, was_woken):
    graph = saved(chain(approves=approves, sleeps=sleeps))
    asked = questions(run(graph, {}))["Refund?"]
    clock.advance(DAY)
    if was_woken:
        graph.resume_due()
    before = run.history(graph)
    with pytest.raises(LateAnswerError, match=f"{asked} timed out"):
        run(graph, Command(resume={asked: "yes"} if by_id else "yes"))
    assert run.history(graph) == before
    graph.resume_due()
    assert run.state(graph).values == {"log": ["no"]}


def test_the_next_turn_has_forgotten_a_timeout(clock):
    graph = saved(only(lambda state: approves(state) if state["value"] else sleeps(state)))
    graph.invoke({"value": True}, THREAD)
    clock.advance(DAY)
    graph.resume_due()
    graph.invoke({"value": False}, THREAD)
    assert graph.invoke(Command(resume="wake up"), THREAD)["log"] == ["no", "woke"]


def test_an_answer_and_its_deadline_race_to_one_action(any_saver, clock):
    """The clock moves while both are on their way, so that either may win."""
    actions, rounds = [], 40

    def act(state, config):
        answer = interrupt("Refund?", timeout=DAY, default="no")
        actions.append((config["configurable"]["thread_id"], answer))

    graph, gate = only(act).compile(any_saver), threading.Barrier(3)

    def answer(name, asked):
        gate.wait()
        try:
            graph.invoke(Command(resume={asked: "yes"}), thread(name))
        except ThreadConflictError:
            return []
        return [(name, "yes")]

    def wake():
        gate.wait()
        clock.advance(DAY)
        return [(name, "no") for name in graph.resume_due()]

    with ThreadPoolExecutor(3) as pool:
        for name in map(str, range(rounds)):
            asked = questions(graph.invoke({}, thread(name)))["Refund?"]
            racing = pool.submit(answer, name, asked), pool.submit(wake), pool.submit(wake)
            winners = [each for future in racing for each in future.result()]
            assert len(winners) == 1 and actions == winners
            actions.clear()


def test_without_a_default_the_node_gets_an_error(run, clock, caplog):
    def patient(state):
        try:
            return {"log": [interrupt("First?", timeout=60)]}
        except WaitTimeoutError:
            return {"log": [interrupt("Second?", timeout=60)]}

    graph = saved(only(patient))
    for name in "ab":
        run(graph, {}, thread(name))
    clock.advance(60)
    assert run.call(graph, "resume_due") == ["a", "b"]
    assert run(graph, Command(resume="yes"), thread("b")) == {"log": ["yes"]}
    clock.advance(60)
    assert run.call(graph, "resume_due") == ["a"]
    assert "'Second?' timed out" in caplog.text
    assert run.state(graph, thread("a")).interrupts == ()
    assert run.call(graph, "resume_due") == []
    with pytest.raises(WaitTimeoutError, match="'Second\\?'"):
        run(graph, None, thread("a"))


def test_one_failing_thread_stops_no_other(run, clock):
    def fragile(state):
        sleep(state["value"])
        return {"log": [1 / (state["value"] - 1)]}

    graph = saved(only(fragile))
    for seconds in (3, 1, 2):
        run(graph, {"value": seconds}, thread(f"t{seconds}"))
    clock.advance(3)
    assert run.call(graph, "resume_due") == ["t1", "t2", "t3"]
    assert [graph.checkpointer.get_thread(f"t{n}").status for n in (1, 2, 3)] == [
        *("failed", "finished", "finished")
    ]


def test_a_named_thread_is_woken_with_its_own_context(run, clock):
    @dataclass
    class Context:
        user: str

    def greet(state, runtime, config):
        sleep(5)
        return {"log": [runtime.context.user, config["configurable"]["tone"]]}

    graph = saved(StateGraph(Log, Context).add_node(greet).add_edge(START, "greet"))
    for name in "ab":
        run(graph, {}, thread(name))
    own = {"configurable": {"thread_id": "b", "tone": "warm"}}
    assert run.call(graph, "resume_due", own) == []
    clock.advance(5)
    assert run.call(graph, "resume_due", own, context={"user": "bo"}) == ["b"]
    assert run.state(graph, own).values == {"log": ["bo", "warm"]}
    with pytest.raises(AttributeError):
        run.call(graph, "resume_due", thread("a"))


def in_a_task():
    nap = task(lambda: sleep(DAY), name="nap")
    return lambda state: {"log": [nap().result() or "woke"]}


def in_a_tool():
    @tool
    def nap() -> str:
        """Sleep."""
        sleep(DAY)
        return "woke"

    calls = [{"name": "nap", "args": {}, "id": f"{n}"} for n in range(2)]
    agent = StateGraph(MessagesState).add_node(ToolNode([nap])).add_edge(START, "tools").compile()
    asked = {"messages": [AIMessage("", tool_calls=calls)]}
    return lambda state: {"log": [agent.invoke(asked)["messages"][-1].content]}


PLACES = {
    "node": lambda: sleeps,
    "task": in_a_task,
    "tools": in_a_tool,
    "subgraph": lambda: only(only(sleeps).compile()).compile(),
    "unsaved subgraph": lambda: only(sleeps).compile(checkpointer=False),
    "stateful subgraph": lambda: only(sleeps).compile(checkpointer=True),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_due_time_is_fixed_when_it_is_first_stored(run, clock, durability, place):
    graph = saved(chain("first", waiting=PLACES[place]()))
    waits = run(graph, {}, durability=durability)["__interrupt__"]
    clock.advance(DAY / 2)
    assert run(graph, None, durability=durability)["__interrupt__"] == waits
    graph.checkpointer.prune(["t"])
    graph.checkpointer.copy_thread("t", "copy")
    run.update(graph, {"value": 1}, as_node="first")
    assert list(run.state(graph).interrupts) == waits
    assert run(graph, None, durability=durability)["__interrupt__"] == waits
    clock.advance(DAY / 2)
    assert sorted(run.call(graph, "resume_due")) == ["copy", "t"]
    for name in ("t", "copy"):
        state = run.state(graph, thread(name))
        assert (state.values["log"][-1], state.next) == ("woke", ())


@pytest.mark.parametrize("is_sent", [False, True], ids=["loop", "send"])
def test_an_edit_keeps_the_due_time_of_a_loop_turn_and_of_a_send(clock, is_sent):
    route = lambda state: Send("node", state) if is_sent else "node"  # noqa: E731
    graph = saved(only(sleeps).add_conditional_edges("node", route))
    graph.invoke({}, THREAD)
    clock.advance(DAY)
    graph.resume_due()
    waits = graph.get_state(THREAD).interrupts
    clock.advance(DAY / 2)
    assert graph.invoke(None, graph.get_state(THREAD).config)["__interrupt__"] == list(waits)
    graph.update_state(THREAD, {"value": 1})
    assert graph.get_state(THREAD).interrupts == waits
    clock.advance(DAY / 2)
    assert graph.resume_due() == ["t"]


def test_an_edit_does_not_revive_a_deadline_that_an_answer_beat(clock):
    pay = Counted("paid", KeyError())
    graph = saved(only(lambda state: approves(state) and pay(state)))
    graph.invoke({}, THREAD)
    with pytest.raises(KeyError):
        graph.invoke(Command(resume="yes"), THREAD)
    clock.advance(DAY)
    graph.update_state(THREAD, {"value": 1})
    assert graph.resume_due() == []
    assert graph.invoke(None, THREAD)["__interrupt__"][0].due == clock.now + DAY


def test_an_edit_does_not_restart_a_sleep_that_is_over(clock):
    graph = saved(only(lambda state: sleeps(state) and asks("q")(state)))
    graph.invoke({}, THREAD)
    clock.advance(DAY)
    graph.resume_due()
    graph.update_state(THREAD, {"value": 1})
    assert graph.invoke(Command(resume="y"), THREAD) == {"log": ["q=y"], "value": 1}


def test_a_wait_survives_a_restart_and_a_new_node(tmp_path, clock):
    async def naps(state):
        sleep(clock.now.astimezone(timezone(timedelta(hours=-7))) + DAY)
        return {"log": ["woke"]}

    with open_saver(path := str(tmp_path / "t.db")) as saver:
        asyncio.run(chain(naps=naps).compile(saver).ainvoke({}, THREAD))
    clock.advance(DAY)
    with open_saver(path) as saver:
        graph = chain(naps=naps, added=says("added")).compile(saver)
        assert asyncio.run(graph.aresume_due()) == ["t"]
        assert graph.get_state(THREAD).values == {"log": ["woke", "added"]}


def test_an_entrypoint_sleeps_in_a_loop(clock):
    sent = []
    remind = task(lambda day: sent.append(day), name="remind")

    @entrypoint(checkpointer=InMemorySaver())
    def reminders(days):
        for day in range(days):
            sleep(DAY)
            remind(day).result()
        return "done"

    reminders.invoke(3, THREAD)
    for day in range(3):
        assert (reminders.resume_due(), sent) == ([], [*range(day)])
        clock.advance(DAY)
        assert reminders.resume_due() == ["t"]
    assert (reminders.get_state(THREAD).values, sent) == ("done", [0, 1, 2])


def test_other_graphs_threads_are_left_alone(any_saver, clock, caplog):
    graphs = {
        "a": chain("a", sleeps=sleeps).compile(any_saver),
        "b": chain("b", sleeps=sleeps).compile(any_saver),
        "c": chain("a", sleeps=sleeps).compile(any_saver, name="c"),
        "d": chain("a", sleeps=sleeps).compile(any_saver, name="d"),
    }
    for name, graph in graphs.items():
        graph.invoke({}, thread(name))
    clock.advance(DAY)
    assert only(sleeps).compile(any_saver).resume_due() == []
    assert "compile(name=...)" in caplog.text
    graphs["d"] = chain(sleeps=sleeps).compile(any_saver, name="d")
    assert {name: graph.resume_due() for name, graph in graphs.items()} == {n: [n] for n in "abcd"}


def test_parallel_waits_end_one_by_one(run, clock):
    done = Counted("done")
    graph = saved(fan(approves=approves, done=done, long=lambda s: sleep(2 * DAY), asks=asks("Q")))
    run(graph, {})
    clock.advance(DAY)
    assert graph.resume_due() == ["t"]
    assert [each.value for each in run.state(graph).interrupts] == ["Sleeping.", "Q"]
    run(graph, Command(resume="A"))  # It needs no id, as the sleep is no question.
    clock.advance(DAY)
    assert graph.resume_due() == ["t"]
    assert run.state(graph).values == {"log": ["no", "Q=A", "done"]}
    assert done.calls == 1


@pytest.mark.parametrize("option", ["interrupt_before", "interrupt_after"])
def test_a_deadline_passes_no_breakpoint(run, clock, option):
    pay = Counted("pay")
    stop = {option: ["pay" if option == "interrupt_before" else "check"]}
    graph = saved(fan(sleeps=sleeps, guarded=chain("check", pay=pay).compile(**stop)))
    run(graph, {})
    clock.advance(DAY)
    assert run.call(graph, "resume_due") == ["t"]
    assert (pay.calls, run.state(graph).next) == (0, ("guarded",))
    assert sorted(run(graph, None)["log"]) == ["check", "pay", "woke"]


def test_a_deadline_does_not_reuse_the_answer_of_a_failed_run(clock):
    pay = Counted("paid", ConnectionError())
    graph = saved(fan(sleeps=sleeps, pays=lambda state: interrupt("Pay?") and pay(state)))
    graph.invoke({}, THREAD)
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume=True), THREAD)
    clock.advance(DAY)
    assert graph.resume_due() == ["t"]
    assert pay.calls == 1
    assert [each.value for each in graph.get_state(THREAD).interrupts] == ["Pay?"]


def test_an_invalid_answer_leaves_the_deadline_in_place(clock):
    def counts(state):
        return {"value": interrupt("How many?", response_schema=int, timeout=DAY, default="7")}

    graph = saved(only(counts))
    graph.invoke({}, THREAD)
    with pytest.raises(ValueError, match="integer"):
        graph.invoke(Command(resume="many"), THREAD)
    clock.advance(DAY)
    assert graph.resume_due() == ["t"]
    assert graph.get_state(THREAD).values["value"] == 7


def test_new_input_ends_a_wait(clock):
    graph = saved(only(lambda state: (state["value"] and sleep(DAY)) or None))
    graph.invoke({"value": True}, THREAD)
    graph.invoke({"value": False}, THREAD)
    clock.advance(DAY)
    assert graph.due_threads() == []


def test_a_past_wait_can_be_answered_again_on_a_fork(clock):
    graph = saved(only(approves))
    graph.invoke({}, THREAD)
    paused = graph.get_state(THREAD).config
    clock.advance(DAY)
    graph.resume_due()
    assert graph.invoke(Command(resume="yes"), paused) == {"log": ["yes"]}


BAD = [
    (lambda: sleep(datetime(2030, 1, 1)), ValueError, "naive datetime"),
    (lambda: sleep(-1), ValueError, "negative"),
    (lambda: sleep(float("nan")), ValueError, "NaN"),
    (lambda: sleep(float("inf")), ValueError, "outside the years"),
    (lambda: sleep("1 day"), TypeError, "seconds, a timedelta or an aware datetime"),
    (lambda: interrupt("?", timeout=-DAY), ValueError, "timeout of interrupt"),
    (lambda: interrupt("?", response_schema=int, timeout=1, default="no"), ValueError, "'no' does"),
    (
        lambda: interrupt("?", response_schema={"enum": ["yes"]}, timeout=1, default="no"),
        ValueError,
        "'no' does not fit",
    ),
    (
        lambda: interrupt("?", response_schema={"$ref": "urn:other"}, timeout=1, default=1),
        ValueError,
        "schema cannot be used",
    ),
]


@pytest.mark.parametrize(("wait", "kind", "words"), BAD)
def test_a_bad_wait_is_named_and_not_stored(wait, kind, words):
    graph = saved(only(lambda state: wait()))
    with pytest.raises(kind, match=words):
        graph.invoke({}, THREAD)
    assert graph.get_state(THREAD).interrupts == ()
    assert graph.checkpointer.get_thread("t").due is None


def test_a_time_in_the_past_is_due_at_once(any_saver):
    graph = only(lambda state: sleep(datetime(1960, 1, 1, tzinfo=UTC))).compile(any_saver)
    graph.invoke({}, THREAD)
    assert graph.resume_due() == ["t"]


def test_waking_needs_a_saver():
    with pytest.raises(ValueError, match="No checkpointer"):
        only(sleeps).compile().resume_due()
