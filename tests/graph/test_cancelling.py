"""A thread cannot be stopped, so what sync code finishes after a cancel or a failure is kept."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, tool

from stepgraph.errors import ThreadConflictError
from stepgraph.func import task
from stepgraph.graph import MessagesState
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command, RetryPolicy, Send, interrupt
from tests.graph.kit import PATIENCE, THREAD, asks, chain, fan, only, questions, saved


class Payment:
    """Sync work that waits until the test lets it finish."""

    def __init__(self):
        self.count, self.started, self.may_finish = 0, threading.Event(), threading.Event()

    def __call__(self, state=None):
        self.count += 1
        self.started.set()
        assert self.may_finish.wait(PATIENCE)
        return {"log": ["paid"]}

    async def has_started(self):
        assert await asyncio.to_thread(self.started.wait, PATIENCE)


async def cancelled(call, has_started):
    """Cancel `call` once its work has started, and return the asyncio tasks that it left."""
    before, running = asyncio.all_tasks(), asyncio.ensure_future(call)
    await has_started()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    return asyncio.all_tasks() - before


SHAPES = {
    "node": lambda pay: chain(pay=pay),
    "routed": lambda pay: chain(pay=pay).add_conditional_edges("pay", lambda state: []),
    "runnable": lambda pay: chain(pay=RunnableLambda(pay)),
    "subgraph": lambda pay: chain(child=chain(pay=pay).compile()),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_cancel_returns_at_once_and_the_sync_node_is_not_repeated(shape, durability):
    pay = Payment()
    graph = saved(SHAPES[shape](pay))
    await cancelled(graph.ainvoke({}, THREAD, durability=durability), pay.has_started)
    continuing = asyncio.ensure_future(graph.ainvoke(None, THREAD))
    await asyncio.sleep(0)
    pay.may_finish.set()
    assert (await continuing, pay.count) == ({"log": ["paid"]}, 1)


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_sync_node_that_outlasts_a_failed_sibling_is_not_repeated(shape, durability):
    pay, failures = Payment(), [ValueError("down")]

    async def flaky(state):
        await pay.has_started()
        if failures:
            asyncio.get_running_loop().call_later(0.01, pay.may_finish.set)
            raise failures.pop()

    graph = saved(SHAPES[shape](pay).add_node(flaky).set_entry_point("flaky"))
    with pytest.raises(ValueError, match="down"):
        await graph.ainvoke({}, THREAD, durability=durability)
    assert pay.may_finish.is_set()
    assert (await graph.ainvoke(None, THREAD), pay.count) == ({"log": ["paid"]}, 1)


async def test_a_sync_task_is_not_repeated_after_a_cancel():
    pay = Payment()
    paying = task(name="pay")(lambda: pay())

    async def node(state):
        return await paying()

    async def has_started():
        await pay.has_started()
        asyncio.get_running_loop().call_later(0.01, pay.may_finish.set)

    graph = saved(only(node))
    await cancelled(graph.ainvoke({}, THREAD), has_started)
    assert (await graph.ainvoke(None, THREAD), pay.count) == ({"log": ["paid"]}, 1)


@pytest.mark.parametrize("calls", [["pay"], ["pay", "look"], ["pay_class"]])
async def test_a_sync_tool_is_not_repeated_after_a_cancel(calls):
    pay = Payment()

    class PayClass(BaseTool):
        def _run(self):
            return pay()

    tools = [
        tool("pay", description="Pay.")(lambda: pay()),
        tool("look", description="Look.")(lambda: "seen"),
        PayClass(name="pay_class", description="Pay."),
    ]
    graph = saved(chain(schema=MessagesState, tools=ToolNode(tools)))
    request = AIMessage("", tool_calls=[{"name": name, "args": {}, "id": name} for name in calls])
    await cancelled(graph.ainvoke({"messages": [request]}, THREAD), pay.has_started)
    pay.may_finish.set()
    replies = (await graph.ainvoke(None, THREAD))["messages"][1:]
    assert ([reply.tool_call_id for reply in replies], pay.count) == (calls, 1)


async def test_sync_work_that_has_not_started_does_not_start_after_a_cancel():
    pay = Payment()
    builder = fan().add_node("pay", pay)
    graph = saved(builder.set_conditional_entry_point(lambda state: [Send("pay", {})] * 3))
    left = await cancelled(graph.ainvoke({}, {**THREAD, "max_concurrency": 1}), pay.has_started)
    pay.may_finish.set()
    await asyncio.wait(left)
    assert (pay.count, graph.get_state(THREAD).next) == (1, ("pay", "pay"))


async def test_a_cancelled_sync_node_is_not_retried():
    pay = Payment()

    def failing(state):
        pay()
        raise ConnectionError

    graph = saved(only(failing, retry_policy=RetryPolicy(initial_interval=0.001, jitter=False)))
    left = await cancelled(graph.ainvoke({}, THREAD), pay.has_started)
    pay.may_finish.set()
    await asyncio.wait(left)
    assert pay.count == 1


async def test_an_approval_that_is_being_carried_out_takes_no_second_answer():
    pay = Payment()
    graph = saved(chain(pay=lambda state: interrupt("pay?") and pay()))
    await graph.ainvoke({}, THREAD)
    await cancelled(graph.ainvoke(Command(resume=True), THREAD), pay.has_started)
    assert graph.get_state(THREAD).interrupts == ()
    with pytest.raises(ThreadConflictError):
        graph.invoke(Command(resume=True), THREAD)
    pay.may_finish.set()
    assert (await graph.ainvoke(None, THREAD), pay.count) == ({"log": ["paid"]}, 1)


async def test_a_new_turn_does_not_wait_for_a_cancelled_sync_node(caplog):
    pay = Payment()
    graph = saved(chain(pay=lambda state: pay() if state["value"] else {"log": ["free"]}))
    left = await cancelled(graph.ainvoke({"value": 1}, THREAD), pay.has_started)
    assert (await graph.ainvoke({"value": 0}, THREAD))["log"] == ["free"]
    pay.may_finish.set()
    await asyncio.wait(left)
    assert graph.get_state(THREAD).values["log"] == ["free"]
    assert "was not saved" in caplog.text


async def test_a_cancelled_approval_is_open_again_and_the_next_answer_does_not_use_it(durability):
    started, is_slow = asyncio.Event(), [True]

    async def pay(state):
        answer = interrupt("pay")
        if is_slow:
            started.set()
            await asyncio.Event().wait()
        return {"log": [f"pay={answer}"]}

    graph = saved(fan(pay=pay, mail=asks("mail")))
    ids = questions(await graph.ainvoke({}, THREAD))
    approval = Command(resume={ids["pay"]: "yes"})
    await cancelled(graph.ainvoke(approval, THREAD, durability=durability), started.wait)
    is_slow.clear()
    assert {each.value for each in graph.get_state(THREAD).interrupts} == {"pay", "mail"}
    result = await graph.ainvoke(Command(resume={ids["mail"]: "no"}), THREAD)
    assert (result["log"], list(questions(result))) == (["mail=no"], ["pay"])


def test_an_answer_whose_node_never_started_is_replaced_by_the_next():
    graph = saved(chain(pay=asks("pay")))
    graph.invoke({}, THREAD)
    stream = graph.stream(Command(resume="yes"), THREAD, stream_mode="values")
    next(stream)
    stream.close()
    assert [each.value for each in graph.get_state(THREAD).interrupts] == ["pay"]
    assert graph.invoke(Command(resume="no"), THREAD) == {"log": ["pay=no"]}
