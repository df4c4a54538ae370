"""The server wakes threads by itself, and takes events for them."""

import asyncio
from contextlib import ExitStack, asynccontextmanager
from datetime import UTC, datetime

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.pregel.remote import RemoteGraph
from stepgraph.testing import MockClock
from tests.server.app.waits import graph
from tests.server.harness import Server, refused, together, until
from tests.server.local import serving

HOUR = 3600


def ended(client, thread):
    """Return the thread's log, once it has one and its run has ended."""
    until(
        lambda: (found := client.threads.get(thread))["status"] == "idle" and found["values"]["log"]
    )
    return client.threads.get(thread)["values"]["log"]


def statuses(client, thread):
    return [each["status"] for each in client.runs.list(thread)][::-1]


def test_a_deadline_fires_once_and_a_late_answer_is_refused(client, thread):
    client.runs.wait(thread, "waits", input={"kind": "question", "seconds": 0.3})
    assert ended(client, thread)[0] == "no"
    [wait] = client.threads.get_history(thread)[1]["interrupts"]
    assert wait["outcome"] == "timed_out" and wait["ended_at"] is not None
    for answer in ("yes", {wait["id"]: "yes"}):
        with refused(409, "timed out"):
            client.runs.create(thread, "waits", command={"resume": answer})
    assert statuses(client, thread) == ["success", "success"]


async def test_an_answer_is_refused_if_its_deadline_passes_while_it_is_being_accepted():
    delays = []

    @asynccontextmanager
    async def slow_to_close(config):
        yield graph
        clock.advance(delays.pop() if delays else 0)

    with MockClock() as clock:
        async with serving(graphs={"waits": slow_to_close}) as http:
            run = {"assistant_id": "waits", "if_not_exists": "create"}
            question = {"input": {"kind": "question", "seconds": HOUR}}
            await http.post("/threads/t/runs/wait", json=run | question)
            delays.append(HOUR)
            reply = await http.post("/threads/t/runs", json=run | {"command": {"resume": "yes"}})
    assert reply.status_code == 409 and "timed out" in reply.text


def test_clients_see_a_wait_as_an_interrupt_that_says_more(server, client, thread):
    result = client.runs.wait(thread, "waits", input={"kind": "question", "seconds": HOUR})
    [wait] = client.threads.get_state(thread)["interrupts"]
    assert (wait["value"], wait["kind"], result["__interrupt__"]) == ("Refund?", "question", [wait])
    due = datetime.fromisoformat(wait["due"])
    assert 0 < (due - datetime.now(UTC)).total_seconds() <= HOUR
    shown = client.threads.get(thread)
    assert (shown["status"], [*shown["interrupts"].values()]) == ("interrupted", [[wait]])
    remote = RemoteGraph("waits", sync_client=client)
    assert remote.get_state({"configurable": {"thread_id": thread}}).interrupts[0].due == due
    assert client.runs.wait(thread, "waits", command={"resume": "yes"})["log"][0] == "yes"


@pytest.mark.parametrize("strategy", ["enqueue", "reject"])
def test_a_delayed_run_blocks_no_answer(client, thread, strategy):
    client.runs.wait(thread, "waits", input={"kind": "question", "seconds": HOUR})
    later = client.runs.create(thread, "waits", command={"resume": "no"}, after_seconds=HOUR)
    answer = {"command": {"resume": "yes"}, "multitask_strategy": strategy}
    assert client.runs.wait(thread, "waits", **answer)["log"][0] == "yes"
    client.runs.cancel(thread, later["run_id"])


