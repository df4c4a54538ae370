"""Work that starts again only if somebody says so, and idempotency keys."""

import multiprocessing
import os
import signal
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage
from pydantic import ValidationError

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import get_idempotency_key
from stepgraph.errors import GraphDrained, ThreadConflictError
from stepgraph.func import entrypoint, task
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, at_most_once
from stepgraph.runtime import RunControl
from stepgraph.types import Command, RetryPolicy, Send, interrupt
from tests.graph.kit import THREAD, Counted, asks, chain, fan, only, saved, says

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def question(result):
    [asked] = result["__interrupt__"]
    assert asked.kind == "unconfirmed"
    return asked


def killed_while_paying(url, effects, durability, is_nested):
    def pay(state):
        with effects.open("a") as file:
            file.write("paid\n")
        os.kill(os.getpid(), signal.SIGKILL)

    with open_saver(url) as saver:
        payments(pay, is_nested).compile(saver).invoke({}, THREAD, durability=durability)


def payments(pay, is_nested):
    builder = chain("check").add_node("pay", pay, at_most_once=True).add_edge("check", "pay")
    return only(builder.compile()) if is_nested else builder


@pytest.mark.parametrize(
    ("kind", "durability", "is_nested"),
    [("sqlite", "exit", True), ("postgres", "async", False), ("redis", "sync", True)],
)
def test_a_killed_node_is_not_run_again_unasked(request, tmp_path, kind, durability, is_nested):
    url = str(tmp_path / "t.db") if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    arguments = url, tmp_path / "effects", durability, is_nested
    child = multiprocessing.get_context("spawn").Process(target=killed_while_paying, args=arguments)
    child.start()
    child.join()
    assert (child.exitcode, (tmp_path / "effects").read_text()) == (-signal.SIGKILL, "paid\n")
    with open_saver(url) as saver:
        graph = payments(pay := Counted("paid"), is_nested).compile(saver)
        asked = question(graph.invoke(None, THREAD))
        assert asked.value["name"] == "pay"
        assert question(graph.invoke(None, THREAD)) == asked
        given = Command(resume={"result": {"log": ["by hand"]}})
        assert graph.invoke(given, THREAD) == {"log": ["check", "by hand"]}
        assert pay.calls == 0


@pytest.mark.parametrize("is_nested", [False, True])
def test_each_answer_allows_one_more_start(run, durability, is_nested):
    pay = Counted("paid", ConnectionError(), ConnectionError())
    graph = saved(payments(pay, is_nested))
    for given in ({}, Command(resume="run_again")):
        with pytest.raises(ConnectionError):
            run(graph, given, durability=durability)
        calls = pay.calls
        question(run(graph, None, durability=durability))
        assert pay.calls == calls
    with pytest.raises(ValidationError, match="run_again"):
        run(graph, Command(resume="yes"))
    assert run(graph, Command(resume="run_again")) == {"log": ["check", "paid"]}
    assert pay.calls == 3


def test_a_retry_policy_asks_too(run):
    pay = Counted("paid", ConnectionError())
    graph = saved(only(pay, at_most_once=True, retry_policy=AT_ONCE))
    question(run(graph, {}))
    assert pay.calls == 1


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_edit_does_not_hide_the_start(run, is_nested):
    pay = Counted("paid", ConnectionError())
    graph = saved(payments(pay, is_nested))
    with pytest.raises(ConnectionError):
        run(graph, {})
    for _ in range(2):
        if is_nested:
            run.update(graph, {"value": 1}, run.state(graph).tasks[0].state)
        run.update(graph, {"value": 2})
    question(run(graph, None))
    assert pay.calls == 1


def test_an_edit_does_not_repeat_work_that_finished_beside_a_pause(run):
    builder = fan(ask=asks("q")).add_node("pay", pay := Counted("paid"), at_most_once=True)
    graph = saved(builder.add_edge(START, "pay"))
    run(graph, {})
    run.update(graph, {"value": 1})
    assert (run(graph, Command(resume="y"))["log"], pay.calls) == (["q=y", "paid"], 1)


def test_an_edit_does_not_hide_the_start_of_a_loop_turn():
    def pay(state):
        assert not state["log"]
        return {"log": ["paid"]}

    graph = saved(only(pay, at_most_once=True).add_edge("node", "node"))
    with pytest.raises(AssertionError):
        graph.invoke({}, THREAD)
    graph.update_state(THREAD, {"value": 1})
    question(graph.invoke(None, THREAD))


@pytest.mark.parametrize(("edited", "asked"), [(["b", "a"], 0), (["a"], 0), (["b", "c"], 1)])
def test_an_edit_that_moves_or_changes_a_send_does_not_hide_its_start(edited, asked):
    paid = []

    def pay(item):
        return {"log": [interrupt("B?") if item == "b" else paid.append(item)]}

    builder = chain("plan").add_node(pay, at_most_once=True)
    sends = lambda state: [Send("pay", each) for each in state["value"]]  # noqa: E731
    graph = saved(builder.add_conditional_edges("plan", sends))
    graph.invoke({"value": ["b", "a"]}, THREAD)
    graph.update_state(THREAD, {"value": edited})
    waits = graph.invoke(None, THREAD).get("__interrupt__", ())
    assert (paid, sum(hasattr(each, "kind") for each in waits)) == (["a"], asked)


