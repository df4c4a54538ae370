"""Which nodes run, when, and in what order they write."""

import asyncio
import threading
from contextvars import ContextVar
from typing import Literal

import pytest
from typing_extensions import TypedDict

from stepgraph.errors import GraphRecursionError
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send
from tests.graph.kit import PATIENCE, Log, chain, fan, only, saved, says


def with_nodes(builder, *words):
    for word in words:
        builder.add_node(word, says(word))
    return builder


def sending(node, items):
    builder = StateGraph(Log).add_node("work", node)
    return builder.add_conditional_edges(START, lambda state: [Send("work", i) for i in items])


def test_writes_apply_by_name_and_then_by_send_whatever_finished_first(run):
    last_is_done = threading.Event()

    def waits(state):
        assert last_is_done.wait(PATIENCE)
        return {"log": ["a"]}

    builder = fan("z", a=waits).add_node("sent", lambda item: {"log": [item]})
    builder.add_conditional_edges(START, lambda state: [Send("sent", n) for n in range(12, 0, -1)])
    chunks = []

    def take(chunk):
        chunks.append(chunk)
        if sum(mode == "updates" for mode, _ in chunks) == 13:
            last_is_done.set()

    run.each(take, builder.compile(), "stream", {}, stream_mode=["updates", "values"])
    assert chunks[-2:] == [
        ("updates", {"a": {"log": ["a"]}}),
        ("values", {"log": ["a", "z", *range(12, 0, -1)]}),
    ]


def test_nodes_of_one_step_do_not_see_each_others_writes(run):
    def counts(state):
        return {"log": [len(state["log"])]}

    graph = fan(a=counts, b=counts).compile()
    assert run(graph, {"log": ["in"]}, {"max_concurrency": 1}) == {"log": ["in", 1, 1]}


def uneven():
    return with_nodes(fan("long", "short"), "longer").add_edge("long", "longer")


def test_separate_edges_run_their_target_once_each(run):
    builder = with_nodes(uneven(), "end").add_edge("short", "end").add_edge("longer", "end")
    assert run(builder.compile(), {})["log"] == ["long", "short", "end", "longer", "end"]


def test_a_join_waits_across_steps_and_then_resets(run):
    graph = saved(with_nodes(uneven(), "end").add_edge(["short", "longer"], "end"))
    run(graph, {})
    assert run(graph, {})["log"] == ["long", "short", "longer", "end"] * 2


def test_a_deferred_node_runs_once_when_nothing_else_is_left(run):
    builder = uneven().add_node("end", says("end"), defer=True)
    builder.add_edge("short", "end").add_edge("long", "end")
    assert run(builder.compile(), {})["log"] == ["long", "short", "longer", "end"]


def test_a_deferred_node_runs_beside_sends_and_not_after_them(run):
    builder = chain("a").add_node("end", says("end"), defer=True).add_edge("a", "end")
    builder.add_node("sent", says("sent")).add_conditional_edges("a", lambda s: Send("sent", {}))
    assert run(builder.compile(), {})["log"] == ["a", "end", "sent"]


@pytest.mark.parametrize(
    ("choice", "path_map", "ran"),
    [
        ("b", None, ["b"]),
        (["c", "b"], ["b", "c"], ["b", "c"]),
        (True, {True: "c", False: END}, ["c"]),
        (False, {True: "c", False: END}, []),
        (END, None, []),
        ([], None, []),
        ([Send("b", {}), "c"], None, ["c", "b"]),
    ],
)
def test_a_router_chooses_what_runs_next(run, choice, path_map, ran):
    builder = with_nodes(chain("a"), "b", "c")
    builder.add_conditional_edges("a", lambda state: choice, path_map)
    assert run(builder.compile(), {})["log"] == ["a", *ran]


def test_a_router_reads_its_own_schema_not_its_nodes(run):
    class Narrow(TypedDict):
        value: str

    def tidy(state: Narrow):
        return {"value": state["value"].strip()}

    def route(state: Log) -> Literal["b", "__end__"]:
        return "b" if state == {"log": ["in"], "value": "x"} else END

    graph = with_nodes(chain(tidy=tidy), "b").add_conditional_edges("tidy", route).compile()
    assert run(graph, {"log": ["in"], "value": " x "})["log"] == ["in", "b"]


