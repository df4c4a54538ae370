"""The `tools` stream mode: each tool call's start, partial output, and end or error."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config

from stepgraph._task import TaskContext, task_of
from stepgraph.constants import TAG_NOSTREAM
from stepgraph.errors import GraphDrained, GraphInterrupt
from stepgraph.observers.stream import Stream


@dataclass(slots=True)
class _Call:
    task: TaskContext
    id: str
    run_id: UUID
    enclosing: _Call | None
    ended: bool = False

    def emit(self, event: str, **fields: Any) -> None:
        self.task.emit("tools", {"event": event, "tool_call_id": self.id, **fields})


_latest: ContextVar[_Call | None] = ContextVar("stepgraph_tool_call", default=None)


def _innermost() -> _Call | None:
    # An async tool's end is reported from another context, which cannot reset the variable.
    call = _latest.get()
    while call is not None and call.ended:
        call = call.enclosing
    return call


def emit_output_delta(delta: Any) -> None:
    """Stream part of the output of the tool that is running, if its start was streamed."""
    if (call := _innermost()) is not None:
        call.emit("tool-output-delta", delta=delta)


class ToolEventsHandler(BaseCallbackHandler):
    """Turns LangChain's tool callbacks into chunks of the task that the tool runs in."""

    run_inline = True  # in the tool's own context, which is how its task is found

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._running: dict[UUID, _Call] = {}

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Send `tool-started`."""
        task = task_of(var_child_runnable_config.get())
        enclosing = _innermost()
        # Nested streams each attach a handler, but one `emit` reaches them all.
        announced = enclosing is not None and enclosing.run_id == run_id
        if task is None or announced or TAG_NOSTREAM in (tags or ()):
            return
        call = _Call(task, kwargs.get("tool_call_id") or str(run_id), run_id, enclosing)
        self._running[run_id] = call
        _latest.set(call)
        name = (serialized or {}).get("name") or kwargs.get("name") or ""
        call.emit("tool-started", tool_name=name, **({} if inputs is None else {"input": inputs}))

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        """Send `tool-finished`."""
        if call := self._close(run_id):
            call.emit("tool-finished", output=output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Send `tool-error`, unless the call has only paused and will start again."""
        call = self._close(run_id)
        if call and not isinstance(error, GraphInterrupt | GraphDrained):
            call.emit("tool-error", message=str(error))

    def _close(self, run_id: UUID) -> _Call | None:
        call = self._running.pop(run_id, None)
        if call is not None:
            call.ended = True
        return call
