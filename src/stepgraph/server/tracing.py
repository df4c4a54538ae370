"""Carries a trace from a request, through the queue, to the worker that executes its run.

FastAPI makes the request's span, and the library those of the graph.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, Final

from fastapi.telemetry import TelemetryConfig
from opentelemetry import context, propagate
from opentelemetry.trace import SpanKind

from stepgraph import _telemetry
from stepgraph._telemetry.spans import OUTCOME, THREAD, as_current, open_span, record_error
from stepgraph.server.records.runs import Ending, RunRecord

_KEY: Final = "trace_context"

REQUEST_SPANS: Final = TelemetryConfig(
    auto_configure=False,
    operation_spans=False,
    exclude=lambda scope: (
        scope["path"].removeprefix(scope.get("root_path", "")) in ("/ok", "/metrics")
    ),
)


def trace_headers() -> dict[str, str]:
    """Return the headers that continue the current trace, such as `traceparent`."""
    headers: dict[str, str] = {}
    if _telemetry.is_on():
        propagate.inject(headers)
    return headers


def trace_kwargs() -> dict[str, Any]:
    """Return what a new run keeps in its `kwargs`, in order to join the current trace."""
    return {_KEY: headers} if (headers := trace_headers()) else {}


async def traced(run: RunRecord, work: Awaitable[Ending | None]) -> Ending | None:
    """Await an attempt at a run, in a span below that of the request that made the run."""
    if not _telemetry.is_on():
        return await work
    attributes = {
        THREAD: run.thread_id,
        "stepgraph.run.id": run.run_id,
        "stepgraph.assistant.id": run.assistant_id,
        "stepgraph.attempt": run.attempt,
    }
    token = context.attach(propagate.extract(run.kwargs.get(_KEY, {})))
    try:
        title = f"run {run.graph_id}"
        with open_span(title, attributes, kind=SpanKind.CONSUMER) as span, as_current(span):
            if (ending := await work) is None:
                span.set_attribute(OUTCOME, "drained")
                return None
            span.set_attribute("stepgraph.run.status", ending.status)
            if ending.error is not None:
                record_error(span, ending.error["error"])
            return ending
    finally:
        context.detach(token)
