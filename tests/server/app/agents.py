"""Graphs for the clients of the other protocols, and graphs that call their own server."""

import asyncio
import json
import re
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph_sdk import get_client
from typing_extensions import TypedDict

from stepgraph.config import get_config, get_stream_writer
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, tools_condition
from stepgraph.types import interrupt


class Clerk(BaseChatModel):
    """Repeats what it is told. `refund X` calls a tool, and `wait FOLDER` stops in mid-reply."""

    @property
    def _llm_type(self):
        return "clerk"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        raise NotImplementedError("It only streams.")

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        verb, _, rest = messages[-1].text.partition(" ")
        if verb == "refund":
            arguments = json.dumps({"order": rest})
            for call in (
                {"name": "refund", "id": uuid4().hex, "args": arguments[:5], "index": 0},
                {"name": None, "id": None, "args": arguments[5:], "index": 0},
            ):
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
            return
        reply = "One moment. Done." if verb == "wait" else f"You said: {messages[-1].text}"
        for word in re.findall(r"\S+\s*", reply):
            while word == "Done." and not Path(rest, "open").exists():
                await asyncio.sleep(0.01)
            if word == "boom":
                raise ValueError("boom requested")
            yield ChatGenerationChunk(message=AIMessageChunk(word))


@tool
def refund(order: str) -> str:
    """Refund an order, once a person approves."""
    verdict = "refunded" if interrupt({"order": order}) == "yes" else "kept"
    return f"{verdict} {order}{get_config()['configurable'].get('suffix', '')}"


class Ticket(MessagesState):
    topic: str


def classify(state: Ticket):
    get_stream_writer()("classifying")
    return {"topic": "general"}


async def reply(state: Ticket):
    return {"messages": [await Clerk().ainvoke(state["messages"], stream=True)]}


support = (
    StateGraph(Ticket)
    .add_node("triage", StateGraph(Ticket).add_node(classify).add_edge(START, "classify").compile())
    .add_node(reply)
    .add_node("tools", ToolNode([refund]))
    .add_edge(START, "triage")
    .add_edge("triage", "reply")
    .add_conditional_edges("reply", tools_condition)
    .add_edge("tools", "reply")
    .compile()
)

own_server = get_client()  # At import time, before there is a server, as the SDK's docs have it.


class Errand(TypedDict, total=False):
    job: str
    given: dict
    result: object


async def nest(levels):
    if not levels:
        return "bottom"
    deeper = {"job": "nest", "given": {"levels": levels - 1}}
    return [(await own_server.runs.wait(None, "errand", input=deeper))["result"]]


async def poll():
    thread = (await own_server.threads.create())["thread_id"]
    bottom = {"job": "nest", "given": {"levels": 0}}
    run = await own_server.runs.create(thread, "errand", input=bottom)
    while (await own_server.runs.get(thread, run["run_id"]))["status"] != "success":
        await asyncio.sleep(0.01)
    return thread


async def relay(folder):
    """Let a run finish only after one of its tokens has been read."""
    said = {"messages": [{"role": "user", "content": f"wait {folder}"}]}
    words = []
    async for part in own_server.runs.stream(
        None, "support", input=said, stream_mode="messages-tuple"
    ):
        if part.event == "messages":
            words.append(part.data[0]["content"])
            Path(folder, "open").touch()
    return "".join(words)


async def read(thread):
    return (await get_client().threads.get(thread))["metadata"]


async def read_from_another_loop(thread):
    return await asyncio.to_thread(asyncio.run, read(thread))


async def follow_up(method):
    thread = get_config()["configurable"]["thread_id"]
    bottom = {"job": "nest", "given": {"levels": 0}}
    return (await getattr(own_server.runs, method)(thread, "errand", input=bottom))["run_id"]


async def count(key):
    from langgraph_sdk.cache import cache_get, cache_set, swr  # The oldest SDK lacks it.

    await cache_set(key, (await cache_get(key) or 0) + 1, ttl=timedelta(hours=1))

    async def load():
        return await cache_get(key)

    first = await swr(f"first {key}", load, fresh_for=timedelta(hours=1))
    return [await cache_get(key), first.value, first.status]


JOBS = {each.__name__: each for each in (nest, poll, relay, read, read_from_another_loop)}
JOBS |= {"follow_up": follow_up, "count": count}


async def do(state: Errand):
    return {"result": await JOBS[state["job"]](**state.get("given", {}))}


errand = StateGraph(Errand).add_node(do).add_edge(START, "do").compile()
