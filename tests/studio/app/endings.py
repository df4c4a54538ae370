"""A graph whose tasks end in every way that a task can."""

import asyncio
from typing import TypedDict

from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt


class State(TypedDict, total=False):
    note: str


def broken(state):
    raise ValueError("no luck")


def asks(state):
    interrupt({"title": "Ship it?", "order": 7, "options": ["yes", {"id": 0, "label": "Never"}]})


async def slow(state):
    await asyncio.Event().wait()


async def fails(state):
    await asyncio.sleep(0.05)
    broken(state)


graph = (
    StateGraph(State)
    .add_node("handled", broken, error_handler=lambda state: {"note": "mended"})
    .add_node("quiet", lambda state: None)
    .add_node(asks)
    .add_node(slow)
    .add_node(fails)
    .add_edge(START, "handled")
    .add_edge(START, "quiet")
    .add_edge("quiet", "asks")
    .add_edge("quiet", "slow")
    .add_edge("quiet", "fails")
    .compile()
)
