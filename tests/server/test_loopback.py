"""`get_client()` with no URL, and `langgraph_sdk.cache`, inside a served graph."""

import asyncio
from base64 import b64encode
from contextlib import ExitStack
from datetime import timedelta
from uuid import uuid4

import httpx
import pytest
from pydantic import BaseModel

from stepgraph.graph import START, StateGraph
from stepgraph.server.loopback.cache import cache_get, cache_set, swr
from stepgraph.server.loopback.transport import LoopbackTransport
from tests.server.app.tenants import KEYS, encryption_with
from tests.server.harness import Server
from tests.server.local import run, serving

NEVER, HOUR = timedelta(0), timedelta(hours=1)


def errand(client, job, on=None, **given):
    return client.runs.wait(on, "errand", input={"job": job, "given": given})["result"]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def one_slot(request, tmp_path_factory):
    """A client of a server that has one job slot, and an API key that its graphs do not know."""
    with ExitStack() as stack:
        db = tmp_path_factory.mktemp("loopback") / "a.db"
        if request.param == "postgres":
            db = stack.enter_context(request.getfixturevalue("postgres_server").database())
        arguments = ["agents.py:errand", "--db", db, "--jobs", 1]
        server = stack.enter_context(Server("serve", *arguments, env={"STEPGRAPH_API_KEYS": "k"}))
        yield stack.enter_context(server.client(Authorization="Bearer k"))


def test_runs_that_wait_for_runs_need_no_free_slot(one_slot):
    threads = [one_slot.threads.create()["thread_id"] for _ in range(3)]
    nest = {"job": "nest", "given": {"levels": 3}}
    runs = [one_slot.runs.create(each, "errand", input=nest) for each in threads]
    results = [one_slot.runs.join(each["thread_id"], each["run_id"])["result"] for each in runs]
    assert results == [[[["bottom"]]]] * 3


def test_a_run_that_polls_another_needs_no_free_slot(one_slot):
    thread = errand(one_slot, "poll")
    assert errand(one_slot, "nest", thread, levels=1) == ["bottom"]


def test_a_run_queues_another_on_its_own_thread_but_cannot_wait_for_it(one_slot):
    thread = one_slot.threads.create()["thread_id"]
    following = errand(one_slot, "follow_up", thread, method="create")
    assert one_slot.runs.join(thread, following)["result"] == "bottom"
    assert [(x["status"], x["attempt"]) for x in one_slot.runs.list(thread)] == [("success", 1)] * 2
    with pytest.raises(Exception, match="cannot wait for a new run on its own thread"):
        errand(one_slot, "follow_up", thread, method="wait")


def test_a_stream_arrives_as_it_is_written_even_in_a_worker(client, folder):
    assert errand(client, "relay", folder=str(folder.path)) == "One moment. Done."


@pytest.mark.parametrize("job", ["read", "read_from_another_loop"])
def test_a_graph_calls_as_its_runs_user(ann, bob, job):
    thread = errand(ann, "poll")
    assert errand(ann, job, thread=thread)["owner"] == "ann"
    with pytest.raises(Exception, match="There is no thread"):
        errand(bob, job, thread=thread)


def test_what_a_graph_stores_is_encrypted_for_its_runs_tenant(tmp_path):
    async def make_thread(state):
        http = httpx.AsyncClient(transport=LoopbackTransport(), base_url="http://api")
        await http.post("/threads", json={"thread_id": "inner", "metadata": {"by": "ann"}})

    def served(**options):
        graphs = {"maker": StateGraph(dict).add_node(make_thread).add_edge(START, "make_thread")}
        objects = {"handlers": encryption_with("blob", "json", **options)}
        config = {"encryption": {"path": "handlers"}}
        return serving(config, graphs=graphs, objects=objects, db=tmp_path / "a.db")

    async def scenario():
        async with served() as http:
            http.headers["X-Encryption-Context"] = b64encode(b'{"tenant": "ann"}').decode()
            await run(http, "maker", {"a": 1})
        async with served(keys={"ann": KEYS["ann"]}) as http:
            return (await http.get("/threads/inner")).json()

    assert asyncio.run(scenario())["metadata"] == {"by": "ann"}


def test_the_cache_outlives_a_run(client):
    key = uuid4().hex
    assert [errand(client, "count", key=key) for _ in "ab"] == [[1, 1, "miss"], [2, 1, "fresh"]]


class Plan(BaseModel):
    number: int


def test_swr_loads_once_serves_stale_values_and_can_be_overruled():
    async def scenario():
        key, loads, may_load = uuid4().hex, [], asyncio.Semaphore(1)

        async def load():
            async with may_load:
                loads.append(Plan(number=len(loads) + 1))
                return loads[-1]

        async def get(fresh_for, max_age=HOUR):
            return await swr(key, load, fresh_for=fresh_for, max_age=max_age, model=Plan)

        together = await asyncio.gather(get(HOUR), get(HOUR))
        assert [(each.value.number, each.status) for each in together] == [(1, "miss")] * 2
        async with may_load:
            stale = await get(NEVER)
            assert (stale.value.number, stale.status) == (1, "stale")
            await stale.mutate(Plan(number=50))
        while len(loads) < 2:
            await asyncio.sleep(0)
        assert (await get(HOUR)).value.number == 50
        assert (await stale.mutate()).number == 3
        expired = await get(NEVER, max_age=NEVER)
        assert (expired.value.number, expired.status) == (4, "expired")

    asyncio.run(scenario())


def test_the_cache_is_bounded_in_time_and_size(monkeypatch):
    async def scenario():
        await cache_set("brief", 1, timedelta(microseconds=1))
        await asyncio.sleep(0.02)
        assert await cache_get("brief") is None
        for key in "abac":
            await cache_set(key, "x" * 4000)
        assert [key for key in "abc" if await cache_get(key)] == ["a", "c"]
        with pytest.raises(ValueError, match="larger than the whole cache"):
            await cache_set("a", "x" * 20_000)
        with pytest.raises(TypeError, match="not JSON"):
            await cache_set("a", object())

    monkeypatch.setattr("stepgraph.server.loopback.cache._entries.max_bytes", 10_000)
    asyncio.run(scenario())
