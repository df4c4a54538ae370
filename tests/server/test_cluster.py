"""Several processes on one Postgres database, some of which die."""

import asyncio
import signal
from contextlib import ExitStack
from random import Random

import psycopg
import pytest

from tests.server.harness import Folder, Server, metric, together, until

THREADS, RUNS_EACH, STEPS = 50, 4, 3


def test_any_process_streams_and_cancels_any_run(cluster, folder):
    with cluster[0].client() as one, cluster[1].client() as other:
        thread = one.threads.create()["thread_id"]
        given = folder.steps("a", 3, hold=2)
        run = one.runs.create(thread, "steps", input=given, stream_mode="custom")["run_id"]
        stream = other.runs.join_stream(thread, run)
        ticks = [next(stream).data for _ in range(3)][1:]
        assert ticks == [{"tick": n, "pid": cluster[2].process.pid} for n in range(2)]
        other.runs.cancel(thread, run)
        assert [part.event for part in stream] == ["end"]
        assert one.runs.get(thread, run)["status"] == "interrupted"


@pytest.fixture(scope="module")
def crew(postgres_server):
    """A process that answers requests, and three workers that are soon given up for dead."""
    with postgres_server.database() as url, ExitStack() as stack:
        options = "--db", url, "--lease-seconds", 1.5, "--jobs", 8
        workers = [Server("worker", *options) for _ in range(3)]
        yield together(stack, Server("serve", "--db", url, "--jobs", 0), *workers)


def started(client, folder, workers):
    """Start a run, and return it with the worker that is inside its second step."""
    thread = client.threads.create()["thread_id"]
    given = folder.steps("a", 3, hold=1)
    run = client.runs.create(thread, "steps", input=given, stream_mode="custom")["run_id"]
    pid = next(p.data["pid"] for p in client.runs.join_stream(thread, run) if p.event == "custom")
    folder.wait_for("a1")
    return thread, run, next(each for each in workers if each.process.pid == pid)


def test_a_frozen_worker_that_wakes_cannot_write(crew, folder):
    with crew[0].client() as client:
        thread, run, frozen = started(client, folder, crew[1:])
        frozen.signal(signal.SIGSTOP)
        try:
            folder.wait_for("a1", times=2)
            folder.open()
            assert client.runs.join(thread, run)["log"] == ["a0", "a1", "a2"]
            history = client.threads.get_history(thread)
        finally:
            frozen.signal(signal.SIGCONT)
        until(lambda: "run was taken over" in frozen.log)
        assert client.threads.get_history(thread) == history
        assert client.runs.get(thread, run)["status"] == "success"
        assert folder.effects.count("a2") == 1


@pytest.mark.parametrize("fault", ["stall", "crash"])
def test_a_fault_of_the_database_does_not_make_live_workers_look_dead(crew, folder, fault):
    with crew[0].client() as client, psycopg.connect(crew[0].db, autocommit=True) as database:

        def live_workers():
            query = "SELECT count(*) FROM stepgraph_server_workers WHERE expires > now()"
            return database.execute(query).fetchone()[0]

        thread, run, _ = started(client, folder, crew[1:])
        if fault == "stall":
            with psycopg.connect(crew[0].db) as stalling:
                # Holds up both the reads of the queue and the renewals, but not `live_workers`.
                stalling.execute("LOCK TABLE stepgraph_dbos.workflow_status")
                stalling.execute("LOCK TABLE stepgraph_server_workers IN EXCLUSIVE MODE")
                until(lambda: live_workers() == 0)
        else:  # What crash recovery does to an unlogged table.
            database.execute("TRUNCATE stepgraph_server_workers")
        until(lambda: live_workers() == 3)
        holder = "SELECT recovery_attempts, status FROM stepgraph_dbos.workflow_status"
        entry = database.execute(f"{holder} WHERE workflow_uuid = %s", [run]).fetchone()
        assert entry == (1, "PENDING")
        folder.open()
        client.runs.join(thread, run)
        assert folder.effects == ["a0", "a1", "a2"]