def test_events_are_delivered_in_order_before_and_after_their_wait(client, http, thread):
    def send(payload, **more):
        body = {"name": "paid", "payload": payload, **more}
        return http.post(f"/threads/{thread}/events", json=body).raise_for_status().json()

    assert send({"amount": 1}, id="p1") == {"id": "p1", "stored": True}
    [wait] = client.runs.wait(thread, "waits", input={"kind": "event"})["__interrupt__"]
    assert (wait["kind"], wait["event"]) == ("event", "paid")
    assert send("again", id="p1") == {"id": "p1", "stored": False}
    send(None)
    assert ended(client, thread)[0] == [{"amount": 1}, None]
    assert statuses(client, thread) == ["success", "success"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"name": ""}, 422, "name must be"),
        ({"payload": 1}, 422, "name"),
        ({"name": "paid", "id": "a\0"}, 422, "printable"),
        ({"name": "paid", "payload": "x" * 2**20}, 422, "limit"),
    ],
)
def test_a_bad_event_is_refused(http, thread, body, status, words):
    reply = http.post(f"/threads/{thread}/events", json=body)
    assert reply.status_code == status and words in reply.json()["detail"]
    assert http.post("/threads/nobody/events", json={"name": "paid"}).status_code == 404


def test_a_thread_wakes_as_the_user_assistant_and_context_that_paused_it(guarded, ann):
    assistant = ann.assistants.create("waits", context={"tone": "warm"})["assistant_id"]
    thread, at_once = (ann.threads.create()["thread_id"] for _ in range(2))
    with guarded.http(Authorization="Bearer ann") as http:

        def pay_twice(thread):
            for _ in range(2):
                http.post(f"/threads/{thread}/events", json={"name": "paid"}).raise_for_status()

        arguments = {"input": {"kind": "event"}, "context": {"zone": "EU"}}
        pay_twice(at_once)
        expected = ann.runs.wait(at_once, assistant, **arguments)["log"]
        assert (expected[1][0], expected[3]) == ("ann", {"tone": "warm", "zone": "EU"})
        ann.runs.wait(thread, assistant, **arguments)
        ann.runs.delete(thread, ann.runs.list(thread)[0]["run_id"])
        copy = ann.threads.copy(thread)["thread_id"]
        for each in (thread, copy):
            pay_twice(each)
            assert ended(ann, each) == expected


async def test_a_copy_wakes_with_its_makers_headers_and_without_the_originals_webhook():
    hooks = {"http": {"disable_webhooks": True}}  # The address is stored, and never called.
    async with serving(hooks, graphs={"waits": graph}) as http:
        start = {"assistant_id": "waits", "input": {"kind": "event"}, "if_not_exists": "create"}
        start["webhook"] = "/anns"
        await http.post("/threads/t/runs/wait", json=start, headers={"x-ann": "a"})
        copy = (await http.post("/threads/t/copy", headers={"x-bob": "b"})).json()["thread_id"]
        await http.post(f"/threads/{copy}/events", json={"name": "paid"})
        while not (woken := (await http.get(f"/threads/{copy}/runs")).json()):
            await asyncio.sleep(0.02)
    kwargs = woken[0]["kwargs"]
    assert [key for key in kwargs["config"]["configurable"] if key.startswith("x-")] == ["x-bob"]
    assert kwargs["webhook"] is None


def test_a_rollback_gives_events_back(client, http, thread, folder):
    for number in (1, 2):
        http.post(f"/threads/{thread}/events", json={"name": "paid", "payload": number})
    run = client.runs.create(thread, "waits", input={"kind": "event", "hold": str(folder.path)})
    folder.wait_for("took")
    client.runs.cancel(thread, run["run_id"], wait=True, action="rollback")
    assert client.runs.wait(thread, "waits", input={"kind": "event"})["log"][0] == [1, 2]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_waits_that_came_due_while_it_was_down_fire_once_at_start(request, tmp_path, kind):
    db = request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "t.db"
    with Server("serve", "--db", db) as first, first.client() as client:
        threads = [client.threads.create()["thread_id"] for _ in range(8)]
        for thread in threads:
            client.runs.wait(thread, "waits", input={"kind": "event"})
    with open_saver(str(db)) as saver:
        library = graph.copy({"checkpointer": saver})
        for thread in threads * 2:
            library.send_event({"configurable": {"thread_id": thread}}, "paid")
        assert library.resume_due() == []  # They are the server's.
    with ExitStack() as stack:
        others = [Server("worker", "--db", db)] if kind == "postgres" else []
        second, *_ = together(stack, Server("serve", "--db", db), *others)
        client = stack.enter_context(second.client())
        for thread in threads:
            assert ended(client, thread)[0] == [None, None]
            assert statuses(client, thread) == ["success", "success"]
