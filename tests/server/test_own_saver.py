"""`checkpointer.path`: checkpoints go to the project's own saver, and the server works as ever."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from langgraph_sdk.client import LangGraphClient

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.testing import MockClock
from stepgraph.types import interrupt
from tests.server.app import graphs, waits
from tests.server.harness import refused
from tests.server.local import serving


class Minimal(BaseCheckpointSaver):
    """Has only the five async methods that a saver must have."""

    def __init__(self):
        self.inner = InMemorySaver()
        for name in "aget_tuple", "alist", "aput", "aput_writes", "adelete_thread":
            setattr(self, name, getattr(self.inner, name))


@pytest.fixture(params=["minimal", "built-in", "same database"])
def own(request, tmp_path):
    if request.param == "minimal":
        yield Minimal()
    else:
        with open_saver(tmp_path / ("own.db" if request.param == "built-in" else "a.db")) as saver:
            yield saver


@asynccontextmanager
async def served(own, tmp_path, **options):
    config = {"checkpointer": own and {"path": "own"}}
    async with serving(config, objects={"own": own}, db=tmp_path / "a.db", **options) as http:
        yield LangGraphClient(http)


def on(thread):
    return {"configurable": {"thread_id": thread}}


async def test_a_thread_is_paused_copied_answered_once_and_deleted(own, tmp_path):
    async with served(own, tmp_path) as client:
        await client.runs.wait("a", "approval", input={"order": "A"}, if_not_exists="create")
        assert (await own.aget_tuple(on("a"))).checkpoint["channel_values"]["order"] == "A"
        [paused] = await client.threads.search(status="interrupted")
        assert (paused["values"]["order"], len(paused["interrupts"])) == ("A", 1)
        copy = await client.threads.copy("a")
        assert copy["status"] == "interrupted"
        for thread in "a", copy["thread_id"]:
            answered = await client.runs.wait(thread, "approval", command={"resume": thread})
            assert answered["log"] == [thread, "paid"]
        with refused(409):
            await client.runs.wait("a", "approval", command={"resume": "again"})
        await client.threads.update_state("a", {"order": "B"})
        edited = await client.threads.get("a")
        assert (edited["status"], edited["values"]["order"]) == ("idle", "B")
        assert len(await client.threads.get_history("a")) > 3
        await client.threads.delete("a")
        assert await own.aget_tuple(on("a")) is None
        assert await client.threads.count() == 1


async def test_a_copy_keeps_its_wait_and_its_events(own, tmp_path):
    async with served(own, tmp_path, graphs={"waits": waits.graph}) as client:
        await client.threads.create(thread_id="a")
        await client.http.post("/threads/a/events", json={"name": "paid", "payload": 1})
        await client.runs.wait("a", "waits", input={"kind": "sleep", "seconds": 3600})
        copy = (await client.threads.copy("a"))["thread_id"]
        with MockClock() as clock:
            clock.advance(3600)
            async with asyncio.timeout(30):
                while (await client.threads.get(copy))["status"] != "idle":
                    await asyncio.sleep(0.05)
        await client.http.post(f"/threads/{copy}/events", json={"name": "paid", "payload": 2})
        assert (await client.runs.wait(copy, "waits", input={"kind": "event"}))["log"][4] == [1, 2]


@pytest.mark.parametrize("own", ["built-in"], indirect=True)
async def test_a_rollback_gives_events_back(own, tmp_path, folder):
    async with served(own, tmp_path, graphs={"waits": waits.graph}) as client:
        await client.threads.create(thread_id="a")
        for number in (1, 2):
            await client.http.post("/threads/a/events", json={"name": "paid", "payload": number})
        held = {"kind": "event", "hold": str(folder.path)}
        run = await client.runs.create("a", "waits", input=held)
        await asyncio.to_thread(folder.wait_for, "took")
        await client.runs.cancel("a", run["run_id"], wait=True, action="rollback")
        assert (await client.runs.wait("a", "waits", input={"kind": "event"}))["log"][0] == [1, 2]


async def test_threads_from_before_are_served_from_the_saver_that_has_them(tmp_path):
    async with served(None, tmp_path) as client:
        await client.runs.wait("ours", "approval", input={"order": "A"}, if_not_exists="create")
    own = Minimal()
    await graphs.approval.copy({"checkpointer": own}).ainvoke({"order": "B"}, on("theirs"))
    async with served(own, tmp_path) as client:
        for thread in "ours", "theirs":
            assert (await client.threads.get(thread))["status"] == "interrupted"
            answered = await client.runs.wait(thread, "approval", command={"resume": 1})
            assert answered["log"] == [1, "paid"]
            assert (await client.threads.get(thread))["values"]["log"] == [1, "paid"]
    assert await own.aget_tuple(on("ours")) is None


async def test_a_sync_node_can_call_a_subgraph_on_an_async_saver(tmp_path):
    inner = StateGraph(dict).add_node("ask", lambda _: {"got": interrupt("ok?")})
    inner = inner.add_edge(START, "ask").compile()

    def call(state):
        return inner.invoke({})

    outer = StateGraph(dict).add_node(call).add_edge(START, "call")
    async with served(Minimal(), tmp_path, graphs={"outer": outer}) as client:
        await client.runs.wait("a", "outer", input={}, if_not_exists="create")
        assert await client.runs.wait("a", "outer", command={"resume": 1}) == {"got": 1}


async def test_a_stopped_run_goes_on_after_a_restart(own, tmp_path, folder):
    async with served(own, tmp_path, drain_seconds=0) as client:
        given = folder.steps("a", 3, hold=1)
        run = await client.runs.create("a", "steps", input=given, if_not_exists="create")
        await asyncio.to_thread(folder.wait_for, "a1")
    folder.open()
    async with served(own, tmp_path) as client:
        assert (await client.runs.join("a", run["run_id"]))["log"] == ["a0", "a1", "a2"]
    assert folder.effects.count("a0") == 1


async def test_input_is_not_repeated_if_only_the_projects_saver_got_it(tmp_path, folder):
    own, reached = Minimal(), asyncio.Event()

    async def put_and_die(config, checkpoint, metadata, versions):
        await own.inner.aput(config, checkpoint, metadata, versions)
        if metadata["step"] == 0:
            reached.set()
            await dead.wait()
            raise asyncio.CancelledError

    dead, own.aput = asyncio.Event(), put_and_die
    async with served(own, tmp_path, drain_seconds=0) as client:
        given = folder.steps("a", 1, log=["input"])
        run = await client.runs.create("a", "steps", input=given, if_not_exists="create")
        await reached.wait()
        asyncio.get_running_loop().call_later(0.05, dead.set)
    own.aput = own.inner.aput
    async with served(own, tmp_path) as client:
        assert (await client.runs.join("a", run["run_id"]))["log"] == ["input", "a0"]


async def test_rollback_and_pruning_work_or_are_refused_by_name(own, tmp_path, folder):
    async with served(own, tmp_path) as client:
        await client.runs.wait("a", "steps", input=folder.steps("a", 1), if_not_exists="create")
        run = await client.runs.create("a", "steps", input=folder.steps("b", 2, hold=1))
        await asyncio.to_thread(folder.wait_for, "b1")
        if isinstance(own, Minimal):
            with refused(422, "adelete_for_runs"):
                await client.runs.cancel("a", run["run_id"], action="rollback")
            await client.runs.cancel("a", run["run_id"], wait=True)
            with refused(422, "aprune"):
                await client.threads.prune(["a"], strategy="keep_latest")
            return
        await client.runs.cancel("a", run["run_id"], action="rollback", wait=True)
        await client.threads.prune(["a"], strategy="keep_latest")
        [state] = await client.threads.get_history("a")
        assert state["values"]["log"] == ["a0"]
