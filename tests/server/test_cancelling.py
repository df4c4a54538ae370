"""A cancelled approval pays at most once, and the thread says whether its question is open."""

import asyncio

import pytest

from stepgraph.graph import START, StateGraph
from stepgraph.server import limits
from stepgraph.types import interrupt
from tests.checkpoint.raw import execute
from tests.server.app import faults
from tests.server.harness import refused, until
from tests.server.local import serving


def cancel_while_paying(client, thread, folder):
    client.runs.wait(thread, "payment", input={"folder": str(folder.path)})
    run = client.runs.create(thread, "payment", command={"resume": "yes"})["run_id"]
    folder.wait_for("paying")
    client.runs.cancel(thread, run, wait=True)
    assert client.runs.get(thread, run)["status"] == "interrupted"


def test_a_sync_node_that_outlasts_a_cancel_does_not_run_again(client, thread, folder):
    cancel_while_paying(client, thread, folder)
    with refused(409):
        client.runs.create(thread, "payment", command={"resume": "again"})
    going_on = client.runs.create(thread, "payment")["run_id"]
    folder.open()
    assert client.runs.join(thread, going_on)["paid"] == "yes"
    assert folder.effects == ["paying"]


def test_new_input_does_not_wait_for_such_a_node(client, thread, folder):
    cancel_while_paying(client, thread, folder)
    run = client.runs.create(thread, "payment", input={"folder": str(folder.path)})["run_id"]
    until(lambda: client.runs.get(thread, run)["status"] == "success", limits.SYNC_NODE_SECONDS / 2)


def test_the_question_of_a_cancelled_async_node_is_open_again(client, thread, folder):
    client.runs.wait(thread, "held", input={"folder": str(folder.path)})
    run = client.runs.create(thread, "held", command={"resume": "yes"})["run_id"]
    folder.wait_for("paying")
    client.runs.cancel(thread, run, wait=True)
    assert client.threads.get(thread)["status"] == "interrupted"
    folder.open()
    assert client.runs.wait(thread, "held", command={"resume": "no"})["paid"] == "no"


async def post(http, path, **body):
    reply = await http.post(f"/threads/t{path}", json={"assistant_id": "g", **body})
    return reply.json() if reply.content else None


async def begin_paying(http, folder):
    await post(http, "/runs/wait", input={"folder": str(folder.path)}, if_not_exists="create")
    run = await post(http, "/runs", command={"resume": "yes"})
    await asyncio.to_thread(folder.wait_for, "paying")
    return run["run_id"]


async def test_a_sync_node_that_never_ends_does_not_keep_its_thread(folder, monkeypatch):
    monkeypatch.setattr(limits, "SYNC_NODE_SECONDS", 0)
    async with serving(graphs={"g": faults.payment}) as http:
        await post(http, f"/runs/{await begin_paying(http, folder)}/cancel?wait=1")
        while (await http.get("/threads/t")).json()["status"] != "interrupted":
            await asyncio.sleep(0.02)
        run = await post(http, "/runs", command={"resume": "no"})
        await asyncio.to_thread(folder.wait_for, "paying", 2)
        folder.open()
        assert (await http.get(f"/threads/t/runs/{run['run_id']}/join")).json()["paid"] == "no"


async def killed_while_paying(folder, tmp_path):
    """Return a run, and the database that a kill would leave while its approved node works."""
    db, copy = str(tmp_path / "a.db"), str(tmp_path / "at-the-kill.db")
    async with serving(graphs={"g": faults.held}, db=db) as http:
        run = await begin_paying(http, folder)
        execute(db, "VACUUM INTO ?", copy)
        folder.open()
    return run, copy


@pytest.mark.parametrize("status", ["interrupted", "timeout", "error"])
async def test_a_recovered_approval_that_ends_before_its_graph_starts_is_not_used(
    status, folder, tmp_path
):
    run, db = await killed_while_paying(folder, tmp_path)
    is_building = asyncio.Event()

    async def factory(runtime):
        if runtime.execution_runtime:
            is_building.set()
            if status == "error":
                raise ConnectionError("The tools cannot be listed.")
            await asyncio.Future()
        return faults.held

    seconds = 0.05 if status == "timeout" else None
    async with serving(graphs={"g": factory}, db=db, run_timeout=seconds) as http:
        if status == "interrupted":
            await is_building.wait()
            await post(http, f"/runs/{run}/cancel")
        await http.get(f"/threads/t/runs/{run}/join")
        assert (await http.get(f"/threads/t/runs/{run}")).json()["status"] == status
        assert len((await http.get("/threads/t/state")).json()["interrupts"]) == 1
    async with serving(graphs={"g": faults.held}, db=db) as http:
        assert (await post(http, "/runs/wait", command={"resume": "no"}))["paid"] == "no"


async def test_an_attempt_that_was_taken_over_leaves_the_claim_to_the_next(folder, tmp_path):
    run, db = await killed_while_paying(folder, tmp_path)
    attempts = asyncio.Queue()

    async def factory(runtime):
        if runtime.execution_runtime:
            attempts.put_nowait(may_start := asyncio.Event())
            await may_start.wait()
        return faults.held

    async with serving(graphs={"g": factory}, db=db) as http:
        await attempts.get()
        await asyncio.to_thread(execute, db, "UPDATE stepgraph_server_runs SET turn = turn + 1")
        next_may_start = await attempts.get()
        reopened = (await http.get("/threads/t/state")).json()["interrupts"]
        next_may_start.set()
        assert (await http.get(f"/threads/t/runs/{run}/join")).json()["paid"] == "yes"
    assert reopened == []


async def test_an_approval_that_is_cancelled_after_its_process_died_is_not_used(folder, tmp_path):
    run, copy = await killed_while_paying(folder, tmp_path)
    execute(copy, "UPDATE stepgraph_server_runs SET cancel = 'interrupt' WHERE run_id = ?", run)
    async with serving(graphs={"g": faults.held}, db=copy) as http:
        await http.get(f"/threads/t/runs/{run}/join")
        assert (await http.get("/threads/t")).json()["status"] == "interrupted"
        assert (await post(http, "/runs/wait", command={"resume": "no"}))["paid"] == "no"


def asking(name):
    builder = StateGraph(dict).add_node(name, lambda _: {"answer": interrupt("Pay?")})
    return builder.add_edge(START, name).compile()


async def test_a_thread_whose_node_was_renamed_is_refused_by_name(tmp_path):
    db = tmp_path / "a.db"
    async with serving(graphs={"g": asking("charge")}, db=db) as http:
        await post(http, "/runs/wait", input={}, if_not_exists="create")
    async with serving(graphs={"g": asking("bill")}, db=db) as http:
        refusal = await post(http, "/runs/wait", command={"resume": "yes"})
        assert "'charge'" in refusal["detail"] and "migration" in refusal["detail"]
        assert (await post(http, "/runs/wait"))["__error__"]["error"] == "StrandedThreadError"
        assert (await http.get("/threads/t")).json()["status"] == "interrupted"
    async with serving(graphs={"g": asking("charge")}, db=db) as http:
        assert await post(http, "/runs/wait", command={"resume": "yes"}) == {"answer": "yes"}
