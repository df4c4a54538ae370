"""`wait_for_event` and `send_event`."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from stepgraph.errors import (
    CheckpointNotFoundError,
    InboxFullError,
    UnsavableValueError,
    WaitTimeoutError,
)
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send, interrupt, wait_for_event
from tests.graph.kit import THREAD, Counted, Log, asks, chain, fan, only, saved, says


def receives(name="paid", **options):
    return lambda state: {"log": [wait_for_event(name, **options)]}


def collector(count):
    """Takes one event in each step."""
    more = lambda state: "node" if len(state["log"]) < count else END  # noqa: E731
    return only(receives()).add_conditional_edges("node", more)


def test_an_event_makes_its_thread_due(run, any_saver, clock):
    graph = only(receives(timeout=60, default=None)).compile(any_saver)
    [wait] = run(graph, {})["__interrupt__"]
    assert (wait.kind, wait.event) == ("event", "paid")
    assert any_saver.get_thread("t").awaited_events == ("paid",)
    assert run.call(graph, "send_event", THREAD, "shipped") is True
    assert run.call(graph, "resume_due") == []
    run.call(graph, "send_event", THREAD, "paid", {"amount": Decimal("4.50")})
    assert run.call(graph, "resume_due") == ["t"]
    assert run.state(graph).values == {"log": [{"amount": Decimal("4.50")}]}
    [ended] = run.before(graph, "node").interrupts
    assert (ended.outcome, ended.ended_at) == ("event", clock.now)
    assert "__interrupt__" in run(graph, {})  # It was delivered, so the next turn waits again.
    assert run.call(graph, "resume_due") == []


@pytest.mark.parametrize("is_nested", [False, True])
def test_early_events_are_delivered_in_order_with_no_pause(run, any_saver, durability, is_nested):
    waiting = collector(3).compile()
    builder = chain(asks=asks("Go?"), waiting=waiting) if is_nested else collector(3)
    graph = builder.compile(any_saver)
    run(graph, {})
    for payload in ("a", None, "c", "d"):
        graph.send_event(THREAD, "paid", payload)
    given = Command(resume="yes") if is_nested else {}
    chunks = run.stream(graph, given, subgraphs=True, durability=durability)
    assert not any("__interrupt__" in update for _, update in chunks)
    left = ["c", "d"] if is_nested else ["d"]
    assert [each for each in run.state(graph).values["log"] if each != "Go?=yes"] == [
        each for each in ("a", None, "c") if each not in left
    ]
    rest = only(lambda state: {"value": [wait_for_event("paid") for _ in left]}).compile(any_saver)
    assert run(rest, {})["value"] == left


def test_an_event_sent_while_the_thread_runs_is_kept(run, any_saver):
    def sends(state):
        graph.send_event(THREAD, "paid", "meanwhile")

    graph = chain(sends=sends, receives=receives()).compile(any_saver)
    assert run(graph, {}) == {"log": ["meanwhile"]}


def test_no_event_is_missed_by_a_thread_that_is_just_pausing(any_saver):
    count = 40
    graph = collector(count).compile(any_saver)
    graph.invoke({}, THREAD)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(lambda: [graph.send_event(THREAD, "paid", n) for n in range(count)])
        while not sending.done():
            graph.resume_due()
    graph.resume_due()
    assert graph.get_state(THREAD).values == {"log": [*range(count)]}


def test_parallel_waits_each_take_one_event(run, any_saver, durability):
    builder = StateGraph(Log).add_node("first", asks("Go?")).add_node("take", receives())
    builder.add_edge(START, "first").add_conditional_edges(
        "first", lambda _: [Send("take", {})] * 9
    )
    graph = builder.compile(any_saver)
    run(graph, {})
    for number in range(7):
        graph.send_event(THREAD, "paid", number)
    assert len(run(graph, Command(resume="y"), durability=durability)["__interrupt__"]) == 2
    for number in (7, 8):
        graph.send_event(THREAD, "paid", number)
    assert graph.resume_due() == ["t"]
    assert sorted(run.state(graph).values["log"][1:]) == [*range(9)]


def test_a_repeated_id_is_harmless(any_saver):
    graph = collector(2).compile(any_saver)
    graph.invoke({}, THREAD)
    assert [graph.send_event(THREAD, "paid", n, id="p1") for n in (1, 2)] == [True, False]
    graph.resume_due()
    assert graph.send_event(THREAD, "paid", 3, id="p1") is False
    assert graph.resume_due() == []
    assert graph.get_state(THREAD).values == {"log": [1]}


def test_a_node_that_fails_keeps_its_event(run, any_saver):
    flaky = Counted("done", ConnectionError())
    graph = only(lambda s: {"value": wait_for_event("paid")} | flaky(s)).compile(any_saver)
    run(graph, {})
    for payload in ("first", "second"):
        graph.send_event(THREAD, "paid", payload)
    assert graph.resume_due() == ["t"]
    assert (graph.resume_due(), run.state(graph).interrupts) == ([], ())
    assert run(graph, None)["value"] == "first"
    assert run(graph, {})["value"] == "second"


@pytest.mark.parametrize(("sent_after", "expected"), [(60, "in time"), (61, "none")])
def test_an_event_counts_if_it_was_sent_by_the_deadline(clock, sent_after, expected):
    graph = saved(chain(timed=receives(timeout=60, default="none"), later=receives()))
    graph.invoke({}, THREAD)
    clock.advance(sent_after)
    graph.send_event(THREAD, "paid", "in time")
    clock.advance(3600)
    graph.resume_due()
    assert graph.get_state(THREAD).values["log"] == [*dict.fromkeys([expected, "in time"])]


@pytest.mark.parametrize("place", ["node", "subgraph", "edited subgraph"])
def test_an_edit_keeps_the_event_that_a_paused_node_took(run, place):
    builder = only(lambda state: {"log": [wait_for_event("paid"), interrupt("Ship?")]})
    graph = saved(builder if place == "node" else only(builder.compile()))
    run(graph, {})
    graph.send_event(THREAD, "paid", 40)
    graph.resume_due()
    for _ in range(2):
        edited = run.state(graph).tasks[0].state if place == "edited subgraph" else THREAD
        run.update(graph, {"value": 1}, edited)
    assert run(graph, Command(resume="yes"))["log"] == [40, "yes"]


def test_an_edit_keeps_the_event_of_a_node_that_failed():
    ship = Counted("shipped", KeyError())
    graph = saved(only(lambda state: {"log": [wait_for_event("paid"), *ship(state)["log"]]}))
    graph.invoke({}, THREAD)
    for amount in (40, 50):
        graph.send_event(THREAD, "paid", amount)
    with pytest.raises(KeyError):
        graph.resume_due(THREAD)
    graph.update_state(THREAD, {"value": 1})
    assert (graph.due_threads(), graph.get_state(THREAD).interrupts) == ([], ())
    assert graph.invoke(None, THREAD)["log"] == [40, "shipped"]


def test_a_node_that_changes_a_payload_gets_it_whole_when_it_starts_again(run):
    graph = saved(only(lambda state: {"log": [wait_for_event("paid").pop("sum") for _ in "12"]}))
    run(graph, {})
    for amount in (40, 50):
        graph.send_event(THREAD, "paid", {"sum": amount})
        run.call(graph, "resume_due", THREAD)
    assert run.state(graph).values == {"log": [40, 50]}


def test_a_timeout_names_the_event(clock):
    graph = saved(only(receives(timeout=1)))
    graph.invoke({}, THREAD)
    clock.advance(1)
    with pytest.raises(WaitTimeoutError, match="the event 'paid'"):
        graph.resume_due(THREAD)


def test_an_answer_to_a_question_is_not_taken_for_an_event():
    graph = saved(fan(asks=asks("Go?"), receives=receives()))
    graph.invoke({}, THREAD)
    [wait] = graph.invoke(Command(resume="yes"), THREAD)["__interrupt__"]
    assert graph.invoke(Command(resume={wait.id: 5}), THREAD) == {"log": ["Go?=yes", 5]}


def test_the_inbox_is_copied_kept_by_pruning_and_deleted_with_its_thread(any_saver):
    graph, copy = chain("a", receives=receives()).compile(any_saver), {"thread_id": "copy"}
    graph.invoke({}, THREAD)
    graph.send_event(THREAD, "paid", 1)
    any_saver.prune(["t"])
    any_saver.copy_thread("t", "copy")
    any_saver.delete_thread("t")
    assert graph.resume_due() == ["copy"]
    assert graph.get_state({"configurable": copy}).values == {"log": ["a", 1]}
    assert "__interrupt__" in graph.invoke({}, THREAD)


def test_a_full_inbox_refuses_until_an_event_is_taken(any_saver, monkeypatch):
    monkeypatch.setattr("stepgraph.checkpoint.core.operations.MAX_UNDELIVERED", 3)
    graph = only(receives()).compile(any_saver)
    graph.invoke({}, THREAD)
    for number in range(3):
        graph.send_event(THREAD, "paid", number)
    with pytest.raises(InboxFullError, match="'t'"):
        graph.send_event(THREAD, "paid", 3)
    graph.resume_due()
    assert graph.send_event(THREAD, "paid", 3)


@pytest.mark.parametrize(
    ("thread_id", "arguments", "kind", "words"),
    [
        ("other", {}, CheckpointNotFoundError, "'other'"),
        ("t", {"name": ""}, ValueError, "name must be 1 to 256"),
        ("t", {"name": "a\0b"}, ValueError, "printable"),
        ("t", {"id": 7}, TypeError, "id must be a string"),
        ("t", {"payload": "x" * 2**20}, ValueError, "limit is 1,048,576"),
        ("t", {"payload": lambda: 0}, UnsavableValueError, "function"),
    ],
)
def test_a_bad_event_is_named_and_not_stored(thread_id, arguments, kind, words):
    graph, config = saved(only(says("done"))), {"configurable": {"thread_id": thread_id}}
    graph.invoke({}, THREAD)
    with pytest.raises(kind, match=words):
        graph.send_event(config, **{"name": "paid", **arguments})
    assert "__interrupt__" in only(receives()).compile(graph.checkpointer).invoke({}, config)
