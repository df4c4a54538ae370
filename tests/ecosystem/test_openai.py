"""The real OpenAI client, against a server on loopback that speaks its protocol."""

import json

import pytest
from langchain_openai import ChatOpenAI

from stepgraph.prebuilt import create_react_agent
from tests.ecosystem.loopback import serving

QUESTION = {"messages": [("user", "Weather in Oslo?")]}


def weather(city: str) -> str:
    """Look up the weather."""
    return f"snow in {city}"


def complete(path, headers, body):
    request = json.loads(body)
    last = request["messages"][-1]
    if last["role"] == "tool":
        deltas = [{"content": token} for token in ("Expect ", last["content"], ".")]
    else:
        name = request["tools"][0]["function"]["name"]
        opening = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": ""}}
        pieces = [opening, *({"function": {"arguments": text}} for text in ('{"city"', ':"Oslo"}'))]
        deltas = [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
    envelope = {"id": f"reply-{last['role']}", "object": "chat.completion.chunk", "model": "local"}
    events = [
        json.dumps({**envelope, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]})
        for delta in deltas
    ]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))


@pytest.fixture
def agent():
    with serving(complete) as url:
        yield create_react_agent(
            ChatOpenAI(model="local", base_url=url, api_key="unused"), [weather]
        )


def check(chunks):
    messages = [data for mode, data in chunks if mode == "messages"]
    assert [(meta["langgraph_node"], m.content) for m, meta in messages if m.content] == [
        ("tools", "snow in Oslo"),
        ("agent", "Expect "),
        ("agent", "snow in Oslo"),
        ("agent", "."),
    ]
    pieces = [c["args"] for m, _ in messages for c in getattr(m, "tool_call_chunks", ())]
    assert pieces == ["", '{"city"', ':"Oslo"}']
    assert chunks[-1][1]["messages"][-1].content == "Expect snow in Oslo."


def test_tokens_and_a_tool_call_stream(agent):
    check(list(agent.stream(QUESTION, stream_mode=["messages", "values"])))


async def test_tokens_and_a_tool_call_stream_async(agent):
    check([chunk async for chunk in agent.astream(QUESTION, stream_mode=["messages", "values"])])
