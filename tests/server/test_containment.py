"""One run's faults stay with that run."""

import os
import tracemalloc
from types import SimpleNamespace

import pytest

from stepgraph.server import limits
from stepgraph.server.events import MemoryEvents
from stepgraph.server.runs.recorder import EventRecorder
from stepgraph.server.signals import Signals
from tests.checkpoint.raw import execute
from tests.server.harness import Server, until


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("base", "Abort"),
        ("exit", "SystemExit"),
        ("keyboard", "KeyboardInterrupt"),
        ("unprintable", "Unprintable"),
        ("surrogate", "ValueError"),
        ("own database", "StorageError"),
    ],
)
def test_whatever_a_node_raises_fails_its_run_once(client, thread, folder, fault, error):
    given = {"fault": fault, "folder": str(folder.path)}
    run = client.runs.create(thread, "faulty", input=given)["run_id"]
    assert client.runs.join(thread, run)["__error__"]["error"] == error
    assert client.runs.get(thread, run)["attempt"] == 1
    assert client.threads.get(thread)["status"] == "error"
    assert folder.effects == [fault]


def test_a_node_that_asks_for_a_drain_stops_only_its_own_run(client, thread):
    run = client.runs.create(thread, "faulty", input={"fault": "drain"})["run_id"]
    client.runs.join(thread, run)
    assert client.runs.get(thread, run)["status"] == "interrupted"
    assert client.threads.get_state(thread)["next"] == ["after"]
    assert client.runs.wait(None, "echo", input={"text": "a"})["out"] == "A"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_be_terminated_at_once(client):
    assert client.runs.wait(None, "faulty", input={"fault": "fork"})["out"] == [-15] * 3


def test_runs_that_were_lost_often_run_one_at_a_time(tmp_path, folder):
    db = tmp_path / "a.db"
    with Server("serve", "graphs.py:steps", "--db", db) as server, server.client() as client:
        made = [client.runs.create(None, "steps", input=folder.steps(t, 1, hold=0)) for t in "ab"]
        folder.wait_for("a0"), folder.wait_for("b0")
        server.kill()
        execute(str(db), "UPDATE stepgraph_server_runs SET takeovers = 3")

        def statuses():
            return [client.runs.get(run["thread_id"], run["run_id"])["status"] for run in made]

        server.restart()
        folder.wait_for("a0", times=2)
        until(lambda: statuses() == ["running", "pending"])
        assert folder.effects.count("b0") == 1
        server.kill()
        # As if the first had now killed as many processes as it may.
        worst = "UPDATE stepgraph_server_runs SET takeovers = ? WHERE status = 'running'"
        execute(str(db), worst, limits.TAKEOVERS)
        folder.open()
        server.restart()
        until(lambda: statuses() == ["error", "success"])


@pytest.mark.parametrize("per_run", [1, 1000])
async def test_stream_events_take_no_more_memory_than_their_limit(monkeypatch, per_run):
    monkeypatch.setattr(limits, "EVENT_BYTES", limits.MIB)
    events = MemoryEvents(Signals())
    tracemalloc.start()
    try:
        for number in range(6000 // per_run):
            ids = {"thread_id": f"{number:036}", "run_id": f"{number:036}", "turn": 10**12 + number}
            recorder = EventRecorder(events, SimpleNamespace(**ids, kwargs={"stream_mode": []}))
            for _ in range(per_run):
                await recorder.add("custom", {"token": "hello"}, ["agent:" + "0" * 36])
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert limits.MIB / 2 < used < limits.MIB
