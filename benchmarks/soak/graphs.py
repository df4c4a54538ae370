"""The graphs that the soak serves. Each node notes its start in a ledger outside the database."""

import asyncio
import operator
import os
from pathlib import Path
from typing import Annotated

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from typing_extensions import TypedDict

from stepgraph.config import get_config
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.types import interrupt, sleep, wait_for_event

WORK_SECONDS = 0.3


def note(effect: str) -> None:
    folder = Path(os.environ["SOAK_LEDGER"])
    with (folder / get_config()["configurable"]["thread_id"]).open("a") as ledger:
        ledger.write(f"{effect}\n")
    (folder / f"at-work-{os.getpid()}").touch()


async def work(effect: str) -> None:
    """Take long enough that a kill is likely to find some node at it."""
    note(effect)
    await asyncio.sleep(WORK_SECONDS)


class Shouter(BaseChatModel):
    """Streams the last message back in capitals, a word at a time."""

    @property
    def _llm_type(self):
        return "shouter"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        raise NotImplementedError("It only streams.")

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for word in messages[-1].text.upper().split():
            await asyncio.sleep(0.05)
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))


async def recall(state: MessagesState):
    await work(f"recall {len(state['messages']) // 2}")


async def reply(state: MessagesState):
    note(f"reply {len(state['messages']) // 2}")
    return {"messages": [await Shouter().ainvoke(state["messages"], stream=True)]}


class Order(TypedDict):
    seconds: float
    events: int
    log: Annotated[list, operator.add]


async def prepare(order: Order):
    await work("prepare")
    return {"log": ["prepared"]}


def ask(order: Order):
    return {"log": [interrupt("Pay?")]}


def ask_in_time(order: Order):
    return {"log": [interrupt("Pay?", timeout=order["seconds"], default="expired")]}


async def pay(order: Order):
    await work("pay")
    return {"log": ["paid"]}


def rest(order: Order):
    sleep(order["seconds"])


async def collect(order: Order):
    payload = wait_for_event("parcel")
    await work(f"collect {payload}")
    return {"log": [payload]}


def approving(question):
    builder = StateGraph(Order).add_sequence([prepare, ("ask", question)])
    builder.add_node(pay, at_most_once=True).add_edge(START, "prepare")
    builder.add_conditional_edges("ask", lambda order: "pay" if order["log"][-1] == "yes" else END)
    return builder.compile()


chat = StateGraph(MessagesState).add_sequence([recall, reply]).add_edge(START, "recall").compile()
approval, deadline = approving(ask), approving(ask_in_time)
delivery = (
    StateGraph(Order)
    .add_sequence([rest, collect])
    .add_edge(START, "rest")
    .add_conditional_edges("collect", lambda x: "collect" if len(x["log"]) < x["events"] else END)
    .compile()
)
