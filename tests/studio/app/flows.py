"""Graphs to fork, step through and answer."""

import asyncio
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableConfig

from stepgraph.graph import END, START, StateGraph
from stepgraph.runtime import Runtime
from stepgraph.types import Command, Send, interrupt


class State(TypedDict, total=False):
    topic: str
    gate: str
    notes: Annotated[list[str], operator.add]


@dataclass
class Caller:
    user: str = "nobody"


def noting(name):
    return name, lambda state: {"notes": [name]}


def greet(state: State, runtime: Runtime[Caller]):
    return {"notes": [f"{state['topic']} for {(runtime.context or Caller()).user}"]}


def sign(state: State, config: RunnableConfig):
    return {"notes": [f"signed {config['configurable']['user_id']}"]}


greeting = StateGraph(State, Caller).add_sequence([greet, sign, noting("file")])
greeting.add_edge(START, "greet")

# Two routers in one step, each of which could have chosen the other's target.
routing = StateGraph(State)
for name in ("left", "right", "x", "y"):
    routing.add_node(*noting(name))
routing.add_edge(START, "left").add_edge(START, "right")
routing.add_conditional_edges("left", lambda state: "two", {"one": "x", "two": "x", "far": "y"})
routing.add_conditional_edges(
    "right", lambda state: END if state["topic"] == "stop" else "y", ["x", "y", END]
)

sending = StateGraph(State).add_sequence([noting("plan"), noting("after plan")])
sending.add_sequence([noting("sent"), noting("after sent")]).add_edge(START, "plan")
sending.add_conditional_edges("plan", lambda state: [Send("sent", state)] * 2, ["sent"])


def jump(state: State):
    return Command(goto="landing")


def by_user(state: State, runtime: Runtime[Caller]):
    return runtime.context.user


jumping = StateGraph(State, Caller).add_node(jump).add_edge(START, "jump")
for name in ("landing", "ada", "bo"):
    jumping.add_node(*noting(name))
jumping.add_conditional_edges("jump", by_user, ["ada", "bo"])


def check(state: State):
    if state["topic"] == "boom":
        raise ValueError("the check broke")
    return {"notes": [interrupt("Is it fine?")]}


inner = StateGraph(State).add_node(check).add_edge(START, "check").compile()
nested = StateGraph(State).add_sequence(
    [*map(noting, (f"n{i}" for i in range(24))), ("review", inner)]
)
nested.add_edge(START, "n0")


async def linger(state: State):
    while not Path(state["gate"]).exists():
        await asyncio.sleep(0.02)
    return Command(graph=Command.PARENT, goto="file")


# A subgraph with a breakpoint of its own, which leaves by a command, beside a quick sibling.
clerk = StateGraph(State).add_sequence([noting("open"), linger]).add_edge(START, "open")
office = StateGraph(State).add_node(*noting("quick")).add_node(*noting("file"))
office.add_node("clerk", clerk.compile(interrupt_before=["linger"]), destinations=("file",))
office.add_edge(START, "quick").add_edge(START, "clerk")


def desk(name):
    async def ask(state: State):
        answer = interrupt({"question": f"{name}?", "options": [f"yes {name}"]})
        while name == "first" and state.get("gate") and not Path(state["gate"]).exists():
            await asyncio.sleep(0.02)
        if name == "first" and state.get("topic") == "boom":
            raise ValueError("the first desk broke")
        return {"notes": [answer]}

    return name, ask


desks = StateGraph(State).add_node(*desk("first")).add_node(*desk("second"))
desks.add_edge(START, "first").add_edge(START, "second")


def ask_twice(state: State):
    return {"notes": [interrupt({"question": f"Pay {n}?", "options": ["pay"]}) for n in (1, 2)]}


twice = StateGraph(State).add_sequence([ask_twice, noting("file")]).add_edge(START, "ask_twice")


def offer(state: State):
    options = Path(state["gate"]).read_text().split()
    return {"notes": [interrupt({"options": options})]}


offering = StateGraph(State).add_node(offer).add_edge(START, "offer")
