"""With a `langgraph_sdk.Auth`, what one user has does not exist for another."""

from contextlib import ExitStack
from uuid import uuid4

import pytest

from stepgraph.checkpoint.interchange import export_threads
from stepgraph.checkpoint.memory import InMemorySaver
from tests.server.app.graphs import approval
from tests.server.harness import Server, refused, until

UNIMPORTED = ["to-run", "to-create", "to-read", "to-search"]


def write_langgraphs_tables(db):
    """Leave threads of Ann's that no saver of ours has read yet."""
    saver = InMemorySaver()
    for thread in UNIMPORTED:
        config = {"configurable": {"thread_id": thread}, "metadata": {"owner": "ann", "old": 1}}
        approval.copy({"checkpointer": saver}).invoke({"order": "secret"}, config)
    export_threads(saver, db)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def guarded(request, tmp_path_factory):
    with ExitStack() as stack:
        db = tmp_path_factory.mktemp("auth") / "auth.db"
        if request.param == "postgres":
            db = stack.enter_context(request.getfixturevalue("postgres_server").database())
        write_langgraphs_tables(db)
        yield stack.enter_context(Server("serve", "--config", "guarded.json", "--db", db))


def user(name):
    @pytest.fixture(scope="module")
    def connected(guarded):
        with guarded.client(Authorization=f"Bearer {name}") as client:
            yield client

    return connected


ann, bob, guest = user("ann"), user("bob"), user("guest")


def test_a_thread_is_its_owners_before_it_is_imported(ann, bob):
    """This comes first, because any search imports them all."""
    with refused(404):
        bob.runs.wait("to-run", "approval", input={"order": "mine"}, if_not_exists="create")
    with refused(409):
        bob.threads.create(thread_id="to-create", if_exists="do_nothing")
    assert ann.threads.get_state("to-read")["values"]["order"] == "secret"
    assert {each["thread_id"] for each in ann.threads.search(metadata={"old": 1})} == {*UNIMPORTED}
    assert bob.threads.search(ids=UNIMPORTED) == []


def test_every_route_but_health_needs_a_user(guarded):
    with guarded.http() as http:
        paths = http.get("/openapi.json").json()["paths"]
        statuses = {
            (method, path): http.request(method, path.replace("{", "").replace("}", ""), json={})
            for path, methods in paths.items()
            for method in methods
        }
    assert len(statuses) > 50
    assert {key[1] for key, reply in statuses.items() if reply.status_code != 401} == {
        "/ok",
        "/info",
    }


def test_a_handler_may_refuse_outright(guest):
    with refused(403):
        guest.threads.create()


def test_no_route_reaches_anothers_thread(guarded, ann):
    thread = ann.threads.create()["thread_id"]
    ann.runs.wait(thread, "approval", input={"order": "secret"})
    [run], before = ann.runs.list(thread), ann.threads.get_state(thread)
    names = {"thread_id": thread, "run_id": run["run_id"], **before["checkpoint"]}
    body = {"assistant_id": "approval", "command": {"resume": "yes"}, "schedule": "* * * * *"}
    body |= {"metadata": {"owner": "bob"}, "if_not_exists": "create", "values": {}, **names}
    with guarded.http(Authorization="Bearer bob") as http:
        replies = {
            (method, path): http.request(method, path.format(**names), json=body).status_code
            for path, methods in http.get("/openapi.json").json()["paths"].items()
            for method in methods
            if "{thread_id}" in path
        }
    assert len(replies) > 20
    assert {route: status for route, status in replies.items() if status != 404} == {}
    assert ann.threads.get_state(thread) == before


def test_routes_that_name_no_thread_do_not_reach_it_either(ann, bob, folder):
    thread = ann.threads.create()["thread_id"]
    run = ann.runs.create(thread, "steps", input=folder.steps("a", 1, hold=0))["run_id"]
    assert bob.threads.search(ids=[thread], metadata={"owner": "ann"}) == []
    assert bob.threads.search(values={"tag": "a"}) == []
    assert bob.threads.prune([thread]) == {"pruned_count": 0}
    bob.runs.cancel_many(status="all")
    with refused(404):
        bob.runs.create_batch([{"assistant_id": "steps", "thread_id": thread}])
    with refused(409):
        bob.threads.create(thread_id=thread, if_exists="do_nothing")
    own = bob.threads.create()["thread_id"]
    with refused(404):
        bob.runs.get(own, run)
    assert bob.threads.get_state(own, {"thread_id": thread})["values"] == {}
    folder.open()
    assert ann.runs.join(thread, run)["log"] == ["a0"]


def test_a_stateless_run_and_its_key_are_private(ann, bob):
    def start(client):
        return client.runs.create(None, "mirror", input={}, headers={"Idempotency-Key": "same"})

    hers, his = start(ann), start(bob)
    assert hers["run_id"] != his["run_id"]
    assert ann.runs.join(hers["thread_id"], hers["run_id"])["seen"]["user"] == "ann"
    with refused(404):
        bob.runs.join(hers["thread_id"], hers["run_id"])


def test_a_graph_knows_its_user_and_no_record_shows_their_token(ann):
    thread = ann.threads.create(metadata={"owner": "bob"})["thread_id"]
    forged = {"configurable": {"langgraph_auth_user_id": "bob"}}
    modes = ["debug", "events", "values"]
    parts = list(ann.runs.stream(thread, "mirror", input={}, config=forged, stream_mode=modes))
    seen = ann.threads.get(thread)["values"]["seen"]
    assert seen["user"] == seen["configurable"]["langgraph_auth_user_id"] == "ann"
    assert "token-of" not in repr([parts, ann.runs.list(thread), ann.threads.get_history(thread)])


def test_assistants_are_private_and_the_graphs_own_are_shared(ann, bob):
    hers = ann.assistants.create("mirror", context={"model": "secret"})["assistant_id"]
    assert {each["name"] for each in bob.assistants.search()} == {"approval", "mirror", "steps"}
    for attempt in (
        lambda: bob.assistants.get(hers),
        lambda: bob.assistants.get_versions(hers),
        lambda: bob.assistants.update(hers, name="mine"),
        lambda: bob.assistants.delete(hers),
        lambda: bob.runs.wait(None, hers, input={}),
    ):
        with refused(404):
            attempt()
    with refused(404):
        bob.assistants.update("mirror", context={"model": "for all"})


def test_a_cron_is_private_and_runs_as_its_owner(ann, bob):
    thread = ann.threads.create()["thread_id"]
    cron = ann.crons.create_for_thread(thread, "mirror", schedule="* * * * * *", input={})[
        "cron_id"
    ]
    assert bob.crons.search() == []
    with refused(404):
        bob.crons.delete(cron)
    assert until(lambda: ann.threads.get_state(thread)["values"])["seen"]["user"] == "ann"
    ann.crons.delete(cron)


def test_store_items_are_private(ann, bob):
    key = uuid4().hex
    ann.store.put_item(["notes"], key, {"a": 1})
    assert ann.store.get_item(["notes"], key)["value"] == {"a": 1}
    assert bob.store.get_item(["notes"], key) is bob.store.get_item(["ann", "notes"], key) is None
    assert bob.store.search_items([])["items"] == bob.store.list_namespaces()["namespaces"] == []
    bob.store.delete_item(["notes"], key)
    assert len(ann.store.search_items(["notes"])["items"]) == 1
