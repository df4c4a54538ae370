"""`/mcp`, through the official client."""

import asyncio
from uuid import uuid4

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.server.harness import PATIENCE, until


def session(server, work, mode="auto", **headers):
    async def connected():
        async with (
            httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
            Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as mcp,
        ):
            try:
                return await work(mcp)
            except MCPError as error:
                return error

    return asyncio.run(connected())


def call(server, name, arguments, **options):
    return session(server, lambda mcp: mcp.call_tool(name, arguments), **options)


def tools(server, **options):
    async def every_page(mcp):
        found, cursor = {}, None
        while not found or cursor:
            page = await mcp.list_tools(cursor=cursor)
            found, cursor = found | {each.name: each for each in page.tools}, page.next_cursor
        return found

    return session(server, every_page, **options)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_graph_is_a_tool_with_its_input_schema(server, mode):
    echo = tools(server, mode=mode)["echo"]
    assert echo.description == "Shouts."
    assert echo.input_schema["properties"]["tone"]["enum"] == ["soft", "loud"]
    result = call(server, "echo", {"text": "a"}, mode=mode)
    assert (result.is_error, result.structured_content) == (False, {"text": "a", "out": "A"})


def test_assistants_of_one_name_are_tools_of_their_own(dev):
    name = f"Say it, {uuid4().hex[:8]}"
    with dev.client() as client:
        for suffix in "!?":
            client.assistants.create("made", name=name, config={"configurable": {"suffix": suffix}})
    named = [each.name for each in tools(dev).values() if each.title == name]
    assert named[0] == name.replace(", ", "_").replace(" ", "_")
    assert [call(dev, x, {"text": "a"}).structured_content["out"] for x in named] == ["a!", "a?"]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("echo", {"text": "boom"}, "ValueError: boom requested"),
        ("echo", {"tone": "shrill"}, "input.tone: expected one of"),
        ("approval", {"order": "A"}, 'paused to ask [{"value":{"order":"A"}'),
    ],
)
def test_a_call_without_a_result_says_why(dev, name, arguments, words):
    result = call(dev, name, arguments)
    assert result.is_error
    assert words in result.content[0].text


def test_an_unknown_tool_is_named(dev):
    assert "no tool 'ecko'. Did you mean 'echo'" in str(call(dev, "ecko", {}))


def test_a_call_is_cancelled_when_its_client_leaves(dev, folder):
    async def leave(mcp):
        calling = asyncio.create_task(mcp.call_tool("steps", folder.steps("a", 1, hold=0)))
        await asyncio.to_thread(folder.wait_for, "a0")
        calling.cancel()

    before = dev.log.count("status=interrupted")
    session(dev, leave)
    until(lambda: dev.log.count("status=interrupted") > before)


def test_each_user_has_their_own_tools_and_runs_as_themselves(guarded, ann):
    ann.assistants.create("mirror", name=(name := uuid4().hex))
    seen = call(guarded, name, {}, Authorization="Bearer ann").structured_content["seen"]
    assert seen["user"] == "ann"
    assert name not in tools(guarded, Authorization="Bearer bob")
    assert "no tool" in str(call(guarded, name, {}, Authorization="Bearer bob"))
    assert "may not" in str(call(guarded, "mirror", {}, Authorization="Bearer guest"))


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/a2a/echo", "/threads/any/commands"])
def test_a_message_is_held_to_the_servers_limits(dev, path):
    with dev.http(**{"Content-Type": "application/json"}) as http:
        deep = http.post(path, content='{"a":' * 150 + "1" + "}" * 150)
        broken = http.post(path, content="{")
    assert (deep.status_code, broken.status_code) == (422, 422)
    assert "nests deeper" in deep.text
    assert "not JSON" in broken.text
