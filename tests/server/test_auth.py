"""With a `langgraph_sdk.Auth`, what one user has does not exist for another."""

import json
from uuid import uuid4

from tests.server.conftest import UNIMPORTED
from tests.server.harness import APP, refused, until


def test_a_thread_is_its_owners_before_it_is_imported(ann, bob):
    """This comes first, because any search imports them all."""
    with refused(404):
        bob.runs.wait("to-run", "approval", input={"order": "mine"}, if_not_exists="create")
    with refused(409):
        bob.threads.create(thread_id="to-create", if_exists="do_nothing")
    assert ann.threads.get_state("to-read")["values"]["order"] == "secret"
    assert {each["thread_id"] for each in ann.threads.search(metadata={"old": 1})} == {*UNIMPORTED}
    assert bob.threads.search(ids=UNIMPORTED) == []


def test_a_handler_may_refuse_outright(guest):
    for attempt in (
        guest.threads.create,
        lambda: guest.assistants.get("mirror"),
        lambda: guest.assistants.get_graph("mirror"),
        lambda: guest.assistants.get_schemas("mirror"),
    ):
        with refused(403):
            attempt()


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
    served = set(json.loads((APP / "guarded.json").read_bytes())["graphs"])
    assert {each["name"] for each in bob.assistants.search()} == served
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
    assert bob.store.search_items(["notes"])["items"] == []
    assert {each[0] for each in bob.store.list_namespaces()["namespaces"]} <= {"bob"}
    bob.store.delete_item(["notes"], key)
    assert len(ann.store.search_items(["notes"])["items"]) == 1
