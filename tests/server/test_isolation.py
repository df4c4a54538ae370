"""Every route in the server's table, against a stranger and against a second user.

A new route is tested without being named here. If it needs a body that `request_for` does not
give, or a path parameter that `annes_things` lacks, the test fails until that is added.
"""

import socket
from uuid import uuid4

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.server.app import ROUTERS
from tests.server.harness import PATIENCE, refused

SECRET = "only-ann-knows"
PUBLIC = {"/ok", "/info", "/studio", "/studio/", "/studio/static/{name}"}
ROUTES = sorted(
    (method, route.path)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
)
# The studio's routes take other requests, which `test_studio_access` makes.
GUARDED = [each for each in ROUTES if each[1] not in PUBLIC and not each[1].startswith("/studio")]


def annes_things(ann):
    """Make one record of each kind, all holding the secret, and return their ids."""
    thread = ann.threads.create(metadata={"note": SECRET})["thread_id"]
    assistant = ann.assistants.create("approval", name=SECRET)["assistant_id"]
    ann.runs.wait(thread, assistant, input={"order": SECRET})
    cron = ann.crons.create(assistant, schedule="0 0 1 1 *", input={"order": SECRET})
    ann.store.put_item(["private"], key := uuid4().hex, {"note": SECRET})
    return {
        "thread_id": thread,
        "run_id": ann.runs.list(thread)[0]["run_id"],
        "checkpoint_id": ann.threads.get_state(thread)["checkpoint"]["checkpoint_id"],
        "assistant_id": assistant,
        "cron_id": cron["cron_id"],
        "namespace": "private",
        "key": key,
    }


def as_she_sees_them(ann, ids):
    [cron] = ann.crons.search(assistant_id=ids["assistant_id"])
    return [
        ann.threads.get(ids["thread_id"]),
        ann.threads.get_history(ids["thread_id"]),
        ann.runs.list(ids["thread_id"]),
        ann.assistants.get(ids["assistant_id"]),
        cron | {"now": None},
        ann.store.get_item(["private"], ids["key"]),
    ]


def request_for(method, path, ids):
    """Return a valid request that names Ann's records wherever it can."""
    thread, checkpoint = ids["thread_id"], ids["checkpoint_id"]
    # On her thread a shared assistant is used, so that it is the thread that must be refused.
    assistant = "approval" if "{thread_id}" in path else ids["assistant_id"]
    run = {"assistant_id": assistant, "command": {"resume": "yes"}, "if_not_exists": "create"}
    item = {"namespace": ["private"], "key": ids["key"], "value": {}}
    body = ids | run | item | {"graph_id": "approval", "if_exists": "do_nothing", "version": 1}
    body |= {"ids": [thread], "thread_ids": [thread], "run_ids": [ids["run_id"]]}
    body |= {"schedule": "0 0 1 1 *", "name": "paid"}
    special = {"/runs/batch": [run | {"assistant_id": "approval", "thread_id": thread}]}
    start = {"id": 1, "method": "run.start", "params": run | {"assistant_id": "approval"}}
    special |= {"/threads/{thread_id}/commands": start}
    special |= {"/threads/{thread_id}/stream/events": {"channels": ["values"]}}
    special |= {x: {"jsonrpc": "2.0", "id": 1, "method": "tools/list"} for x in ("/mcp", "/mcp/")}
    query = {"after": checkpoint, "namespace": "private", "key": ids["key"]}
    query |= {"assistant_id": ids["assistant_id"]}
    return {
        "method": method,
        "url": path.format(**ids),
        "params": query,
        "json": special.get(path, body),
    }


def faults(http, method, path, ids):
    """List what is wrong with the answer that the second user gets."""
    with http.stream(**request_for(method, path, ids)) as reply:
        if reply.status_code in (400, 405, 406, 415, 422) or reply.status_code >= 500:
            return [f"{reply.status_code} before any guard: {reply.read()[:200]}"]
        if "{" in path and reply.status_code != 404:
            return [f"{reply.status_code} for her record"]
        return ["shows her data"] if SECRET.encode() in reply.read() else []


