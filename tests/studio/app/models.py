"""Agents on the real OpenAI and Anthropic clients, which talk to the tests' stand-in."""

import asyncio
import os
from functools import cache

from langchain_core.tools import tool

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, tools_condition


@tool
async def lookup(order: int) -> str:
    """Look an order up."""
    await asyncio.Event().wait()


@cache
def openai_model():
    from langchain_openai import ChatOpenAI

    url = f"{os.environ['STAND_IN_URL']}/v1"
    return ChatOpenAI(model="stand-in", base_url=url, api_key="-", stream_usage=True, max_retries=0)


@cache
def anthropic_model():
    from langchain_anthropic import ChatAnthropic

    url = os.environ["STAND_IN_URL"]
    return ChatAnthropic(model="stand-in", base_url=url, api_key="-", max_tokens=99, max_retries=0)


def agent_on(make_model):
    async def agent(state: MessagesState):
        model = await asyncio.to_thread(make_model)
        return {"messages": [await model.bind_tools([lookup]).ainvoke(state["messages"])]}

    return (
        StateGraph(MessagesState)
        .add_node(agent)
        .add_node("tools", ToolNode([lookup]))
        .add_edge(START, "agent")
        .add_conditional_edges("agent", tools_condition)
        .add_edge("tools", "agent")
    )


openai, anthropic = agent_on(openai_model), agent_on(anthropic_model)
