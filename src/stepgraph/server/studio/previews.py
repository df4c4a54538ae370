"""What a list shows of a thread beyond its record: its graph, a line of state, its questions."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from langchain_core.messages import BaseMessage

from stepgraph._questions import describe_question
from stepgraph.constants import CONF
from stepgraph.errors import CorruptDataError
from stepgraph.server.access import Access
from stepgraph.server.errors import Refusal
from stepgraph.server.records.threads import Thread

_WIDTH: Final = 200


async def preview_of(caller: Access, thread: Thread) -> dict[str, Any]:
    """Describe a thread. One that is damaged, or whose graph is not served, is still listed."""
    preview: dict[str, Any] = {"graph": None, "summary": "", "questions": {}}
    with suppress(Refusal, CorruptDataError):
        preview["graph"] = await caller.graph_name(thread)
        async with caller.graph_of_thread(thread) as graph:
            state = await graph.aget_state({CONF: {"thread_id": thread.thread_id}})
        questions = {q.id: describe_question(q.value, q.response_schema) for q in state.interrupts}
        preview |= {"summary": _summary(state.values)[:_WIDTH], "questions": questions}
    return preview


def _summary(values: Any) -> str:
    """Return how the conversation began, or else the state's strings and numbers."""
    fields = values if isinstance(values, Mapping) else {"messages": values}
    messages = fields.get("messages")
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, BaseMessage) and message.type == "human":
            return str(message.text)
    if not isinstance(values, Mapping):
        return str(values) if isinstance(values, str | int | float) else ""
    return " · ".join(
        f"{key}: {str(value)[:_WIDTH]}"
        for key, value in values.items()
        if isinstance(value, str | int | float)
    )
