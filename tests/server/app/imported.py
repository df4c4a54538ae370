"""A graph file as it was written for LangGraph."""

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict


class State(TypedDict):
    engine: str


graph = (
    StateGraph(State)
    .add_node("name", lambda state: {"engine": StateGraph.__module__.partition(".")[0]})
    .add_edge(START, "name")
    .compile()
)


def embed(texts):
    return [[float("cat" in text), float("tax" in text), 0.1] for text in texts]
