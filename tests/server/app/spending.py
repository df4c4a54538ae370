"""A graph that reaches the provider at `url` in each way that a reply can be made."""

import asyncio
from functools import cache
from pathlib import Path
from typing import Annotated

from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import InjectedState, ToolNode, tools_condition


class State(MessagesState, total=False):
    url: str
    folder: str


@cache
def model(url, name, **options):
    from langchain_openai import ChatOpenAI  # slow to import

    return ChatOpenAI(model=name, base_url=f"{url}/v1", api_key="-", stream_usage=True, **options)


def without_langchain(url):
    """Call the provider through its own client, and pass the figures on in a message."""
    messages = [{"role": "user", "content": "Hi"}]
    reply = model(url, "raw").root_client.chat.completions.create(model="raw", messages=messages)
    usage = {
        "input_tokens": reply.usage.prompt_tokens,
        "output_tokens": reply.usage.completion_tokens,
        "total_tokens": reply.usage.total_tokens,
    }
    return AIMessage("Hi", usage_metadata=usage, response_metadata={"model_name": reply.model})


@tool
def lookup(order: int, url: Annotated[str, InjectedState("url")]) -> str:
    """Look an order up."""
    return model(url, "small").invoke("Where is it?").text


async def agent(state: State):
    return {"messages": await model(state["url"], "large").ainvoke(state["messages"])}


def direct(state: State):
    return {"messages": without_langchain(state["url"])}


async def judge(state: State):
    """Its reply never reaches the state. It lasts until `folder` has a file named `open`."""
    await model(state["url"], "small").ainvoke("Was that good?", {"callbacks": []})
    if folder := state.get("folder"):
        with Path(folder, "effects").open("a") as effects:
            effects.write("judged\n")
        while not Path(folder, "open").exists():
            await asyncio.sleep(0.01)


def sign(state: State):
    """Returns the whole conversation, and a copy of a new reply."""
    reply = model(state["url"], "large").invoke("Sign off.")
    signed = AIMessage(reply.text, name="Ada", usage_metadata=reply.usage_metadata)
    return {"messages": [*state["messages"], signed]}


inner = StateGraph(State).add_node(agent).add_node("tools", ToolNode([lookup])).add_node(direct)
inner.add_edge(START, "agent").add_edge("tools", "agent")
inner.add_conditional_edges("agent", tools_condition, {"tools": "tools", "__end__": "direct"})
builder = StateGraph(State).add_sequence([("helper", inner.compile()), judge, sign])
graph = builder.add_edge(START, "helper").compile()
