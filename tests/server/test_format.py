"""A database that any format of the server wrote stays usable, whatever changes.

`python -m tests.server.test_format` writes the fixtures of the current format. Run it only while
that format is unreleased. The fixtures of released formats never change. Those for Postgres leave
out the queue, whose tables are DBOS's.
"""

import asyncio
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langgraph_sdk.client import LangGraphClient

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.server.records.formats import SQLITE_FORMATS
from tests.checkpoint.format_one import dump_postgres
from tests.checkpoint.raw import execute
from tests.server.app import waits
from tests.server.app.auth import auth
from tests.server.harness import PATIENCE, Server, refused
from tests.server.local import serving
from tests.services import Postgres

FIXTURES = Path(__file__).parent / "fixtures"
KEY = {"Idempotency-Key": "first"}
ANN, BOB = ({"Authorization": f"Bearer {name}"} for name in ("ann", "bob"))
TOKENS = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


def reply(state):
    message = AIMessage("Hi", usage_metadata=TOKENS, response_metadata={"model_name": "small"})
    return {"messages": message}


GRAPHS = {
    "waits": waits.graph,
    "chat": StateGraph(MessagesState).add_node(reply).add_edge(START, "reply"),
}


async def write(db):
    """Leave a run with usage, a thread that waits for its second event, and one that sleeps."""
    async with serving(graphs=GRAPHS, auth=auth, db=db) as http:
        http.headers.update(ANN)
        client, ttl = LangGraphClient(http), {"ttl": 5_000_000, "strategy": "keep_latest"}
        for name in "spent", "waiting", "sleeping":
            await client.threads.create(thread_id=name, metadata={"name": name}, ttl=ttl)
        await client.runs.wait("spent", "chat", input={"messages": "Hello"})
        await http.post("/threads/waiting/events", json={"name": "paid", "payload": 1, "id": "a"})
        await client.runs.wait("waiting", "waits", input={"kind": "event"}, context={"zone": "EU"})
        await client.runs.wait("sleeping", "waits", input={"kind": "sleep", "seconds": 5})
    assert len(execute(db, "SELECT 1 FROM stepgraph_server_waits WHERE woken = 0")) == 2


def write_fixtures():
    fixture = FIXTURES / f"format-{len(SQLITE_FORMATS)}.db"
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(write(db := f"{scratch}/a.db"))
        fixture.unlink(missing_ok=True)
        execute(db, "PRAGMA journal_mode = DELETE")
        execute(db, "PRAGMA page_size = 512")
        execute(db, "VACUUM INTO ?", str(fixture))
    with Postgres() as server, server.database() as url:
        asyncio.run(write(url))
        fixture.with_suffix(".sql").write_text(
            dump_postgres(server, url, "--exclude-schema=*dbos*")
        )


@pytest.fixture(params=["sqlite", "postgres"])
def restored(request, tmp_path):
    """Returns the address of a new database that holds a format's fixture."""

    def restore(number):
        if request.param == "sqlite":
            return shutil.copy(FIXTURES / f"format-{number}.db", tmp_path)
        dump = (FIXTURES / f"format-{number}.sql").read_text()
        url = request.getfixturevalue("pgvector_url" if "EXTENSION" in dump else "postgres_url")
        execute(url, dump)
        return url

    return restore


def test_each_format_has_a_fixture():
    for number in range(1, len(SQLITE_FORMATS) + 1):
        stored = (FIXTURES / f"format-{number}.db").as_uri() + "?immutable=1"
        with closing(sqlite3.connect(stored, uri=True)) as db:
            assert ("server", number) in db.execute(
                "SELECT component, version FROM stepgraph_formats"
            )
        assert f"('server', {number})" in (FIXTURES / f"format-{number}.sql").read_text()


def test_format_1_is_served(restored):
    """It has one of each record, and runs that are done, failed, paused, under way and queued."""
    with Server("serve", "--db", restored(1)) as server, server.client() as client:
        queued, under_way = client.runs.list("busy")
        assert client.runs.join("busy", queued["run_id"])["log"] == ["a0", "a1", "b0"]
        assert client.runs.get("busy", under_way["run_id"])["attempt"] == 2
        assert {t["metadata"]["name"]: t["status"] for t in client.threads.search()} == {
            "done": "idle",
            "failed": "error",
            "paused": "interrupted",
            "busy": "idle",
        }
        assert client.runs.list("failed")[0]["error"]["message"] == "boom requested"
        assert client.runs.list("failed")[0]["usage"] is None
        assert [each["version"] for each in client.assistants.get_versions("loud")] == [2, 1]
        assert client.runs.wait("done", "loud", input={"text": "a"}, headers=KEY)["out"] == "a!"
        assert len(client.runs.list("done")) == 1
        assert client.crons.search()[0]["next_run_date"] == "2070-01-01T09:00:00+00:00"
        assert client.runs.wait("paused", "approval", command={"resume": 1})["log"] == [1, "paid"]
        with refused(409):
            client.runs.wait("paused", "approval", command={"resume": 1})


async def log_once_woken(client, thread):
    async with asyncio.timeout(PATIENCE):
        while not (log := (await client.threads.get_state(thread))["values"].get("log")):
            await asyncio.sleep(0.02)
    return log


async def test_format_2_is_served(restored):
    async with serving(graphs=GRAPHS, auth=auth, db=restored(2)) as http:
        http.headers.update(ANN)
        client = LangGraphClient(http)
        [run] = await client.runs.list("spent")
        assert run["usage"] == TOKENS | {"by_model": {"small": TOKENS}}
        ttl = (await http.get("/threads/spent?include=ttl")).json()["ttl"]
        assert ttl["strategy"] == "keep_latest"
        [found] = await client.threads.search(metadata={"name": "waiting"})
        assert (found["thread_id"], found["status"]) == ("waiting", "interrupted")
        assert await client.threads.search(headers=BOB) == []
        for event_id, is_new in ("a", False), ("b", True):
            event = {"name": "paid", "payload": 2, "id": event_id}
            assert (await http.post("/threads/waiting/events", json=event)).json()[
                "stored"
            ] is is_new
        payloads, user, _, context = await log_once_woken(client, "waiting")
        assert (payloads, user[0], context) == ([1, 2], "ann", {"zone": "EU"})
        assert (await log_once_woken(client, "sleeping"))[1][0] == "ann"


if __name__ == "__main__":
    write_fixtures()
