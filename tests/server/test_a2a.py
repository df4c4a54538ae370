"""`/a2a/{assistant}`, through the official client."""

import asyncio
import json
from base64 import b64encode
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_data_parts, get_text_parts, new_data_part
from a2a.types import TaskState
from a2a.utils import errors

from tests.server.app.tenants import encryption_with
from tests.server.harness import PATIENCE
from tests.server.local import serving

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def agent(server, name, streaming=False, **headers):
    async with httpx.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http:
        config = ClientConfig(httpx_client=http, streaming=streaming)
        yield await create_client(f"{server.url}/a2a/{name}", config)


def request(*said, at_once=False, **ids):
    parts = [types.Part(text=each) if isinstance(each, str) else each for each in said]
    message = types.Message(message_id=uuid4().hex, role=types.Role.ROLE_USER, parts=parts, **ids)
    configuration = types.SendMessageConfiguration(return_immediately=at_once)
    return types.SendMessageRequest(message=message, configuration=configuration)


async def send(client, *said, **options):
    [reply] = [each async for each in client.send_message(request(*said, **options))]
    return reply.task


def text_of(task):
    [artifact] = task.artifacts
    return "".join(get_text_parts(artifact.parts))


async def test_a_context_is_a_thread(server, client):
    async with agent(server, "support") as support:
        first = await send(support, "one")
        second = await send(support, "two", context_id=first.context_id)
        assert second.status.state == TaskState.TASK_STATE_COMPLETED
        assert text_of(second) == "You said: two"
        assert text_of(await support.get_task(types.GetTaskRequest(id=first.id))) == "You said: one"
    assert len(client.threads.get_state(first.context_id)["values"]["messages"]) == 4


async def test_a_reply_streams_as_it_is_written(server, folder):
    pieces, reply = [], ""
    async with agent(server, "support", streaming=True) as support:
        async for event in support.send_message(request(f"wait {folder.path}")):
            if event.HasField("artifact_update"):
                pieces += get_text_parts(event.artifact_update.artifact.parts)
                reply = reply + pieces[-1] if event.artifact_update.append else pieces[-1]
                folder.open()
    assert pieces[:3] == ["One ", "moment. ", "Done."]
    assert reply == "One moment. Done."
    assert event.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a_pause_requires_input_and_takes_one_answer(server):
    async with agent(server, "support") as support:
        task = await send(support, "refund A1")
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        [asked] = get_data_parts(task.status.message.parts)
        assert asked["interrupts"][0]["value"] == {"order": "A1"}
        done = await send(support, "yes", task_id=task.id)
        assert (done.id, text_of(done)) == (task.id, "You said: refunded A1")
        with pytest.raises(errors.UnsupportedOperationError, match="not waiting for input"):
            await send(support, "yes", task_id=task.id)


async def test_an_old_tasks_answer_does_not_reach_a_newer_question(dev):
    async with agent(dev, "support") as support:
        old = await send(support, "refund A1")
        new = await send(support, "refund A2", context_id=old.context_id)
        assert new.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        with pytest.raises(errors.UnsupportedOperationError, match="CANCELED"):
            await send(support, "yes", task_id=old.id)


async def test_a_task_is_followed_and_cancelled_from_another_connection(server, folder):
    async with agent(server, "support") as one, agent(server, "support", streaming=True) as other:
        task = await send(one, f"wait {folder.path}", at_once=True)
        async for event in other.subscribe(types.SubscribeToTaskRequest(id=task.id)):
            if get_text_parts(event.artifact_update.artifact.parts) == ["moment. "]:
                await one.cancel_task(types.CancelTaskRequest(id=task.id))
        assert event.status_update.status.state == TaskState.TASK_STATE_CANCELED


