"""Retries, caches, timeouts, error handlers, defaults and draining."""

import asyncio
import time
from datetime import timedelta

import pytest

from stepgraph.cache.memory import InMemoryCache
from stepgraph.cache.sqlite import SqliteCache
from stepgraph.errors import GraphDrained, NodeCancelledError, NodeError, NodeTimeoutError
from stepgraph.graph import END, START, StateGraph
from stepgraph.graph.ui import push_ui_message
from stepgraph.runtime import RunControl
from stepgraph.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, interrupt
from tests.graph.kit import (
    PATIENCE,
    THREAD,
    Counted,
    Log,
    asks,
    chain,
    fan,
    only,
    questions,
    saved,
    says,
)


def at_once(**options):
    return RetryPolicy(initial_interval=0, jitter=False, **options)


def lost(times=1):
    return [ConnectionError("lost") for _ in range(times)]


def test_a_node_is_retried_until_its_attempts_are_spent(run):
    lucky, unlucky = Counted("x", *lost(2)), Counted("x", *lost(5))
    assert run(only(lucky, retry_policy=at_once()).compile(), {}) == {"log": ["x"]}
    with pytest.raises(ConnectionError):
        run(only(unlucky, retry_policy=at_once()).compile(), {})
    assert lucky.calls == unlucky.calls == 3


@pytest.mark.parametrize(
    ("policy", "calls"),
    [
        (at_once(), 1),
        (at_once(retry_on=KeyError), 3),
        (at_once(retry_on=(OSError, LookupError)), 3),
        (at_once(retry_on=lambda error: error.args == ("k",)), 3),
        ([at_once(retry_on=OSError), at_once(retry_on=KeyError, max_attempts=2)], 2),
    ],
)
def test_the_first_policy_that_covers_an_error_decides(run, policy, calls):
    node = Counted("x", *[KeyError("k")] * 5)
    with pytest.raises(KeyError):
        run(only(node, retry_policy=policy).compile(), {})
    assert node.calls == calls


@pytest.mark.parametrize(
    ("jitter", "waits"), [(False, [1, 2, 4, 4.25]), (True, [1.5, 2.5, 4.25, 4.25])]
)
def test_waits_grow_and_never_pass_max_interval(monkeypatch, jitter, waits):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr("random.uniform", lambda low, high: (low + high) / 2)
    policy = RetryPolicy(initial_interval=1, max_interval=4.25, max_attempts=5, jitter=jitter)
    only(Counted("x", *lost(4)), retry_policy=policy).compile().invoke({})
    assert slept == waits


def test_a_retry_drops_the_failed_attempts_writes_and_resumes_its_subgraph(run):
    first = Counted("a")
    child = chain(a=first, b=Counted("b", *lost())).compile()

    def node(state, runtime):
        push_ui_message("attempt", {"n": runtime.execution_info.node_attempt}, state_key="value")
        return child.invoke({})

    out = run(saved(only(node, retry_policy=at_once())), {})
    assert (out["log"], out["value"]["props"], first.calls) == (["a", "b"], {"n": 2}, 1)


def test_a_retry_keeps_the_answer_and_a_pause_is_no_failure(run):
    act, starts = Counted("x", *lost()), []

    def node(state):
        starts.append(1)
        return {"value": interrupt("q"), **act(state)}

    graph = saved(only(node, retry_policy=at_once(retry_on=Exception), error_handler=recover))
    run(graph, {})
    assert len(starts) == 1
    assert run(graph, Command(resume="yes")) == {"log": ["x"], "value": "yes"}


@pytest.fixture(params=["memory", "sqlite"])
def cache(request, tmp_path):
    return InMemoryCache() if request.param == "memory" else SqliteCache(path=tmp_path / "c.db")


