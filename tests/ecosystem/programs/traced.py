"""Runs graphs with LangSmith's variables set. What matters is what the server receives."""

import asyncio

from langchain_core.tools import tool
from langchain_core.tracers.langchain import wait_for_all_tracers
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langsmith import traceable

from tests.prebuilt.kit import THREAD, Scripted, call


@traceable
def multiply(n):
    return 2 * n


@tool
def double(n: int) -> int:
    """Double a number."""
    return multiply(n)


def graph(name):
    model = Scripted(lines=[[call("double", "a", n=1), call("double", "b", n=2)], "done"])
    builder = StateGraph(MessagesState)
    builder.add_node("prepare", lambda state: {"messages": [("user", str(multiply(4)))]})
    builder.add_node("worker", create_react_agent(model, [double], version="v1", name="inner"))
    builder.add_edge(START, "prepare").add_edge("prepare", "worker")
    return builder.compile(checkpointer=InMemorySaver(), name=name)


@task
def step(n):
    return multiply(n)


@entrypoint()
def workflow(n):
    return step(n).result()


config = {**THREAD, "tags": ["mine"], "metadata": {"user": "ada"}}
graph("sync").invoke({"messages": []}, config)
asyncio.run(graph("async").ainvoke({"messages": []}, config))
workflow.invoke(1, {"run_name": "functional"})
wait_for_all_tracers()
print("null")