def test_only_the_public_routes_answer_a_stranger(guarded):
    with guarded.http() as http:
        described = http.get("/openapi.json").json()["paths"]
        answered = {
            path for method, path in ROUTES if http.request(method, path).status_code != 401
        }
    assert answered == PUBLIC
    assert described.keys() <= {path for _, path in ROUTES}


def test_no_route_shows_or_changes_what_is_anothers(guarded, ann):
    ids = annes_things(ann)
    before = as_she_sees_them(ann, ids)
    with guarded.http(Authorization="Bearer bob") as http:
        found = {route: faults(http, *route, ids) for route in GUARDED}
    assert {route: each for route, each in found.items() if each} == {}
    assert as_she_sees_them(ann, ids) == before


def test_the_same_requests_are_reported_when_nothing_stops_them(guarded, ann):
    """Ann passes every guard, so her own answers are what a route without one would give."""
    ids = annes_things(ann)
    with guarded.http(Authorization="Bearer ann") as http:
        assert faults(http, "POST", "/threads/search", ids) == ["shows her data"]
        assert faults(http, "POST", "/mcp", ids) == ["shows her data"]
        assert faults(http, "GET", "/store/items", ids) == ["shows her data"]
        assert faults(http, "GET", "/threads/{thread_id}/state", ids) == ["200 for her record"]


def test_a_stranger_is_refused_before_sending_a_body(guarded):
    head = b"POST /runs/wait HTTP/1.1\r\nHost: localhost\r\nContent-Length: 30000000\r\n\r\n"
    with socket.create_connection(("127.0.0.1", guarded.port), PATIENCE) as connection:
        connection.sendall(head)
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize("next_owner", ["ann", "bob"])
def test_a_threads_stream_ends_with_the_thread(guarded, bob, next_owner, request):
    thread, other = bob.threads.create()["thread_id"], request.getfixturevalue(next_owner)
    with (
        guarded.http(Authorization="Bearer bob") as http,
        http.stream("GET", f"/threads/{thread}/stream") as reply,
    ):
        bob.threads.delete(thread)
        other.threads.create(thread_id=thread)
        list(other.runs.stream(thread, "approval", input={"order": SECRET}))
        assert SECRET.encode() not in reply.read()


@pytest.mark.parametrize("route", ["stream", "stream/events"])
def test_the_next_owner_of_an_id_cannot_replay_its_earlier_events(guarded, ann, bob, route):
    thread = ann.threads.create()["thread_id"]
    list(ann.runs.stream(thread, "approval", input={"order": SECRET}))
    with open_saver(guarded.db) as saver:  # A script does not know of the server's events.
        saver.delete_thread(thread)
    bob.threads.create(thread_id=thread)
    list(bob.runs.stream(thread, "approval", input={"order": "his-own"}))
    method, body = (
        ("GET", None) if route == "stream" else ("POST", {"channels": ["values"], "since": 0})
    )
    with (
        guarded.http(Authorization="Bearer bob", **{"Last-Event-ID": "-"}) as http,
        http.stream(method, f"/threads/{thread}/{route}", json=body) as reply,
    ):
        first = next(line for line in reply.iter_lines() if '"order"' in line)
    assert "his-own" in first


@pytest.mark.parametrize("route", ["stream", "runs/{}/stream", "runs/{}/join"])
def test_a_response_ends_when_its_thread_is_given_away(guarded, ann, bob, folder, route):
    thread = bob.threads.create()["thread_id"]
    run = bob.runs.create(thread, "steps", input=folder.steps("late", 1, hold=0))["run_id"]
    with (
        guarded.http(Authorization="Bearer bob") as http,
        http.stream("GET", f"/threads/{thread}/{route.format(run)}") as reply,
    ):
        bob.threads.update(thread, metadata={"give_to": "ann"})
        folder.open()
        assert ann.runs.join(thread, run)["log"] == ["late0"]
        body = reply.read()
    assert b"late0" not in body
    assert b"no longer yours" in body
    with refused(404):
        bob.threads.get(thread)
