"""`@auth.on.store` handlers cover the store that a served graph uses."""

import shutil
from uuid import uuid4

import pytest
from langgraph_sdk import Auth

from stepgraph.store import open_store
from tests.server.harness import until
from tests.server.local import run, serving
from tests.server.test_format import FIXTURES

WAYS = ["in_thread", "blocking_the_loop", "awaited", "in_tool", "in_subgraph"]


@pytest.mark.parametrize("way", WAYS)
def test_a_run_sees_only_its_users_items(ann, bob, way):
    key = uuid4().hex

    def visit(client, note, way=way):
        given = {"way": way, "key": key, "note": note}
        return client.runs.wait(None, "memories", input=given).get("found")

    visit(ann, "hers")
    his = visit(bob, "his")
    assert (his["got"], his["searched"]) == (None, [])
    assert set(his["first_labels"]) <= {"bob"}
    visit(bob, "", "forget")
    assert visit(ann, "again") == {"got": "hers", "searched": ["hers"], "first_labels": ["ann"]}
    assert ann.store.get_item(["memories"], key)["value"]["note"] == "again"


def test_a_cron_uses_its_owners_part(ann, bob):
    key = uuid4().hex
    given = {"way": "awaited", "key": key, "note": "tick"}
    cron = ann.crons.create("memories", schedule="* * * * * *", input=given)
    try:
        until(lambda: ann.store.get_item(["memories"], key))
    finally:
        ann.crons.delete(cron["cron_id"])
    assert bob.store.get_item(["memories"], key) is None


def auth_with(**handlers):
    auth = Auth()

    @auth.authenticate
    async def identify(authorization):
        return authorization

    for resource, handler in handlers.items():
        (auth.on if resource == "everything" else getattr(auth.on, resource))(handler)
    return auth


async def confine(ctx, value):
    value["namespace"] = (ctx.user.identity, *value["namespace"])


async def deny(ctx, value):
    return False


async def own(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


def visit(http, user, way="in_thread"):
    return run(http, "memories", {"way": way, "key": "k", "note": user}, user=user)


@pytest.mark.parametrize("way", ["in_thread", "awaited"])
@pytest.mark.parametrize("handler", [deny, own])
async def test_a_store_handler_that_denies_or_filters_fails_the_run(handler, way):
    async with serving(auth=auth_with(store=handler)) as http:
        assert (await visit(http, "ann", way))["__error__"]["error"] == "HTTPException"


async def test_a_catch_all_owner_filter_leaves_the_namespaces_to_the_graph():
    async with serving(auth=auth_with(everything=own)) as http:
        await visit(http, "ann")
        assert (await visit(http, "ann"))["found"]["got"] == "ann"


async def test_a_database_of_format_1_keeps_its_rule_until_it_is_switched(tmp_path, caplog):
    db, auth = shutil.copy(FIXTURES / "format-1.db", tmp_path), auth_with(store=confine)
    async with serving(auth=auth, db=db) as http:
        await visit(http, "ann")
    assert "--isolate-store" in caplog.text
    async with serving(auth=auth, db=db) as http:
        assert (await visit(http, "ann"))["found"]["got"] == "ann"

    with open_store(db) as store:
        item = store.get(("memories",), "k")
        store.put(("ann", *item.namespace), item.key, item.value)

    caplog.clear()
    for flag, earlier in (True, None), (False, "bob"):
        async with serving(auth=auth, db=db, isolate_store=flag) as http:
            assert (await visit(http, "bob"))["found"]["got"] == earlier
            assert (await visit(http, "ann"))["found"]["got"] == "ann"
    assert "--isolate-store" not in caplog.text
