"""Tools that must not run twice unless somebody says so."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool

from stepgraph._task import Once, task_of
from stepgraph.prebuilt._replies import msg_content_output

_FLAG: Final = "at_most_once"


def at_most_once(tool: BaseTool | Callable[..., Any]) -> BaseTool:
    """Return a copy of a tool that does not start a call again unasked. Works as a decorator.

    A `ToolNode` stores that the call has started before it runs it. If it then finds the start and
    no result, the thread pauses and asks. This sets `"at_most_once"` in the tool's `metadata`.
    """
    made = tool if isinstance(tool, BaseTool) else as_tool(tool)
    return made.model_copy(update={"metadata": {**(made.metadata or {}), _FLAG: True}})


def guard_of(tool: BaseTool, call: ToolCall, config: RunnableConfig) -> Once | None:
    """Return the guard of a call, if its tool needs one and it is made inside a graph."""
    metadata = getattr(tool, "metadata", None)
    if not (isinstance(metadata, dict) and metadata.get(_FLAG)) or not (task := task_of(config)):
        return None
    return task.once(
        f"tool {call['name']} {call['id']}", {"name": call["name"], "args": call["args"]}
    )


def given_reply(call: ToolCall, result: Any) -> ToolMessage:
    """Return the reply to a call that did not run again, because somebody gave its result."""
    return ToolMessage(msg_content_output(result), name=call["name"], tool_call_id=call["id"])