def test_a_cached_node_runs_once_for_each_input_until_cleared(run, cache):
    node = Counted("x")
    graph = only(node, cache_policy=CachePolicy()).compile(cache=cache)
    run(graph, {"value": {"a": 1, "b": 2}})
    hit = run.stream(graph, {"value": {"b": 2, "a": 1}})
    assert hit == [{"node": {"log": ["x"]}, "__metadata__": {"cached": True}}]
    run(graph, {"value": "other"})
    assert node.calls == 2
    run.call(graph, "clear_cache")
    run(graph, {"value": "other"})
    assert node.calls == 3


def test_key_func_decides_what_is_the_same_and_routers_still_run(run):
    node = Counted("x")
    builder = only(node, cache_policy=CachePolicy(key_func=lambda state: "always"))
    builder.add_node("b", says("b")).add_conditional_edges("node", lambda state: state["value"])
    graph = builder.compile(cache=InMemoryCache())
    assert [run(graph, {"value": to})["log"] for to in (END, "b")] == [["x"], ["x", "b"]]
    assert node.calls == 1


def test_different_code_under_one_name_does_not_share_entries(run, cache):
    class Yes:
        def __call__(self, state):
            return {"value": True}

    class No:
        def __call__(self, state):
            return {"value": False}

    graphs = [only(node, cache_policy=CachePolicy()).compile(cache=cache) for node in (Yes(), No())]
    assert [run(graph, {})["value"] for graph in graphs] == [True, False]


def test_a_failure_is_not_cached(run):
    graph = only(Counted("x", *lost()), cache_policy=CachePolicy()).compile(cache=InMemoryCache())
    with pytest.raises(ConnectionError):
        run(graph, {})
    assert run(graph, {}) == {"log": ["x"]}


async def hangs(state):
    await asyncio.sleep(PATIENCE)


@pytest.mark.parametrize(
    ("timeout", "kind"),
    [(0.01, "run"), (timedelta(seconds=0.01), "run"), (TimeoutPolicy(idle_timeout=0.01), "idle")],
)
async def test_a_node_that_takes_too_long_is_stopped(timeout, kind):
    with pytest.raises(NodeTimeoutError, match="'node'") as failure:
        await only(hangs, timeout=timeout).compile().ainvoke({})
    assert (failure.value.node, failure.value.kind, failure.value.timeout) == ("node", kind, 0.01)


@pytest.mark.parametrize(
    ("refresh_on", "signal", "kind"),
    [("auto", "chunk", "run"), ("heartbeat", "heartbeat", "run"), ("heartbeat", "chunk", "idle")],
)
def test_progress_puts_off_the_idle_timeout(monkeypatch, refresh_on, signal, kind):
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])  # the event loop's clock too

    async def node(state, runtime):
        for _ in range(1000):
            now[0] += 1
            runtime.heartbeat() if signal == "heartbeat" else runtime.stream_writer("alive")
            await asyncio.sleep(0)

    timeout = TimeoutPolicy(run_timeout=500, idle_timeout=50, refresh_on=refresh_on)
    with pytest.raises(NodeTimeoutError) as failure:
        asyncio.run(only(node, timeout=timeout).compile().ainvoke({}))
    assert failure.value.kind == kind


async def test_a_send_brings_its_own_timeout_and_each_attempt_has_it():
    attempts = []

    async def node(state, runtime):
        attempts.append(runtime.execution_info.node_attempt)
        await hangs(state)

    builder = StateGraph(Log).add_node(node, retry_policy=at_once())
    builder.add_conditional_edges(START, lambda state: Send("node", {}, timeout=0.01))
    with pytest.raises(NodeTimeoutError):
        await builder.compile().ainvoke({})
    assert attempts == [1, 2, 3]


def test_a_sync_node_cannot_have_a_timeout():
    with pytest.raises(ValueError, match="async"):
        only(says("x"), timeout=1).compile()


async def test_step_timeout_limits_a_whole_step():
    graph = only(hangs).compile()
    graph.step_timeout = 0.01
    with pytest.raises(TimeoutError):
        await graph.ainvoke({})


async def test_a_node_that_cancels_itself_has_failed():
    async def node(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError, match="'node'"):
        await only(node).compile().ainvoke({})


