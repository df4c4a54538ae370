"""The graphs that the server's tests serve."""

import asyncio
import operator
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph_sdk import Auth
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepgraph.config import get_stream_writer
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.pregel.remote import RemoteGraph
from stepgraph.runtime import Runtime
from stepgraph.types import Send, interrupt


def line(schema, *nodes, **options):
    builder = StateGraph(schema, **options).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile()


class Echo(TypedDict, total=False):
    text: str
    times: int
    tone: Literal["soft", "loud"]
    tags: list[str]
    out: str


async def shout(state: Echo):
    if state.get("text") == "boom":
        raise ValueError("boom requested")
    return {"out": state.get("text", "").upper()}


echo = line(Echo, shout)


def note(state, effect):
    """A side effect that the test can count."""
    if state.get("folder"):
        with open(Path(state["folder"], "effects"), "a") as effects:
            effects.write(f"{effect}\n")


class Steps(TypedDict, total=False):
    tag: str
    steps: int
    i: int
    delay: float
    folder: str
    hold: int  # This step lasts until `folder` has a file named `open`.
    log: Annotated[list, operator.add]


async def tick(state: Steps):
    name = f"{state['tag']}{state['i']}"
    note(state, name)
    await asyncio.sleep(state.get("delay", 0))
    while state["i"] == state.get("hold") and not Path(state["folder"], "open").exists():
        await asyncio.sleep(0.01)
    get_stream_writer()({"tick": state["i"], "pid": os.getpid()})
    return {"i": state["i"] + 1, "log": [name]}


steps = (
    StateGraph(Steps)
    .add_node(tick)
    .add_edge(START, "tick")
    .add_conditional_edges("tick", lambda s: "tick" if s["i"] < s["steps"] else END, ["tick", END])
    .compile()
)


class Approval(TypedDict, total=False):
    order: str
    folder: str
    hold: bool
    log: Annotated[list, operator.add]


def ask(state: Approval):
    return {"log": [interrupt({"order": state["order"]})]}


async def pay(state: Approval):
    note(state, f"paid {state['order']}")
    while state.get("hold") and not Path(state["folder"], "open").exists():
        await asyncio.sleep(0.01)
    return {"log": ["paid"]}


def ask_again(state: Approval):
    return {"log": [interrupt("sure?")]}


approval = line(Approval, ask, pay)
nested = line(Approval, ("inner", approval))
twice = line(Approval, ask, ask_again)
both = (
    StateGraph(Approval)
    .add_node(ask)
    .add_conditional_edges(START, lambda _: [Send("ask", {"order": x}) for x in "ab"], ["ask"])
    .compile()
)


class Greeter(BaseChatModel):
    reply: str = "How can I help?"

    @property
    def _llm_type(self):
        return "greeter"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.reply))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for word in re.findall(r"\S+\s*", self.reply):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


class Ticket(MessagesState):
    topic: str


def classify(state: Ticket):
    get_stream_writer()("classifying")
    return {"topic": "general"}


async def answer(state: Ticket):
    return {"messages": [await Greeter().ainvoke(state["messages"])]}


chat = line(Ticket, ("triage", line(Ticket, classify)), answer)


async def far(state: Ticket, config):
    given = config["configurable"]
    elsewhere = {"thread_id": given.get("far_thread", given["thread_id"])}
    remote = RemoteGraph("chat", url=given["url"])
    return await remote.ainvoke(state, config | {"configurable": given | elsewhere})


relay = line(Ticket, far)


@dataclass
class Context:
    model: str = "small"


class Seen(TypedDict, total=False):
    seen: dict


async def look(state: Seen, config, runtime: Runtime[Context]):
    plain = {k: v for k, v in config["configurable"].items() if isinstance(v, str | int)}
    user = runtime.server_info.user
    await runtime.store.aput(("seen",), plain["thread_id"], {"by": user and user.identity})
    return {
        "seen": {
            "configurable": plain,
            "model": runtime.context.model,
            "user": user and user.identity,
            "greeting": os.environ.get("GREETING"),
        }
    }


mirror = line(Seen, look, context_schema=Context)


def made(config):
    match config["configurable"].get("fault"):
        case "value":
            raise ValueError("no such model")
        case "key":
            return config["configurable"]["model"]
        case "field":
            return Order(count="secret")
        case "permission":
            raise PermissionError("not on your plan")
        case "http":
            raise Auth.exceptions.HTTPException(402, "pay first")
        case "bug":
            raise RuntimeError("secret")
    suffix = config["configurable"].get("suffix", "")
    return line(Echo, ("add", lambda state: {"out": state["text"] + suffix}))


def picky(config):
    return {"loud": echo}[config["configurable"]["voice"]]


class Order(BaseModel):
    count: int = 0


typed = line(Order, ("double", lambda order: {"count": order.count * 2}))


class Flood(TypedDict):
    chunks: int
    size: int


async def pour(state: Flood):
    write = get_stream_writer()
    for number in range(state["chunks"]):
        write([number, "x" * state["size"]])
        await asyncio.sleep(0)


flood = line(Flood, pour)


OPENED = asyncio.Event()


async def pass_gate(state: Echo):
    """Wait, at no cost, until a run in this process says "open"."""
    if state["text"] == "open":
        OPENED.set()
    await OPENED.wait()
    return {"out": state["text"]}


gate = line(Echo, pass_gate)
