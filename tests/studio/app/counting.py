"""Graphs that count. A server with only these starts without importing `langchain`."""

from typing import TypedDict

from stepgraph.graph import END, START, StateGraph


class Counter(TypedDict):
    count: int
    until: int


def tick(state: Counter):
    return {"count": state["count"] + 1}


counter = (
    StateGraph(Counter)
    .add_node(tick)
    .add_edge(START, "tick")
    .add_conditional_edges(
        "tick", lambda state: "tick" if state["count"] < state["until"] else END, ["tick", END]
    )
    .compile()
)

faulty = StateGraph(Counter).add_node(tick).add_node("forgotten", tick).add_edge(START, "tick")


def embed(texts):
    """Puts texts about drinks in one direction, and all others in the other."""
    return [[1.0, 0.0] if "tea" in text or "drink" in text else [0.0, 1.0] for text in texts]