def test_naming_the_newest_checkpoint_does_not_hide_the_start(run):
    graph = saved(only(pay := Counted("paid", ConnectionError()), at_most_once=True))
    with pytest.raises(ConnectionError):
        run(graph, {})
    question(run(graph, None, run.state(graph).config))
    assert pay.calls == 1


def test_a_drain_inside_the_work_is_no_pause_of_its_own():
    control, notify = RunControl(), chain("notified").compile()

    def pay(state):
        control.request_drain()
        return notify.invoke(state)

    graph = saved(only(pay, at_most_once=True))
    with pytest.raises(GraphDrained):
        graph.invoke({}, THREAD, control=control)
    question(graph.invoke(None, THREAD))


def test_loop_turns_forks_and_resumed_pauses_run_unasked(run):
    pay = Counted("paid")
    builder = only(lambda state: interrupt("Pay?") and pay(state), at_most_once=True)
    graph = saved(builder.add_conditional_edges("node", lambda s: END if s["log"][1:] else "node"))
    run(graph, {})
    for _ in range(2):
        result = run(graph, Command(resume=True))
    assert result == {"log": ["paid", "paid"]}
    run(graph, None, run.before(graph, "node").config)
    assert (run(graph, Command(resume=True)), pay.calls) == (result, 3)


def test_of_two_processes_that_continue_a_thread_one_starts_the_work(tmp_path):
    """The second loads the thread before the first stores its start, and claims it after."""
    path, pay = str(tmp_path / "t.db"), Counted("paid")
    with open_saver(path) as one, open_saver(path) as other:
        late = []

        def prepare(state):
            if not late:
                late.append(journal := other._open_journal("t", "", THREAD))
                journal.load()
            return task(pay, at_most_once=True)(state).result()

        def claim(state):
            late[0].claim()
            with pytest.raises(ThreadConflictError):
                late[0].flush()

        only(lambda state: claim(prepare(state))).compile(one).invoke({}, THREAD)
    assert pay.calls == 1


def test_a_task_takes_a_given_result():
    @task(at_most_once=True)
    def pay():
        raise ConnectionError

    @entrypoint(checkpointer=InMemorySaver())
    def order(_):
        return [pay().result(), interrupt("Ship?")]

    with pytest.raises(ConnectionError):
        order.invoke(1, THREAD)
    question(order.invoke(None, THREAD))
    order.invoke(Command(resume={"result": "receipt"}), THREAD)
    assert order.invoke(Command(resume="yes"), THREAD) == ["receipt", "yes"]


def calling(*names):
    calls = [{"name": name, "args": {"amount": 4}, "id": f"c{n}"} for n, name in enumerate(names)]
    return {"messages": [AIMessage("", tool_calls=calls)]}


def tools(*functions):
    return saved(StateGraph(MessagesState).add_node(ToolNode(functions)).add_edge(START, "tools"))


@pytest.mark.parametrize("names", [["pay"], ["look", "pay", "look"]])
def test_a_tool_call_is_not_run_again_unasked(run, names):
    started = []

    @at_most_once
    def pay(amount: int):
        """Pay."""
        started.append("pay")
        raise ConnectionError

    @at_most_once
    def look(amount: int):
        """Look."""
        started.append("look")
        return "seen"

    graph = tools(pay, look)
    with pytest.raises(ConnectionError):
        run(graph, calling(*names))
    asked = question(run(graph, None))
    assert (asked.value["name"], asked.value["args"]) == ("pay", {"amount": 4})
    replies = run(graph, Command(resume={"result": {"receipt": 7}}))["messages"][1:]
    assert [each.content for each in replies] == [
        '{"receipt": 7}' if name == "pay" else "seen" for name in names
    ]
    assert sorted(started) == sorted(names)


def test_an_idempotency_key_names_one_piece_of_work(run):
    keys, flaky = [], Counted("done", ConnectionError(), KeyError())

    def pay(state):
        keys.append(get_idempotency_key())
        interrupt("Pay?")
        return flaky(state)

    inner = only(pay, retry_policy=AT_ONCE).compile()
    graph = saved(chain(inner=inner, after=says("after")))
    run(graph, {})
    with suppress(KeyError):
        run(graph, Command(resume=True))
    run(graph, None)
    assert (len(keys), len(set(keys))) == (4, 1)

    paused = run.before(graph, "inner").config
    run(graph, Command(resume=True), paused)  # answered again
    run(graph, None, paused)  # replayed
    graph.checkpointer.copy_thread("t", "copy")
    run(graph, None, {"configurable": {"thread_id": "copy"}})
    run(graph, {})  # the next turn
    assert len(set(keys)) == 5


def test_each_tool_call_has_its_own_key(run):
    keys, flaky = [], Counted("done", KeyError())

    def pay(amount: int):
        """Pay."""
        keys.append(get_idempotency_key())
        return flaky({})

    graph = tools(pay)
    with suppress(KeyError):
        run(graph, calling("pay", "pay"))
    run(graph, None)
    assert (len(keys), len(set(keys))) == (3, 2)
    with pytest.raises(RuntimeError, match="inside a node"):
        get_idempotency_key()
