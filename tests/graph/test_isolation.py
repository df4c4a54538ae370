"""What one node, router or task does must not leak into another, nor outlast its call."""

import asyncio
import threading
import time
from collections import deque
from typing import Annotated

import numpy
import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from stepgraph.config import get_stream_writer
from stepgraph.errors import NodeTimeoutError
from stepgraph.func import entrypoint, task
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.types import RetryPolicy, Send
from stepgraph.warnings import GraphWarning
from tests.graph.kit import PATIENCE, THREAD, Log, chain, fan, only, saved


async def test_a_timeout_cancels_the_tasks_that_the_node_started():
    endings = []

    @task
    async def charge():
        try:
            await asyncio.Event().wait()
        finally:
            endings.append("cancelled")

    @entrypoint(timeout=0.05)
    async def workflow(_):
        charge()
        await asyncio.Event().wait()

    with pytest.raises(NodeTimeoutError):
        await workflow.ainvoke(0)
    for _ in range(10):
        await asyncio.sleep(0)
    assert endings == ["cancelled"]


def test_a_retry_gets_a_task_result_as_it_was_returned():
    failures = [ConnectionError(), ConnectionError()]

    @entrypoint(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    def workflow(_):
        items = task(lambda: [1])().result()
        items.append(2)
        if failures:
            raise failures.pop()
        return items

    assert workflow.invoke(0) == [1, 2]


def test_max_concurrency_holds_for_the_tasks_of_all_nodes_together(run):
    running, peaks = [], []

    @task
    def work():
        running.append(1)
        peaks.append(len(running))
        time.sleep(0.01)
        running.pop()

    def node(state):
        for future in [work() for _ in range(3)]:
            future.result()

    run(fan(a=node, b=node).compile(), {}, {"max_concurrency": 2})
    assert len(peaks) == 6 and max(peaks) <= 2


async def test_a_sync_router_that_can_wait_stays_off_the_event_loop():
    def router(state):
        return asyncio.run(asyncio.sleep(0, END)) if state["value"] == "slow" else END

    graph = chain("a").add_conditional_edges("a", router).compile()
    for value in ["quick"] * 30 + ["slow"]:
        assert (await graph.ainvoke({"value": value}))["log"] == ["a"]


def extend(current, items):
    current.extend(items)
    return current


def merge(current, entries):
    for key, items in entries.items():
        current.setdefault(key, []).extend(items)
    return current


def test_parallel_routers_leave_in_place_reducers_to_the_barrier(run):
    class State(TypedDict):
        queue: Annotated[deque, extend]
        index: Annotated[dict, merge]

    def writes(word):
        return lambda _: {"queue": [word], "index": {"words": [word], "loop": []}}

    builder = fan(a=writes("a"), b=writes("b"), schema=State)
    for name in "ab":
        builder.add_conditional_edges(name, lambda _: END)
    loop = []
    loop.append(loop)
    result = run(builder.compile(), {"queue": [], "index": {"words": ["in"], "loop": loop}})
    assert (result["queue"], result["index"]["words"]) == (deque("ab"), ["in", "a", "b"])


def test_a_reducer_that_is_only_named_add_messages_gets_its_writes_untouched():
    def add_messages(left, right):
        return left + right

    class State(TypedDict):
        messages: Annotated[list, add_messages]

    graph = chain(node=lambda _: {"messages": [("ai", "b")]}, schema=State).compile()
    assert graph.invoke({"messages": ["a"]}) == {"messages": ["a", ("ai", "b")]}


@pytest.mark.parametrize(
    ("last", "kept"), [(AIMessage("c", id="1"), ["c", "b"]), (RemoveMessage("1"), ["b"])]
)
def test_messages_of_many_sends_merge_as_if_one_by_one(last, kept):
    written = [AIMessage("a", id="1"), AIMessage("b", id="2"), last]
    builder = StateGraph(MessagesState).add_node("say", lambda message: {"messages": [message]})
    builder.add_conditional_edges(START, lambda _: [Send("say", each) for each in written])
    assert [each.content for each in builder.compile().invoke({})["messages"]] == kept


def test_a_reducer_key_may_default_to_an_array():
    class State(BaseModel, arbitrary_types_allowed=True):
        total: Annotated[numpy.ndarray, lambda a, b: a + b] = Field(
            default_factory=lambda: numpy.ones(2)
        )

    graph = chain(node=lambda _: {"total": numpy.ones(2)}, schema=State).compile()
    assert graph.invoke({})["total"].tolist() == [2, 2]


def test_a_finished_sibling_is_saved_before_a_backlog_of_chunks_is_read():
    written, reading = threading.Event(), threading.Event()

    def talk(state):
        for number in range(500):
            get_stream_writer()(number)
        written.set()

    def pay(state):
        assert written.wait(PATIENCE) and reading.wait(PATIENCE)
        return {"log": ["paid"]}

    def linger(state):
        assert checked.wait(PATIENCE)

    checked, graph = threading.Event(), saved(fan(talk=talk, pay=pay, linger=linger))
    for number in graph.stream({}, THREAD, stream_mode="custom"):
        assert written.wait(PATIENCE)
        reading.set()
        if not checked.is_set():
            time.sleep(0.01)
            if graph.get_state(THREAD).values["log"] or number == 499:
                saved_at = number
                checked.set()
    assert saved_at < 499


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"interrupt_before": ["nod"]}, "'node'"), ({"stream_mode": "update"}, "'updates'")],
)
def test_a_misspelt_breakpoint_or_mode_is_named(options, advice):
    with pytest.warns(GraphWarning, match=f"Did you mean {advice}"):
        only(lambda _: None).compile().invoke({}, **options)


def test_a_config_that_is_no_dict_is_refused():
    with pytest.raises(TypeError, match="config must be a dict"):
        StateGraph(Log).add_edge(START, END).compile().invoke({}, "thread-1")
