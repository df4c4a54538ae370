"""Ready-made parts for agents: a node that runs tools, and a tool-calling agent."""

from stepgraph.prebuilt._once import at_most_once
from stepgraph.prebuilt.chat_agent_executor import create_react_agent
from stepgraph.prebuilt.tool_node import (
    InjectedState,
    InjectedStore,
    ToolNode,
    ToolRuntime,
    tools_condition,
)
from stepgraph.prebuilt.tool_validator import ValidationNode
from stepgraph.stream import StreamTransformer

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolCallTransformer",
    "ToolNode",
    "ToolRuntime",
    "ValidationNode",
    "at_most_once",
    "create_react_agent",
    "tools_condition",
]


class ToolCallTransformer(StreamTransformer):
    """Placeholder for v3 event streaming. Use `stream_mode="tools"`."""
