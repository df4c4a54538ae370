import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.harness import Server, metric, refused, until

MIB = 2**20


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """A production server with small limits."""
    db = tmp_path_factory.mktemp("keyed") / "keyed.db"
    options = "--max-queued", 3, "--jobs", 1, "--allow-origin", "http://localhost:3000"
    env = {"STEPGRAPH_API_KEYS": "old-key, new-key"}
    with Server("serve", "graphs.py:steps", "--db", db, *options, env=env) as running:
        yield running


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 422),
    ],
    ids=str,
)
def test_a_web_page_cannot_drive_dev(dev, headers, status):
    with dev.http() as http:
        assert http.post("/threads", json={}, headers=headers).status_code == status


def test_a_key_is_needed_and_an_allowed_page_may_send_it(keyed):
    with keyed.http() as http:

        def status(**headers):
            return http.post("/threads", json={}, headers=headers).status_code

        assert status() == status(**{"x-api-key": "old"}) == status(Authorization="old-key") == 401
        assert status(**{"x-api-key": "old-key"}) == status(Authorization="Bearer new-key") == 200
        asking = {"Origin": "http://localhost:3000", "Access-Control-Request-Method": "POST"}
        allowed = http.options("/threads", headers=asking).headers["access-control-allow-origin"]
        assert allowed == "http://localhost:3000"
        assert status(Origin="http://localhost:3001", Authorization="Bearer new-key") == 403


def test_a_full_queue_refuses_runs_and_is_reported(keyed, folder):
    key = {"Authorization": "Bearer new-key"}
    with keyed.client(**key) as client, keyed.http(**key) as http:
        given = folder.steps("a", 1, hold=0)
        runs = [client.runs.create(None, "steps", input=given) for _ in range(3)]
        threads = client.threads.count()

        def one_too_many(_):
            with refused(429, "3 unfinished runs"):
                client.runs.create(None, "steps", input=given, on_completion="keep")

        with ThreadPoolExecutor(8) as pool:  # Refusals that share a transaction leave nothing.
            list(pool.map(one_too_many, range(32)))
        assert client.threads.count() == threads
        folder.wait_for("a0")
        assert metric(http, "stepgraph_runs_running") == 1
        assert metric(http, "stepgraph_runs_queued") == 2
        folder.open()
        until(lambda: metric(http, "stepgraph_run_seconds_count") == 3)
        assert client.runs.wait(None, "steps", input=given)["log"] == ["a0"]
    lines = [json.loads(line) for line in keyed.log.splitlines()]
    ended = {line["run_id"] for line in lines if line["message"] == "run ended"}
    assert ended >= {run["run_id"] for run in runs}
    assert "new-key" not in keyed.log


def test_the_api_page_loads_nothing_from_elsewhere(dev):
    with dev.http() as http:
        page = http.get("/docs").text
        assert "swagger-ui-bundle.js" in page
        assert "://" not in page


def test_a_slow_reader_neither_stalls_a_run_nor_fills_memory(dev):
    given = {"chunks": 1200, "size": MIB // 4}
    body = {"assistant_id": "flood", "input": given, "stream_mode": "custom"}
    with dev.client() as client, dev.http() as http:
        thread = client.threads.create()["thread_id"]
        before = metric(http, "process_resident_memory_bytes")
        with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as unread:
            until(lambda: client.runs.list(thread, status="success"))
            assert metric(http, "process_resident_memory_bytes") - before < 100 * MIB
            streamed = unread.read()
    assert b"event: gap" in streamed
    assert b"data: [1199," in streamed


def test_a_webhook_is_tried_until_it_is_taken(client, receiver):
    port, calls = receiver
    hook = f"http://127.0.0.1:{port}/done"
    run = client.runs.create(None, "echo", input={"text": "a"}, webhook=hook)
    until(lambda: len(calls) == 2)
    for path, header, body in calls:
        assert (path, header, body["run_id"]) == ("/done", "hello", run["run_id"])
        assert (body["status"], body["values"]["out"]) == ("success", "A")


def test_webhooks_go_only_where_the_config_allows(dev, keyed, receiver):
    port, calls = receiver
    with dev.client() as client:
        for hook in f"http://localhost:{port}", f"http://127.0.0.1@localhost:{port}", "/done":
            with refused(422, "webhook"):
                client.runs.create(None, "echo", input={}, webhook=hook)
    with keyed.client(Authorization="Bearer new-key") as client, refused(422, "allowed_domains"):
        client.runs.create(None, "steps", input={}, webhook=f"http://127.0.0.1:{port}")
    assert calls == []
