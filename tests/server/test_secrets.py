"""A project with the manual's auth, whose env file holds its database and its key."""

import json
import re
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.errors import StorageError
from tests.server.app.graphs import echo
from tests.server.harness import Server, refused, until

MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"
KEY = "sixteen byte key"
CONFIG = {
    "graphs": {"mine": "agent.py:mine"},
    "auth": "auth.py:auth",
    "env": ".env",
    "webhooks": {"url": {"allowed_domains": ["127.0.0.1"]}, "headers": {"X-Hook": "hello"}},
}
AGENT = """
from stepgraph.graph import START, StateGraph

def mine(runtime):
    name = runtime.ensure_user().identity
    return StateGraph(dict).add_node("a", lambda _: {"by": name}).add_edge(START, "a")
"""


def with_key(db):
    return open_saver(db, serde=EncryptedSerializer.from_pycryptodome_aes(key=KEY))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def db(request, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "sqlite":
            yield str(tmp_path_factory.mktemp("chosen") / "chosen.db")
        else:
            yield stack.enter_context(request.getfixturevalue("postgres_server").database())


@pytest.fixture(scope="module")
def ada(db, tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    auth = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[0]
    (root / "auth.py").write_text(auth)
    (root / "agent.py").write_text(AGENT)
    (root / "langgraph.json").write_text(json.dumps(CONFIG))
    (root / ".env").write_text(f"STEPGRAPH_DB={db}\nLANGGRAPH_AES_KEY={KEY}\n")
    with (
        Server("serve", cwd=root) as server,
        server.client(Authorization="Bearer example-token") as client,
    ):
        yield client


def test_the_env_file_chooses_the_database_and_encrypts_it(ada, db):
    thread = ada.threads.create()["thread_id"]
    assert ada.runs.wait(thread, "mine", input={}) == {"by": "ada@example.com"}
    config = {"configurable": {"thread_id": thread}}
    with with_key(db) as saver:
        assert "ada@example.com" in str(saver.get_tuple(config).checkpoint["channel_values"])
    with open_saver(db) as saver, pytest.raises(StorageError, match="encrypted"):
        saver.get_tuple(config)


def test_a_webhook_has_its_user_until_it_is_delivered(ada, db, receiver):
    port, calls = receiver
    ada.runs.create(None, "mine", input={}, webhook=f"http://127.0.0.1:{port}")
    until(lambda: len(calls) == 2)
    assert [body["values"] for _, _, body in calls] == [{"by": "ada@example.com"}] * 2
    with closing(psycopg.connect(db) if "://" in db else sqlite3.connect(db)) as raw:
        kept = "SELECT caller FROM stepgraph_server_runs"
        until(lambda: "ada" not in str(raw.execute(kept).fetchall()))


def test_the_manuals_store_handler_takes_an_email_address(ada):
    ada.store.put_item(["notes"], "k", {"a": 1})
    item = ada.store.get_item(["notes"], "k")
    assert (item["namespace"], item["value"]) == (["ada%40example%2Ecom", "notes"], {"a": 1})


def test_an_unreadable_thread_spoils_no_search(server, client):
    mark = {"graph_id": "echo", "mark": uuid4().hex}
    plain, locked = (client.threads.create(metadata=mark)["thread_id"] for _ in range(2))
    client.runs.wait(plain, "echo", input={"text": "a"})
    with with_key(server.db) as saver:
        graph = echo.copy({"checkpointer": saver})
        graph.update_state({"configurable": {"thread_id": locked}}, {"text": "b"}, "shout")
    found = {each["thread_id"]: each["values"] for each in client.threads.search(metadata=mark)}
    assert found == {plain: {"text": "a", "out": "A"}, locked: None}
    assert re.search(f"cannot be read.*{locked}.*encrypted", server.log)
    with refused(503):
        client.threads.get_state(locked)
    client.threads.delete(locked)
