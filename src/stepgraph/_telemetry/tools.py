"""The span of a tool call, as the GenAI conventions describe it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

from stepgraph._telemetry.spans import THREAD, as_current, open_span, record_content, record_error
from stepgraph.constants import CONF


@contextmanager
def tool_span(call: ToolCall, config: RunnableConfig) -> Iterator[Callable[[Any], Any]]:
    """Give a function that notes the tool's reply and returns it."""
    thread_id = config.get(CONF, {}).get("thread_id")
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call["name"],
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call["id"],
        THREAD: None if thread_id is None else str(thread_id),
    }
    with open_span(f"execute_tool {call['name']}", attributes) as span, as_current(span):

        def note(reply: Any) -> Any:
            is_message = isinstance(reply, ToolMessage)
            if is_message and reply.status == "error":  # The tool handled its own error.
                record_error(span, "_OTHER")
            else:
                result = reply.content if is_message else reply
                record_content(span, "gen_ai.tool.call.result", result)
            return reply

        record_content(span, "gen_ai.tool.call.arguments", call["args"])
        yield note
