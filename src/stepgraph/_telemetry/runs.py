"""The spans of a run, its nodes, their attempts and its commits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.trace import Span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stepgraph._telemetry.spans import OUTCOME, THREAD, as_current, open_span, record_content
from stepgraph.constants import CONF
from stepgraph.engine.instruments import Instrument, Proceed
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.types import Interrupt

_UNNAMED: Final = "LangGraph"  # The conventions want no name rather than a framework's default.
_W3C: Final = TraceContextTextMapPropagator()


class RunSpans(Instrument):
    """Makes the spans of one call of one graph.

    The run's own span is never the current one. A streamed run is suspended at each chunk, in its
    reader's context, and the reader's spans would nest under it. No chunk is handed over inside a
    task or a commit, so theirs can be.
    """

    _span: Span

    def __init__(self, run: Run, graph_name: str) -> None:
        self._run = run
        self._name = None if graph_name == _UNNAMED else graph_name
        if run.parent is None:
            self._name = run.settings.config[CONF].get("graph_id") or self._name
        thread_id = run.settings.thread_id
        self._shared = {THREAD: None if thread_id is None else str(thread_id)}

    async def run(self, input: Any, proceed: Proceed) -> None:
        """Report the run, as the GenAI conventions report a workflow."""
        run, name = self._run, self._name
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.agent.name": name}
        title = f"invoke_workflow {name}" if name else "invoke_workflow"
        with open_span(title, attributes | self._shared) as self._span:
            if run.parent is None and self._span.is_recording():
                run.traceparent = _traceparent(self._span)
            record_content(self._span, "stepgraph.input", input)
            await proceed()
            record_content(self._span, "stepgraph.output", run.result())

    async def task(self, task: Task, proceed: Proceed) -> None:
        """Report a node or a `@task` call, over all its attempts."""
        if task.node.action is None:  # It only takes the input.
            with as_current(self._span):  # For its routers.
                await proceed()
            return
        attributes = {
            "stepgraph.node.name": task.node.name,
            "stepgraph.step": task.step,
            "stepgraph.task.id": task.id,
            "stepgraph.checkpoint.id": task.saved_checkpoint_id,
        }
        parent = self._span if task.caller is None else None
        title = f"node {task.node.name}"
        with open_span(title, attributes | self._shared, parent) as span, as_current(span):
            await proceed()
            if task.is_reused:
                span.set_attribute(OUTCOME, "cached")

    async def attempt(self, attempt: Attempt, proceed: Proceed) -> Any:
        """Report one try. Where no retry is possible, the node's span says it all."""
        task, span = attempt.task, trace.get_current_span()
        if task.node.action is None:
            return await proceed()
        with ExitStack() as stack:
            if task.node.retry_policy or self._run.settings.retry_policy:
                attributes = {"stepgraph.attempt": attempt.number}
                span = stack.enter_context(open_span(f"attempt {task.node.name}", attributes))
                stack.enter_context(as_current(span))
            record_content(span, "stepgraph.input", task.input)
            output = await proceed()
            record_content(span, "stepgraph.output", output)
            return output

    async def commit(self, proceed: Proceed) -> None:
        """Report a write to the saver, unless there is nothing to write."""
        recorder = self._run.recorder
        if recorder is None or recorder.journal.is_idle:
            await proceed()
            return
        attributes = {"stepgraph.checkpoint.id": self._run.position.checkpoint_id}
        with open_span("commit", attributes, self._span) as span, as_current(span):
            await proceed()

    async def resumed(self) -> None:
        """Link to the run that this one continues."""
        if self._run.continues is not None:
            earlier = trace.get_current_span(_W3C.extract({"traceparent": self._run.continues}))
            self._span.add_link(earlier.get_span_context())

    async def paused(self, status: str, interrupts: Sequence[Interrupt]) -> None:
        """A root run that pauses raises nothing, so its span is told here."""
        self._span.set_attribute(OUTCOME, "paused")


def _traceparent(span: Span) -> str | None:
    headers: dict[str, str] = {}
    _W3C.inject(headers, trace.set_span_in_context(span))
    return headers.get("traceparent")
