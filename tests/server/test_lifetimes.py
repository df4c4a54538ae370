"""Threads that expire: by `checkpointer.ttl`, or by a `ttl` of their own."""

import asyncio
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from langgraph_sdk.client import LangGraphClient

from tests.server.harness import PATIENCE, until
from tests.server.local import serving

BRIEF = 0.005  # Minutes.


@asynccontextmanager
async def served(tmp_path, **ttl):
    async with serving({"checkpointer": {"ttl": ttl}}, db=tmp_path / "a.db") as http:
        yield LangGraphClient(http)


async def eventually(read, expected):
    async with asyncio.timeout(PATIENCE):
        while await read() != expected:
            await asyncio.sleep(0.05)


def use(client, thread):
    return client.runs.wait(thread, "echo", input={"text": "a"}, if_not_exists="create")


async def test_the_default_covers_new_threads_and_spares_those_from_before(tmp_path):
    async with served(tmp_path) as client:
        await use(client, "old")
    async with served(tmp_path, default_ttl=BRIEF) as client:
        await use(client, "old")
        await client.threads.create(thread_id="own", ttl=60)
        await client.threads.create()
        await client.threads.copy("old")
        await use(client, "made by a run")
        await eventually(client.threads.count, 2)
        assert {each["thread_id"] for each in await client.threads.search()} == {"old", "own"}


async def test_the_sweep_keeps_to_its_limit_and_interval(tmp_path):
    async with served(tmp_path, default_ttl=BRIEF, sweep_interval_minutes=60) as client:
        for _ in range(3):
            await client.threads.create()
    await asyncio.sleep(BRIEF * 60)
    async with served(tmp_path, sweep_limit=2, sweep_interval_minutes=60) as client:
        await eventually(client.threads.count, 1)
        await asyncio.sleep(1.2)  # Without the interval, a sweep comes each second.
        assert await client.threads.count() == 1


def test_keep_latest_leaves_the_thread_with_its_last_state(client):
    thread = client.threads.create(ttl={"ttl": BRIEF, "strategy": "keep_latest"})["thread_id"]
    client.runs.wait(thread, "echo", input={"text": "a"})
    until(lambda: len(client.threads.get_history(thread)) == 1)
    assert client.threads.get(thread)["values"]["out"] == "A"


def test_the_lifetime_is_shown_when_asked_for(client, thread):
    assert "ttl" not in client.threads.get(thread, include=["ttl"])
    client.threads.update(thread, metadata={}, ttl={"ttl": 90, "strategy": "keep_latest"})
    assert "ttl" not in client.threads.get(thread)
    found = client.threads.get(thread, include=["ttl"])
    expires_at, updated_at = map(
        datetime.fromisoformat, (found["ttl"].pop("expires_at"), found["updated_at"])
    )
    assert found["ttl"] == {"strategy": "keep_latest", "ttl_minutes": 90}
    assert expires_at - updated_at == timedelta(minutes=90)
