"""Graphs of nodes that share one state."""

from stepgraph.constants import END, START
from stepgraph.engine.migration import Migration
from stepgraph.graph.message import MessageGraph, MessagesState, add_messages
from stepgraph.graph.state import StateGraph

__all__ = [
    "END",
    "START",
    "MessageGraph",
    "MessagesState",
    "Migration",
    "StateGraph",
    "add_messages",
]
