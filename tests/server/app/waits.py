"""A graph that waits as its input says, and notes who ran it."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated

from typing_extensions import TypedDict

from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt, sleep, wait_for_event


class Waiting(TypedDict, total=False):
    kind: str
    seconds: float
    hold: str  # A folder. The node goes on once that has a file named `open`.
    log: Annotated[list, operator.add]


async def wait(state: Waiting, runtime):
    if state["kind"] == "question":
        result = interrupt("Refund?", timeout=state["seconds"], default="no")
    elif state["kind"] == "event":
        result = [wait_for_event("paid"), wait_for_event("paid")]
    else:
        result = sleep(state["seconds"])
    if "hold" in state:
        Path(state["hold"], "effects").write_text("took\n")
        while not Path(state["hold"], "open").exists():
            await asyncio.sleep(0.01)
    info = runtime.server_info
    user = info.user and [info.user.identity, list(info.user.permissions)]
    return {"log": [result, user, info.assistant_id, runtime.context]}


graph = StateGraph(Waiting).add_node(wait).add_edge(START, "wait").compile()
