"""With encryption handlers or the AES key, what users send is not in the database as plain text."""

import asyncio
import json
import sqlite3
from base64 import b64encode
from contextlib import asynccontextmanager, closing

import httpx
import psycopg
import pytest
from langgraph_sdk.client import LangGraphClient

from stepgraph.graph import START, StateGraph
from stepgraph.server.errors import SetupError
from stepgraph.server.loopback.transport import LoopbackTransport
from tests.server.app import waits
from tests.server.app.auth import auth
from tests.server.app.tenants import KEYS, encryption_with
from tests.server.harness import APP, Server, refused
from tests.server.local import GRAPHS, run, serving

SECRET = "only-ann-knows"
ANN, BOB = ({"Authorization": f"Bearer {name}"} for name in ("ann", "bob"))


def tables_with(text, db):
    """Name the tables in which some value holds a text."""
    if str(db).startswith("postgresql:"):
        connection = psycopg.connect(db)
        listing = (
            "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname !~ '^(pg_|inf)'"
        )
    else:
        connection = sqlite3.connect(db)
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    with closing(connection):
        names = [name for (name,) in connection.execute(listing).fetchall()]
        return {
            n for n in names if text in repr(connection.execute(f"SELECT * FROM {n}").fetchall())
        }


async def leave_secrets(client, metadata):
    """Put the secret wherever a client can."""
    settings = {"context": {"a": SECRET}, "config": {"configurable": {"b": SECRET}}}
    settings["metadata"] = metadata
    await client.threads.create(thread_id="t", metadata=metadata)
    await client.assistants.create("approval", assistant_id="mine", **settings)
    await client.crons.create("mine", schedule="0 0 1 1 *", input={"order": SECRET}, **settings)
    parts = [p async for p in client.runs.stream("t", "mine", input={"order": SECRET}, **settings)]
    assert SECRET in str(parts)
    await client.runs.wait("t", "mine", command={"resume": SECRET})
    await client.runs.wait(None, "memories", input={"way": "in_thread", "key": "k", "note": SECRET})
    await client.store.put_item(["memories"], "other", {"note": "other"})


async def read_secrets(client, metadata):
    [thread] = await client.threads.search()
    assert thread["values"]["log"] == [SECRET, "paid"]
    assert thread["metadata"].items() >= metadata.items()
    assert (await client.runs.list("t"))[1]["kwargs"]["input"] == {"order": SECRET}
    assert (await client.assistants.get("mine"))["context"] == {"a": SECRET}
    assert (await client.crons.search())[0]["payload"]["input"] == {"order": SECRET}
    found = await client.store.search_items(["memories"], filter={"note": SECRET})
    assert [each["key"] for each in found["items"]] == ["k"]


@asynccontextmanager
async def served(db, handlers=None, headers=ANN, auth=auth, **config):
    config["encryption"] = handlers and {"path": "handlers"}
    async with serving(config, objects={"handlers": handlers}, auth=auth, db=db) as http:
        http.headers.update(headers)
        yield LangGraphClient(http)


@pytest.mark.parametrize("kinds", ["", "blob", "json", "blob json"], ids=lambda each: each or "aes")
async def test_no_plain_text_is_left(kinds, tmp_path, monkeypatch):
    db, handlers = tmp_path / "a.db", kinds and encryption_with(*kinds.split())
    metadata = {"note": SECRET if "json" in kinds else "searchable"}
    if not kinds:
        monkeypatch.setenv("LANGGRAPH_AES_KEY", "sixteen byte key")
    async with served(db, handlers or None) as client:
        await leave_secrets(client, metadata)
    assert tables_with(SECRET, db) == tables_with("token-of", db) == set()
    async with served(db, handlers or None) as client:
        await read_secrets(client, metadata)


async def test_waits_events_tracebacks_and_the_studios_edits_leave_none_either(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "sixteen byte key")
    db, settings = tmp_path / "a.db", {"context": {"a": SECRET}}
    settings["config"] = {"configurable": {"b": SECRET}}

    def fail(state):
        raise ValueError(SECRET)

    graphs = {
        "waits": waits.graph,
        "fails": StateGraph(dict).add_node(fail).add_edge(START, "fail"),
    }
    async with serving(graphs=GRAPHS | graphs, auth=auth, db=db, is_dev=True) as http:
        http.headers.update(ANN | {"x-team": SECRET})
        client = LangGraphClient(http)
        inputs = {"waits": {"kind": "event"}, "fails": {}, "approval": {"order": "A"}}
        for name, given in inputs.items():
            options = {"if_not_exists": "create", "raise_error": False, **settings}
            await client.runs.wait(name, name, input=given, **options)
        event = {"name": "unheard", "payload": SECRET}
        (await http.post("/threads/waits/events", json=event)).raise_for_status()
        await client.threads.copy("waits")
        view = (await http.get("/studio/api/threads/view?thread=fails")).json()
        assert SECRET in view["failure"]["traceback"]
        fork = {"thread": "approval", "settings": {"assistant": "approval", **settings}}
        state = await client.threads.get_state("approval")
        fork["checkpoint"] = state["checkpoint"]["checkpoint_id"]
        fork["change"] = {"fields": {"order": {"value": SECRET}}}
        (await http.post("/studio/api/threads/runs/fork", json=fork)).raise_for_status()
    assert "stepgraph_server_waits" in tables_with("waits", db)
    assert tables_with(SECRET, db) == tables_with("token-of", db) == set()


