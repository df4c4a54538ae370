"""What was acknowledged survives the death of the process that acknowledged it."""

import signal

from tests.checkpoint.raw import execute
from tests.server.harness import Folder, Server, refused, until


def folders(tmp_path, count):
    for number in range(count):
        (tmp_path / str(number)).mkdir()
        yield Folder(tmp_path / str(number))


def test_runs_finish_by_themselves_after_a_kill(tmp_path):
    stepping, paying, stateless = folders(tmp_path, 3)
    with Server("serve", "--db", tmp_path / "a.db") as server, server.client() as client:
        busy, answered, paused = (client.threads.create()["thread_id"] for _ in range(3))
        key = {"Idempotency-Key": "once"}
        first = client.runs.create(busy, "steps", input=stepping.steps("a", 4, hold=2))
        queued = client.runs.create(busy, "steps", input=stepping.steps("b", 1), headers=key)
        alone = client.runs.create(None, "steps", input=stateless.steps("s", 2, hold=1))
        client.runs.wait(paused, "approval", input={"order": "P"})
        client.runs.wait(answered, "approval", input=paying.order("A", hold=True))
        answer = client.runs.create(answered, "approval", command={"resume": "yes"})
        stream = client.runs.join_stream(busy, first["run_id"], stream_mode="values")
        streamed = [next(stream)]
        stepping.wait_for("a2"), paying.wait_for("paid A"), stateless.wait_for("s1")
        delayed = client.runs.create(None, "echo", input={"text": "d"}, after_seconds=0.5)

        server.restart()
        with refused(409):
            client.runs.create(answered, "approval", command={"resume": "no"})
        stepping.open(), paying.open(), stateless.open()

        stepping.wait_for("b0")  # Nobody has asked for it since the restart.
        assert stepping.effects == ["a0", "a1", "a2", "a2", "a3", "b0"]  # a2 was in flight.
        again = client.runs.create(busy, "steps", input=stepping.steps("b", 1), headers=key)
        assert again["run_id"] == queued["run_id"]

        def output(run):
            return client.runs.join(run["thread_id"], run["run_id"])

        assert output(queued)["log"] == ["a0", "a1", "a2", "a3", "b0"]
        assert output(alone)["log"] == ["s0", "s1"]
        assert output(answer)["log"] == ["yes", "paid"]
        assert output(delayed)["out"] == "D"
        assert client.runs.get(busy, first["run_id"])["attempt"] == 2
        assert client.runs.wait(paused, "approval", command={"resume": 1})["log"] == [1, "paid"]
        streamed += stream  # The SDK reconnects by itself.
        assert "gap" in [part.event for part in streamed]
        assert streamed[-2].data["log"] == ["a0", "a1", "a2", "a3"]


def test_sigterm_lets_the_step_finish_and_the_next_start_goes_on(tmp_path, folder):
    with Server("serve", "--db", tmp_path / "a.db") as server, server.client() as client:
        thread = client.threads.create()["thread_id"]
        run = client.runs.create(thread, "steps", input=folder.steps("a", 3, hold=1))
        folder.wait_for("a1")
        server.signal(signal.SIGTERM)
        with server.http() as http:
            until(lambda: http.get("/ok").status_code == 503)
        folder.open()
        assert server.process.wait(60) == 0
        assert folder.effects == ["a0", "a1"]
        server.spawn().wait_ready()
        assert client.runs.join(thread, run["run_id"])["log"] == ["a0", "a1", "a2"]
        assert folder.effects == ["a0", "a1", "a2"]


def test_a_run_is_not_continued_past_its_pause_or_after_too_many_deaths(tmp_path, folder):
    db = tmp_path / "a.db"
    with Server("serve", "--db", db) as server, server.client() as client:
        threads = [client.threads.create()["thread_id"] for _ in range(4)]
        client.runs.wait(threads[0], "steps", input=folder.steps("a", 2), interrupt_before="*")
        client.runs.wait(threads[1], "steps", input=folder.steps("b", 2), interrupt_after=["tick"])
        client.runs.wait(threads[2], "approval", input=folder.order("C"))
        client.runs.wait(threads[3], "steps", input=folder.steps("d", 1))
        before = [client.threads.get_history(thread) for thread in threads]
        doomed = client.runs.create(None, "echo", input={}, after_seconds=3600)
        server.kill()
        # As if it was killed after the last checkpoint and before the record of the run's end.
        execute(str(db), "UPDATE stepgraph_server_runs SET status = 'running'")
        lost = "UPDATE stepgraph_server_runs SET due = 0, takeovers = 10 WHERE run_id = ?"
        execute(str(db), lost, doomed["run_id"])
        server.spawn().wait_ready()
        abandoned = client.runs.join(doomed["thread_id"], doomed["run_id"])
        assert abandoned["__error__"]["error"] == "RunAbandoned"
        for thread in threads:
            until(lambda thread=thread: client.runs.list(thread, status="success"))
        assert [client.threads.get_history(thread) for thread in threads] == before
        statuses = [client.threads.get(thread)["status"] for thread in threads]
        assert statuses == ["interrupted"] * 3 + ["idle"]
        assert folder.effects == ["b0", "d0"]
