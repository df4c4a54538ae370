"""A second caller who arrives while the first one's run is further on."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import ThreadConflictError
from stepgraph.types import Command
from tests.graph.kit import PATIENCE, THREAD, asks, chain, questions, saved, says


@pytest.mark.parametrize("pause", ["answer", "answer by id", "breakpoint"])
def test_a_second_approval_during_the_action_is_refused(any_saver, pause):
    refunds, refunding, refused = [], Event(), Event()

    def refund(state):
        refunds.append(1)
        refunding.set()
        assert refused.wait(PATIENCE)

    stops = ["approve"] * (pause == "breakpoint")
    builder = chain(approve=says("yes") if stops else asks("q"), refund=refund)
    graph = builder.compile(any_saver, interrupt_before=stops)
    paused = graph.invoke({}, THREAD)
    answer = {questions(paused)["q"]: "yes"} if pause == "answer by id" else "yes"
    approval = None if stops else Command(resume=answer)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(graph.invoke, approval, THREAD)
        assert refunding.wait(PATIENCE)
        try:
            with pytest.raises(ThreadConflictError, match="already continued"):
                graph.invoke(approval, THREAD)
        finally:
            refused.set()
        first.result()
    assert refunds == [1]


APPROVE_AGAIN = """
import sys
from stepgraph.checkpoint import open_saver
from stepgraph.types import Command
from tests.graph.kit import THREAD, asks, chain

graph = chain(approve=asks("q"), refund=print).compile(open_saver(sys.argv[1]))
graph.invoke(Command(resume="yes"), THREAD)
"""


def test_a_second_approval_from_another_process_is_refused(tmp_path, pytestconfig):
    path, rivals = str(tmp_path / "t.db"), []

    def refund(state):
        command = [sys.executable, "-c", APPROVE_AGAIN, path]
        rivals.append(
            subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
        )
        return {"log": ["refunded"]}

    with open_saver(path) as saver:
        graph = chain(approve=asks("q"), refund=refund).compile(saver)
        graph.invoke({}, THREAD)
        assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["q=yes", "refunded"]}
    [rival] = rivals
    assert (rival.stdout, "ThreadConflictError" in rival.stderr) == ("", True)


def test_a_late_answer_is_refused_through_a_saver_that_overrides_put():
    class Wrapping(InMemorySaver):
        def put(self, *arguments):
            return super().put(*arguments)

    graph = chain(approve=asks("q"), refund=says("refunded")).compile(Wrapping())
    graph.invoke({}, THREAD)
    first = graph.stream(Command(resume="yes"), THREAD)
    next(first)
    with pytest.raises(ThreadConflictError):
        graph.invoke(Command(resume="yes"), THREAD)
    assert list(first) == [{"refund": {"log": ["refunded"]}}]


def test_a_thread_of_the_same_name_in_another_saver_is_no_rival():
    def inner_turn(state):
        inner = saved(chain("a", "b"), interrupt_before=["b"])
        inner.invoke({}, THREAD)
        return inner.invoke(None, THREAD)

    assert saved(chain(node=inner_turn)).invoke({}, THREAD) == {"log": ["a", "b"]}


async def test_a_stream_that_asyncio_closes_late_does_not_fail_the_next_turn():
    async def slow(state):
        await asyncio.sleep(0.01)
        return {"log": ["b"]}

    graph = saved(chain("a", b=slow))
    async for _ in graph.astream({"log": ["left"]}, THREAD, durability="exit"):
        break
    result = await graph.ainvoke({"log": ["next"]}, THREAD, durability="exit")
    assert result["log"][-3:] == ["next", "a", "b"]
    assert (await graph.aget_state(THREAD)).values == result
