"""The user's file in the command's tests."""

import asyncio
import operator
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from pydantic import BaseModel

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.types import Send, interrupt


class State(TypedDict, total=False):
    value: Any
    log: Annotated[list, operator.add]


@dataclass
class Parcel:
    grams: int


class Form(BaseModel):
    count: int
    urgent: bool = False
    code: str = ""


def chain(*nodes, **options):
    builder = StateGraph(State).add_sequence(nodes)
    first = nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__
    return builder.add_edge(START, first).compile(**options)


def note(name):
    with open("calls.txt", "a") as calls:
        print(name, file=calls)
    return {"log": [name]}


def first(state):
    return note("first")


def last(state):
    return note("last")


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


def gate(state, writer):
    writer("waiting")
    wait_for("open")
    return note("gate")


def fragile(state):
    if not Path("mended").exists():
        raise ValueError("out of paper")
    return note("fragile")


def asks(name, question, **options):
    return name, lambda state: {"log": [interrupt(question, **options)]}


async def double(state):
    await asyncio.sleep(0)
    print("noise")
    return {"value": state["value"] * 2}


def remember(state, runtime):
    seen = runtime.store.get(("visits",), "count")
    count = seen.value["n"] + 1 if seen else 1
    runtime.store.put(("visits",), "count", {"n": count})
    return {"value": [count, runtime.context]}


def talk(state):
    reply = GenericFakeChatModel(messages=iter(["one two three"])).invoke(state["messages"])
    wait_for("open")
    return {"messages": [reply]}


plain = chain(first, last)
echo = chain(("echo", lambda state: {"value": state["value"]}))
gated = chain(first, gate, last)
failing = chain(first, fragile, last)
doubling = chain(double)
remembering = chain(remember)
stopping = chain(first, last, interrupt_before=["last"])
asking = chain(first, asks("one", "First?"), asks("two", "Second?"))
choosing = chain(
    asks("pick", {"question": "Which?", "options": ["Red", {"id": 7, "label": "Blue"}]})
)
form = chain(asks("fill", "Details?", response_schema=Form))
interview = chain(("inner", choosing), ("details", form), last, interrupt_before=["last"])
packing = chain(("pack", lambda state: {"value": Parcel(5)}), asks("ship", "Ship?"))
returns_text = chain(("chatty", lambda state: "hello"))
unsavable = chain(("locker", lambda state: {"value": threading.Lock()}))
chat = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk")

both = StateGraph(State).add_node(*asks("left", "Left?")).add_node(*asks("right", "Right?"))
both.add_edge(START, "left").add_edge(START, "right")

clash = (
    StateGraph(State).add_node("a", lambda _: {"value": 1}).add_node("b", lambda _: {"value": 2})
)
clash.add_edge(START, "a").add_edge(START, "b")


async def linger(state):
    await asyncio.Event().wait()


racing = StateGraph(State).add_node(fragile).add_node(linger)
racing.add_edge(START, "fragile").add_edge(START, "linger")

lost = StateGraph(State).add_node(first).add_node(last).add_edge(START, "first")
lost.add_conditional_edges("first", lambda state: "lats")

fanning = StateGraph(State).add_node("work", lambda n: {"log": [n]}).add_node(last, defer=True)
fanning.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(3)])
fanning.add_edge("work", "last")

joining = StateGraph(State).add_node("a", first).add_node("b", first).add_node("c", first)
joining.add_node(last).add_edge(START, "a").add_edge(START, "b").add_edge("b", "c")
joining.add_edge(["a", "c"], "last")
