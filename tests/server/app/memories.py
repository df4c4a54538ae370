"""A graph that uses the store in each way that a graph can. `way` picks one."""

from typing import Any, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from stepgraph.config import get_store
from stepgraph.graph import START, StateGraph
from stepgraph.prebuilt import ToolNode, ToolRuntime
from stepgraph.store.base import BaseStore

PLACE = ("memories",)


class Memory(TypedDict, total=False):
    way: str
    key: str
    note: str
    found: Any


def visit(store, key, note):
    """Report what is there, and then store the note."""
    item = store.get(PLACE, key)
    found = {
        "got": item and item.value["note"],
        "searched": [each.value["note"] for each in store.search((), filter={"key": key})],
        "first_labels": sorted({namespace[0] for namespace in store.list_namespaces()}),
    }
    store.put(PLACE, key, {"note": note, "key": key})
    return found


def in_thread(state, store: BaseStore):
    return {"found": visit(store, state["key"], state["note"])}


async def blocking_the_loop(state):
    return {"found": visit(get_store(), state["key"], state["note"])}


async def awaited(state, runtime):
    store, key = runtime.store, state["key"]
    item = await store.aget(PLACE, key)
    found = {
        "got": item and item.value["note"],
        "searched": [each.value["note"] for each in await store.asearch((), filter={"key": key})],
        "first_labels": sorted({namespace[0] for namespace in await store.alist_namespaces()}),
    }
    await store.aput(PLACE, key, {"note": state["note"], "key": key})
    return {"found": found}


@tool(response_format="content_and_artifact")
def remember(key: str, note: str, runtime: ToolRuntime):
    """Store a note."""
    return "done", visit(runtime.store, key, note)


async def in_tool(state, config):
    call = {"name": "remember", "id": "1", "args": {"key": state["key"], "note": state["note"]}}
    [message] = await ToolNode([remember]).ainvoke([AIMessage("", tool_calls=[call])], config)
    return {"found": message.artifact}


def forget(state, store: BaseStore):
    store.delete(PLACE, state["key"])


builder = StateGraph(Memory).add_conditional_edges(START, lambda state: state["way"])
for node in in_thread, blocking_the_loop, awaited, in_tool, forget:
    builder.add_node(node)
inner = StateGraph(Memory).add_node(awaited).add_edge(START, "awaited").compile()
graph = builder.add_node("in_subgraph", inner).compile()
