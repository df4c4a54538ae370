from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from uuid import uuid4

import pytest

from tests.server.harness import refused, until


def log(client, thread):
    return client.threads.get_state(thread)["values"].get("log", [])


@pytest.fixture
def held(client, thread, folder):
    """A run that has finished step a0 and is inside a1."""
    run = client.runs.create(thread, "steps", input=folder.steps("a", 3, hold=1))
    folder.wait_for("a1")
    return run["run_id"]


def test_a_stateless_run_leaves_no_thread_in_sight(client):
    made = []
    output = client.runs.wait(None, "echo", input={"text": "a"}, on_run_created=made.append)
    assert output == {"text": "a", "out": "A"}
    assert client.threads.search(ids=[made[0]["thread_id"]]) == []
    kept = client.runs.create(None, "echo", input={"text": "b"}, on_completion="keep")
    assert client.runs.join(kept["thread_id"], kept["run_id"])["out"] == "B"
    assert len(client.threads.search(ids=[kept["thread_id"]])) == 1


def test_a_thread_is_made_only_if_asked_for(client):
    thread = str(uuid4())
    with refused(404, "no thread"):
        client.runs.wait(thread, "echo", input={})
    assert client.runs.wait(thread, "echo", input={}, if_not_exists="create") == {"out": ""}


def test_a_join_returns_the_output_of_its_own_run(client, thread):
    first = client.runs.create(thread, "echo", input={"text": "a"})
    client.runs.wait(thread, "echo", input={"text": "b"})
    assert client.runs.join(thread, first["run_id"])["out"] == "A"


def test_a_failed_runs_record_holds_its_error(client, thread):
    with pytest.raises(Exception, match="ValueError: boom requested"):
        client.runs.wait(thread, "echo", input={"text": "boom"})
    [run] = client.runs.list(thread)
    assert run["status"] == client.threads.get(thread)["status"] == "error"
    assert run["error"] == {"error": "ValueError", "message": "boom requested"}
    assert client.runs.wait(thread, "echo", input={"text": "a"})["out"] == "A"
    assert client.threads.get(thread)["status"] == "idle"


def test_a_delayed_run_waits_without_holding_up_its_thread(client, thread):
    later = client.runs.create(thread, "echo", input={"text": "later"}, after_seconds=3600)
    soon = client.runs.create(thread, "echo", input={"text": "soon"}, after_seconds=1)
    assert client.runs.join(thread, soon["run_id"])["out"] == "SOON"
    ended = client.runs.get(thread, soon["run_id"])
    created, updated = (datetime.fromisoformat(ended[k]) for k in ("created_at", "updated_at"))
    assert updated - created >= timedelta(seconds=0.99)
    assert client.runs.get(thread, later["run_id"])["status"] == "pending"
    client.runs.cancel(thread, later["run_id"], wait=True)
    assert client.runs.get(thread, later["run_id"])["status"] == "interrupted"


def test_enqueued_runs_keep_their_order(client, thread, folder, held):
    runs = [client.runs.create(thread, "steps", input=folder.steps(tag, 1)) for tag in "bcd"]
    folder.open()
    assert client.runs.join(thread, runs[-1]["run_id"])["log"] == [
        "a0",
        "a1",
        "a2",
        "b0",
        "c0",
        "d0",
    ]


def test_reject_refuses_while_the_thread_is_busy(client, thread, folder, held):
    with refused(409, held):
        client.runs.create(thread, "steps", input=folder.steps("b", 1), multitask_strategy="reject")


def test_interrupt_keeps_the_finished_steps(client, thread, folder, held):
    given = folder.steps("b", 1)
    output = client.runs.wait(thread, "steps", input=given, multitask_strategy="interrupt")
    assert output["log"] == ["a0", "b0"]
    assert client.runs.get(thread, held)["status"] == "interrupted"


def test_rollback_undoes_only_the_run_that_it_replaces(client, thread, folder):
    client.runs.wait(thread, "steps", input=folder.steps("z", 1))
    undone = client.runs.create(thread, "steps", input=folder.steps("a", 3, hold=1))
    folder.wait_for("a1")
    given = folder.steps("b", 1)
    output = client.runs.wait(thread, "steps", input=given, multitask_strategy="rollback")
    assert output["log"] == ["z0", "b0"]
    with refused(404):
        client.runs.get(thread, undone["run_id"])


def test_a_cancelled_run_can_be_continued(client, thread, folder, held):
    with refused(409, "Cancel it first"):
        client.runs.delete(thread, held)
    client.runs.cancel(thread, held, wait=True)
    assert (client.runs.get(thread, held)["status"], log(client, thread)) == ("interrupted", ["a0"])
    folder.open()
    assert client.runs.wait(thread, "steps")["log"] == ["a0", "a1", "a2"]


def test_all_of_a_threads_runs_are_cancelled_at_once(client, thread, folder, held):
    queued = client.runs.create(thread, "steps", input=folder.steps("b", 1))
    client.runs.cancel_many(thread_id=thread, run_ids=[held, queued["run_id"]])
    until(lambda: len(client.runs.list(thread, status="interrupted")) == 2)
    assert folder.effects == ["a0", "a1"]


def test_a_batch_starts_each_run(client):
    batch = [{"assistant_id": "echo", "input": {"text": text}} for text in "ab"]
    runs = client.runs.create_batch(batch)
    assert [client.runs.join(run["thread_id"], run["run_id"])["out"] for run in runs] == ["A", "B"]


@pytest.mark.parametrize("is_stateless", [False, True])
def test_an_idempotency_key_makes_one_run(client, thread, folder, is_stateless):
    def create(tag="a"):
        where, given = None if is_stateless else thread, folder.steps(tag, 1)
        return client.runs.create(where, "steps", input=given, headers={"Idempotency-Key": thread})

    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(create, "a" * 8))
    client.runs.join(runs[0]["thread_id"], runs[0]["run_id"])
    assert {run["run_id"] for run in runs} == {create()["run_id"]}
    assert folder.effects == ["a0"]
    with refused(422, "Idempotency-Key"):
        create("b")


def test_clients_cannot_set_internal_keys(client, thread):
    forged = ["thread_id", "run_id", "checkpoint_ns", "langgraph_auth_user_id", "__pregel_runtime"]
    config = {"configurable": dict.fromkeys([*forged, "own"], "forged")}
    seen = client.runs.wait(thread, "mirror", input={}, config=config)["seen"]["configurable"]
    assert [key for key, value in seen.items() if value == "forged"] == ["own"]
    assert seen["thread_id"] == thread
