"""A history is sent as it is read, because it can be far larger than its thread."""

import asyncio
import json

import pytest

from stepgraph.server.routes.arrays import JsonArray

TEXT = "x" * 400_000


def test_a_history_of_several_chunks_arrives_whole(client, thread):
    for _ in range(2):
        client.runs.wait(thread, "echo", input={"text": TEXT})
    history = client.threads.get_history(thread)
    assert [each["metadata"]["step"] for each in history] == [4, 3, 2, 1, 0, -1]
    assert history[0]["values"] == {"text": TEXT, "out": TEXT.upper()}


async def respond(items, sent, leaves=False):
    async def receive():
        if not leaves:
            await asyncio.Future()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    await JsonArray(items)({"type": "http"}, receive, send)


async def test_items_are_read_only_as_they_are_sent_and_not_after_the_client_leaves():
    sent, read_after = [], []

    async def items():
        for _ in range(10):
            read_after.append(len(sent))
            yield TEXT

    await respond(items(), sent)
    assert json.loads(b"".join(message["body"] for message in sent[1:])) == [TEXT] * 10
    assert read_after == [0, 0, 0, 2, 2, 2, 3, 3, 3, 4]
    read_after.clear()
    await respond(items(), sent, leaves=True)
    assert len(read_after) == 3


@pytest.mark.parametrize(("before", "messages"), [(1, 0), (4, 2)])
async def test_an_error_never_leaves_a_complete_array(before, messages):
    sent = []

    async def items():
        for _ in range(before):
            yield TEXT
        raise LookupError

    with pytest.raises(LookupError):
        await respond(items(), sent)
    assert len(sent) == messages
    assert all(message["more_body"] for message in sent[1:])