def test_runs_go_on_after_the_database_restarts(crew, postgres_server, folder):
    with crew[0].client() as client:
        thread, run, _ = started(client, folder, crew[1:])
        queued = client.runs.create(thread, "steps", input=folder.steps("b", 1))["run_id"]
        postgres_server.stop()
        folder.open()
        postgres_server.start()
        assert client.runs.join(thread, queued)["log"] == ["a0", "a1", "a2", "b0"]
        assert client.runs.get(thread, run)["status"] == "success"
        assert client.runs.wait(None, "echo", input={"text": "a"})["out"] == "A"


def test_a_drained_workers_run_goes_on_elsewhere_from_its_next_step(crew, folder):
    with crew[0].client() as client:
        thread, run, leaving = started(client, folder, crew[1:])
        leaving.signal(signal.SIGTERM)
        with leaving.http() as http:
            until(lambda: http.get("/ok").status_code == 503)
        folder.open()
        assert leaving.process.wait(60) == 0
        leaving.spawn()
        assert client.runs.join(thread, run)["log"] == folder.effects == ["a0", "a1", "a2"]


def is_busy(worker):
    if not worker.is_ready():
        return False
    with worker.http() as http:
        return metric(http, "stepgraph_runs_running") > 0


async def harm(workers, chance, kind):
    """Kill a worker that has runs, or freeze it for longer or shorter than its lease."""
    await asyncio.sleep(chance.uniform(0.1, 0.6))
    while not await asyncio.to_thread(is_busy, victim := chance.choice(workers)):
        await asyncio.sleep(0.05)
    if kind == "kill":
        victim.kill()
        victim.spawn()
        return
    victim.signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(chance.uniform(2, 3) if kind == "long freeze" else 0.5)
    finally:
        victim.signal(signal.SIGCONT)


@pytest.mark.timeout(400)
async def test_runs_finish_once_and_in_order_while_workers_are_killed_and_frozen(crew, tmp_path):
    api, *workers = crew
    tags = [f"run{number}-" for number in range(RUNS_EACH)]
    expected = [f"{tag}{step}" for tag in tags for step in range(STEPS)]

    async def one_thread(client, folder):
        thread = (await client.threads.create())["thread_id"]
        for tag in tags:
            given = folder.steps(tag, STEPS, delay=0.1, hold=1 if tag == tags[-1] else None)
            last = await client.runs.create(thread, "steps", input=given)
        await client.runs.join(thread, last["run_id"])
        return thread

    folders = [Folder(tmp_path / str(number)) for number in range(THREADS)]

    async def disturb(chance):
        while True:
            for kind in "long freeze", "kill", "short freeze":
                await harm(workers, chance, kind)
            for folder in folders:  # So no machine is fast enough to finish unharmed.
                folder.open()

    for folder in folders:
        folder.path.mkdir()
    async with api.async_client() as client:
        disturbing = asyncio.create_task(disturb(Random(0)))
        try:
            threads = await asyncio.gather(*(one_thread(client, each) for each in folders))
        finally:
            disturbing.cancel()
            await asyncio.wait([disturbing])

        takeovers = 0
        for thread, folder in zip(threads, folders, strict=True):
            runs = await client.runs.list(thread)
            history = await client.threads.get_history(thread, limit=100)
            assert [run["error"] or run["status"] for run in runs] == ["success"] * RUNS_EACH
            assert history[0]["values"]["log"] == expected
            # One line of checkpoints: for each run its input, its start and its steps.
            assert len(history) == RUNS_EACH * (2 + STEPS)
            assert [s["parent_checkpoint"] for s in history[:-1]] == [
                s["checkpoint"] for s in history[1:]
            ]
            # Only the step in flight when a worker was lost may have begun twice.
            lost = sum(run["attempt"] - 1 for run in runs)
            assert list(dict.fromkeys(folder.effects)) == expected
            assert len(folder.effects) <= len(expected) + lost
            takeovers += lost
    assert takeovers > 0
    print(f"{takeovers} takeovers")