@pytest.mark.parametrize("had_key", [False, True])
async def test_what_was_stored_before_still_opens(had_key, tmp_path, monkeypatch):
    db = tmp_path / "a.db"
    if had_key:
        monkeypatch.setenv("LANGGRAPH_AES_KEY", "sixteen byte key")
    async with served(db) as client:
        await leave_secrets(client, {"a": 1})
    assert len(tables_with(SECRET, db)) >= 5 or had_key
    async with served(db, encryption_with("blob", "json")) as client:
        await read_secrets(client, {"a": 1})
        assert (await client.runs.wait("t", "mine", input={"order": "B"}))["order"] == "B"


async def test_each_tenant_has_their_key_and_a_lost_one_harms_no_other(tmp_path):
    db = tmp_path / "a.db"

    def as_tenant(name):
        return {"X-Encryption-Context": b64encode(json.dumps({"tenant": name}).encode()).decode()}

    async def visit(client, name):
        headers, given = as_tenant(name), {"text": name}
        await client.threads.create(thread_id=name, metadata={"by": name}, headers=headers)
        await client.runs.wait(name, "echo", input=given, headers=headers)

    async with served(db, encryption_with("blob", "json"), auth=None) as client:
        await asyncio.gather(visit(client, "ann"), visit(client, "bob"))
        with refused(422, "X-Encryption-Context"):
            await client.threads.create(headers={"X-Encryption-Context": "?"})
    without_bobs = encryption_with("blob", "json", keys={"ann": KEYS["ann"]})
    async with served(db, without_bobs, auth=None) as client:
        await client.threads.prune(["ann"], strategy="keep_latest")
        found = {each["thread_id"]: each for each in await client.threads.search()}
        assert (found["ann"]["values"]["out"], found["ann"]["metadata"]["by"]) == ("ANN", "ann")
        assert found["bob"]["values"] is None
        await client.threads.delete("bob")


async def test_a_graph_that_calls_its_own_server_stays_in_its_context():
    async def call(state):
        async with httpx.AsyncClient(transport=LoopbackTransport(), base_url="http://api") as own:
            await LangGraphClient(own).store.put_item(["notes"], "k", {"a": SECRET})

    graphs = {"g": StateGraph(dict).add_node(call).add_edge(START, "call")}
    options = {"objects": {"keys": encryption_with("blob")}, "auth": auth, "graphs": graphs}
    async with serving({"encryption": "keys"}, **options) as http:
        assert "__error__" not in await run(http, "g", user="Bearer ann")
        found = await http.get("/store/items?namespace=notes&key=k", headers=ANN)
    assert found.json()["value"] == {"a": SECRET}


async def test_a_client_cannot_pass_its_data_off_as_ciphertext():
    async with serving() as http:
        reply = await http.post("/threads", json={"metadata": {"__stepgraph_encrypted__": {}}})
    assert reply.status_code == 422


@pytest.mark.parametrize(
    ("handlers", "config", "words"),
    [
        (object(), {}, "must name an Encryption"),
        (encryption_with(), {}, "has no handlers"),
        (encryption_with("blob"), {"store": {"path": "own"}}, "cannot cover what store.path"),
    ],
)
async def test_encryption_that_would_not_work_stops_the_start(handlers, config, words):
    with pytest.raises(SetupError, match=words):
        async with served(":memory:", handlers, **config):
            pass


async def test_on_postgres_stream_events_are_encrypted_too(postgres_url, tmp_path):
    config = json.loads((APP / "guarded.json").read_text()) | {
        "encryption": "./tenants.py:encryption"
    }
    (tmp_path / "c.json").write_text(json.dumps(config).replace('"./', f'"{APP.as_posix()}/'))
    with Server("serve", "--config", tmp_path / "c.json", "--db", postgres_url) as server:
        async with server.async_client() as client:
            client.http.client.headers.update(ANN)
            await leave_secrets(client, {"note": SECRET})
            await read_secrets(client, {"note": SECRET})
        assert "public.stepgraph_server_events" in tables_with("values", postgres_url)
        assert tables_with(SECRET, postgres_url) == set()