async def test_a_graph_without_messages_takes_and_gives_data(dev):
    async with agent(dev, "echo") as echo:
        task = await send(echo, new_data_part({"text": "a", "times": 2}))
        assert get_data_parts(task.artifacts[0].parts) == [{"text": "a", "times": 2, "out": "A"}]
        failed = await send(echo, new_data_part({"text": "boom"}))
        assert failed.status.state == TaskState.TASK_STATE_FAILED
        assert get_text_parts(failed.status.message.parts) == ["ValueError: boom requested"]
        with pytest.raises(errors.ContentTypeNotSupportedError, match="keys among: out, tags"):
            await send(echo, "a")
        with pytest.raises(errors.InvalidParamsError, match=r"input\.times: expected an integer"):
            await send(echo, new_data_part({"times": "two"}))
        with pytest.raises(errors.InvalidParamsError, match="contextId"):
            await send(echo, new_data_part({}), context_id="a/b")
        with pytest.raises(errors.TaskNotFoundError):
            await echo.get_task(types.GetTaskRequest(id="\0"))


def test_version_0_3_and_the_card_by_query_work(dev):
    message = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": "hi"}]}
    body = {"jsonrpc": "2.0", "id": 1, "params": {"message": message}}
    with dev.http() as http:
        card = http.get("/.well-known/agent-card.json", params={"assistant_id": "support"}).json()
        task = http.post(card["url"], json=body | {"method": "message/send"}).json()["result"]
        lines = http.post(card["url"], json=body | {"method": "message/stream"}).text.splitlines()
        assert http.get("/a2a/suport/.well-known/agent-card.json").status_code == 404
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "You said: hi"}]
    last = json.loads([each for each in lines if each.startswith("data:")][-1][5:])["result"]
    assert (last["status"]["state"], last["final"]) == ("completed", True)


async def test_the_card_names_the_mount_prefix_and_the_api_key():
    async with serving({"http": {"mount_prefix": "/api"}}, keys=["k"]) as http:
        reply = await http.get(
            "/api/a2a/echo/.well-known/agent-card.json", headers={"x-api-key": "k"}
        )
    card = reply.json()
    assert card["url"].startswith("http://localhost/api/a2a/")
    assert card["securitySchemes"]["api_key"]["apiKeySecurityScheme"]["name"] == "x-api-key"


async def test_a_task_is_found_though_metadata_is_encrypted():
    objects = {"handlers": encryption_with("blob", "json")}
    async with serving({"encryption": {"path": "handlers"}}, objects=objects) as http:
        http.headers["X-Encryption-Context"] = b64encode(b'{"tenant": "ann"}').decode()
        config = ClientConfig(httpx_client=http, streaming=False)
        echo = await create_client("http://localhost/a2a/echo", config)
        task = await send(echo, new_data_part({"text": "a"}))
    assert task.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a_task_and_its_context_are_their_users_alone(guarded):
    async with (
        agent(guarded, "support", Authorization="Bearer ann") as ann,
        agent(guarded, "support", Authorization="Bearer bob") as bob,
        agent(guarded, "support", streaming=True, Authorization="Bearer bob") as streaming_bob,
    ):
        task = await send(ann, "refund A1")
        for attempt in (
            lambda: bob.get_task(types.GetTaskRequest(id=task.id)),
            lambda: bob.cancel_task(types.CancelTaskRequest(id=task.id)),
            lambda: send(bob, "yes", task_id=task.id),
            lambda: anext(streaming_bob.subscribe(types.SubscribeToTaskRequest(id=task.id))),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt()
        with pytest.raises(errors.InvalidParamsError, match="no thread"):
            await send(bob, "hi", context_id=task.context_id)
        assert await ann.get_task(types.GetTaskRequest(id=task.id)) == task


async def test_a_stream_ends_when_its_thread_is_given_away(guarded, bob, folder):
    pieces = []
    async with agent(guarded, "support", streaming=True, Authorization="Bearer bob") as support:
        with pytest.raises(errors.InvalidParamsError, match="no thread"):
            async for event in support.send_message(request(f"wait {folder.path}")):
                pieces += get_text_parts(event.artifact_update.artifact.parts)
                if pieces == ["One ", "moment. "]:
                    thread = event.artifact_update.context_id
                    await asyncio.to_thread(bob.threads.update, thread, metadata={"give_to": "ann"})
                    folder.open()
    assert pieces == ["One ", "moment. "]
