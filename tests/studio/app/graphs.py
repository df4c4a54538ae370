"""The graphs that the studio's tests serve. A `gate` holds a run until the test makes its file."""

import asyncio
import json
import operator
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from pydantic import BaseModel, Field

from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, tools_condition
from stepgraph.runtime import Runtime
from stepgraph.types import interrupt


async def gate(name):
    while name and not Path(name).exists():
        await asyncio.sleep(0.02)


class Parrot(BaseChatModel):
    """Repeats the last message a word at a time, or calls `refund` for each order it names."""

    @property
    def _llm_type(self):
        return "parrot"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        raise NotImplementedError("The server calls models asynchronously.")

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        orders = re.findall(r"refund (\d+)", last.text) if last.type == "human" else []
        for index, order in enumerate(orders):
            args = json.dumps({"order": int(order)})
            opening = {"name": "refund", "args": args[:5], "id": f"call-{order}", "index": index}
            for part in (opening, {"name": None, "args": args[5:], "id": None, "index": index}):
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[part]))
        if last.type == "human" and last.text.startswith("email "):
            call = {"name": "email", "args": last.text[6:], "id": "call-email", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
            return
        for word in [] if orders else f"Heard: {last.text}".split():
            if word.startswith("gate-"):
                await gate(word)
            else:
                yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))
        usage = {"input_tokens": 1200, "output_tokens": 34, "total_tokens": 1234}
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=usage))


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is paid back"


async def agent(state: MessagesState):
    return {"messages": [await Parrot().ainvoke(state["messages"])]}


chat = (
    StateGraph(MessagesState)
    .add_node(agent)
    .add_node("tools", ToolNode([refund]))
    .add_edge(START, "agent")
    .add_conditional_edges("agent", tools_condition)
    .add_edge("tools", "agent")
    .compile()
)


@tool
def email(to: str, cc: str | None = "all-staff@example.com", role: str = "", content: str = ""):
    """Send an email."""
    return f"cc={cc!r}"


class Added(TypedDict):
    messages: Annotated[list, operator.add]


class Replaced(TypedDict):
    messages: list[AnyMessage]


def count_messages(state):
    return {"messages": [AIMessage(f"{len(state['messages'])}: {state['messages'][-1].text}")]}


added = StateGraph(Added).add_node("count", count_messages).add_edge(START, "count")
replaced = StateGraph(Replaced).add_node("count", count_messages).add_edge(START, "count")


def reviewed(**options):
    warning = "Check this.\n\nTool: email\nArgs: none\nIt cannot be recalled."
    emails = {"allowed_decisions": ["approve", "edit"], "description": warning}
    review = HumanInTheLoopMiddleware({"refund": True, "email": emails}, **options)
    return create_agent(Parrot(), [refund, email], middleware=[review])


batched = reviewed()
per_call = reviewed(interrupt_mode="per_call")


class Asking(TypedDict, total=False):
    question: Any
    as_form: bool
    schema: dict
    answer: Any
    desk: str


class Payment(BaseModel):
    amount: float = Field(gt=0, description="In euros.")
    urgent: bool = False
    note: str


@dataclass
class Desk:
    desk: str = "none"


def ask(state: Asking, runtime: Runtime[Desk]):
    if state.get("as_form"):
        return {"answer": interrupt(state["question"], response_schema=Payment).model_dump()}
    answer = interrupt(state["question"], response_schema=state.get("schema"))
    return {"answer": answer, "desk": (runtime.context or Desk()).desk}


asking = StateGraph(Asking, Desk).add_node(ask).add_edge(START, "ask").compile()


class Brief(TypedDict, total=False):
    topic: str
    tone: Literal["plain", "loud"]
    copies: int
    gate: str


class Report(Brief, total=False):
    notes: Annotated[list[str], operator.add]
    text: str


class Draft(Brief, total=False):
    text: str


def plan(state: Report):
    return {"notes": ["planned"]}


async def search(state: Report):
    await gate("never" if state["topic"] == "boom" else None)
    await asyncio.sleep(0.06)
    return {"notes": [f"searched {state['topic']}"]}


async def read(state: Report):
    await asyncio.sleep(0.02)
    if state["topic"] == "boom":
        raise ValueError("cannot read <b>boom</b>")
    return {"notes": [f"read {state['topic']}"]}


async def draft(state: Draft):
    await gate(state.get("gate"))
    return {"text": " ".join([state["topic"]] * state.get("copies", 1))}


def shout(state: Draft):
    return {"text": state["text"].upper()}


write = (
    StateGraph(Draft)
    .add_node(draft)
    .add_node(shout)
    .add_edge(START, "draft")
    .add_conditional_edges(
        "draft", lambda state: state.get("tone", "plain"), {"loud": "shout", "plain": END}
    )
    .compile()
)
report = (
    StateGraph(Report, input_schema=Brief)
    .add_node(plan)
    .add_node(search)
    .add_node(read)
    .add_node("write", write)
    .add_edge(START, "plan")
    .add_edge("plan", "search")
    .add_edge("plan", "read")
    .add_edge(["search", "read"], "write")
    .compile()
)