def recover(state, error: NodeError):
    return {"log": [f"{error.node}: {error.error}"]}


def test_a_handler_takes_over_after_the_retries_beside_other_nodes(run):
    node = Counted("x", *lost(5))
    builder = fan("fine").add_node("node", node, retry_policy=at_once(), error_handler=recover)
    out = run(builder.add_edge(START, "node").compile(), {})
    assert (out, node.calls) == ({"log": ["fine", "node: lost"]}, 3)


def test_a_handler_chooses_what_follows_in_place_of_the_nodes_edges(run):
    builder = only(Counted("x", *lost()), error_handler=lambda state: Command(goto="undo"))
    builder.add_node("undo", says("undo")).add_node("next", says("next")).add_edge("node", "next")
    assert run(builder.compile(), {}) == {"log": ["undo"]}


def test_after_its_handler_fails_or_pauses_a_node_is_not_run_again(run):
    node, flaky = Counted("x", *lost()), Counted("", OSError("handler"))
    graph = saved(only(node, error_handler=lambda state: flaky(state) and asks("q")(state)))
    with pytest.raises(OSError, match="handler"):
        run(graph, {})
    assert run(graph, None)["__interrupt__"][0].value == "q"
    assert (run(graph, Command(resume=1)), node.calls) == ({"log": ["q=1"]}, 1)


def test_defaults_apply_where_a_node_has_no_policy_of_its_own(run):
    plain, own = Counted("plain", *lost(2)), Counted("own", *lost(2))
    builder = fan(plain=plain).add_node("own", own, retry_policy=at_once(max_attempts=1))
    builder.add_edge(START, "own").set_node_defaults(retry_policy=at_once(), error_handler=recover)
    assert run(builder.compile(), {}) == {"log": ["own: lost", "plain"]}


async def test_a_default_timeout_reaches_the_default_handler():
    builder = only(hangs).set_node_defaults(timeout=0.01)

    async def handler(state, error: NodeError):
        return {"value": type(error.error)}

    out = await builder.set_node_defaults(error_handler=handler).compile().ainvoke({})
    assert out["value"] is NodeTimeoutError


@pytest.mark.parametrize(
    ("is_nested", "durability"), [(False, "sync"), (False, "exit"), (True, "sync"), (True, "async")]
)
def test_a_drained_run_finishes_its_step_and_can_go_on(run, is_nested, durability):
    control, later = RunControl(), Counted("b")

    def first(state, runtime):
        control.request_drain("deploy")
        return {"log": [runtime.drain_reason]}

    builder = chain(a=first, b=later)
    graph = saved(only(builder.compile()) if is_nested else builder)
    with pytest.raises(GraphDrained) as drained:
        run(graph, {}, control=control, durability=durability)
    assert (drained.value.reason, later.calls) == ("deploy", 0)
    assert run(graph, None, THREAD) == {"log": ["deploy", "b"]}


def test_a_subgraph_that_is_not_saved_as_it_goes_finishes_before_the_drain(run):
    control = RunControl()
    child = chain(a=lambda state: control.request_drain(), b=says("b")).compile()
    graph = saved(chain(child=child, after=says("after")))
    with pytest.raises(GraphDrained):
        run(graph, {}, control=control, durability="exit")
    assert run.state(graph)[:2] == ({"log": ["b"]}, ("after",))


def test_a_drain_in_the_last_step_lets_the_run_end(run):
    control = RunControl()
    graph = chain("a", b=lambda state: control.request_drain()).compile()
    assert run(graph, {}, control=control) == {"log": ["a"]}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_cache_does_not_give_one_threads_approval_to_another(run, is_nested):
    node = chain(ask=asks("pay")).compile() if is_nested else asks("pay")
    graph = saved(only(node, cache_policy=CachePolicy()), cache=InMemoryCache())
    run(graph, {})
    assert run(graph, Command(resume="yes")) == {"log": ["pay=yes"]}
    assert list(questions(run(graph, {}, {"configurable": {"thread_id": "other"}}))) == ["pay"]