def test_a_goto_adds_to_the_static_edges(run):
    def jump(state):
        return Command(update={"log": ["jump"]}, goto=["b", Send("echo", "sent")])

    builder = with_nodes(chain(jump=jump, static=says("static")), "b")
    builder.add_node("echo", lambda word: {"log": [word]})
    assert run(builder.compile(), {})["log"] == ["jump", "b", "static", "sent"]


def test_a_node_may_return_several_commands(run):
    def both(state):
        return [Command(update={"log": [1]}), Command(update=[("log", [2])], goto="b")]

    assert run(with_nodes(only(both), "b").compile(), {})["log"] == [1, 2, "b"]


def test_a_command_as_input_updates_and_redirects_a_thread(run):
    graph = saved(chain("a", "b", "c"))
    run(graph, {})
    out = run(graph, Command(update={"log": ["again"]}, goto="c"))
    assert out["log"] == ["a", "b", "c", "again", "c"]


def test_a_chain_needs_a_limit_of_one_more_than_its_length(run):
    graph = chain("a", "b", "c").compile()
    assert run(graph, {}, {"recursion_limit": 4})["log"] == ["a", "b", "c"]
    with pytest.raises(GraphRecursionError, match="3"):
        run(graph, {}, {"recursion_limit": 3})


def test_the_default_limit_is_10007_steps():
    steps = []
    graph = only(lambda state: steps.append(1)).add_edge("node", "node").compile()
    with pytest.raises(GraphRecursionError, match="recursion_limit"):
        graph.invoke({})
    assert len(steps) == 10_007


def test_a_thread_goes_on_after_hitting_the_limit(run):
    graph = saved(chain("a", "b", "c", "d"))
    with pytest.raises(GraphRecursionError):
        run(graph, {}, {"recursion_limit": 2, "configurable": {"thread_id": "t"}})
    assert run(graph, None)["log"] == ["a", "b", "c", "d"]


def test_64_sync_nodes_overlap_on_any_machine(run):
    everyone = threading.Barrier(64, timeout=PATIENCE)
    graph = sending(lambda n: {"log": [everyone.wait()]}, range(64)).compile()
    assert sorted(run(graph, {})["log"]) == list(range(64))


@pytest.mark.parametrize("limit", [1, 3])
def test_max_concurrency_is_reached_and_never_passed(run, limit):
    together, slots = threading.Barrier(limit, timeout=PATIENCE), threading.Semaphore(limit)

    def work(n):
        assert slots.acquire(blocking=False)
        together.wait()
        slots.release()
        return {"log": [n]}

    graph = sending(work, range(9)).compile()
    assert run(graph, {}, {"max_concurrency": limit})["log"] == list(range(9))


async def test_async_nodes_overlap():
    everyone = asyncio.Barrier(200)

    async def work(n):
        await everyone.wait()
        return {"log": [n]}

    async with asyncio.timeout(PATIENCE):
        assert (await sending(work, range(200)).compile().ainvoke({}))["log"] == list(range(200))


async def test_a_sync_node_leaves_the_event_loop_free():
    loop, has_turned = asyncio.get_running_loop(), threading.Event()

    def blocks(state):
        loop.call_soon_threadsafe(has_turned.set)
        return {"value": has_turned.wait(PATIENCE)}

    assert (await only(blocks).compile().ainvoke({}))["value"] is True


async def test_a_failure_cancels_its_async_siblings():
    started, cancelled = asyncio.Event(), []

    async def waits(state):
        started.set()
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    async def fails(state):
        await started.wait()
        raise OSError("down")

    with pytest.raises(OSError, match="down"):
        await fan(waits=waits, fails=fails).compile().ainvoke({})
    assert cancelled == [True]


def test_nodes_inherit_context_variables_and_leak_none(run):
    variable = ContextVar("variable")
    variable.set("caller's")

    def node(state):
        found = variable.get()
        variable.set("node's")
        return {"log": [found]}

    graph = fan(a=node, b=node).add_node("c", node).add_edge("a", "c").compile()
    assert run(graph, {})["log"] == ["caller's"] * 3
    assert variable.get() == "caller's"


def test_a_batch_keeps_its_order_and_may_return_its_errors(run):
    graph = only(lambda state: {"value": 6 // state["value"]}).compile()
    inputs = [{"value": n} for n in (1, 0, 3)]
    first, second, third = run.call(graph, "batch", inputs, return_exceptions=True)
    assert (first["value"], type(second), third["value"]) == (6, ZeroDivisionError, 2)
