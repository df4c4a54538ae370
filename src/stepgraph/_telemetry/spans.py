"""What all our spans share: how they begin and end, and what they may say of the user's data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from stepgraph._json import dumps
from stepgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from stepgraph.version import __version__

OUTCOME: Final = "stepgraph.outcome"
THREAD: Final = "gen_ai.conversation.id"

_CONTENT_VARIABLE: Final = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CONTENT_IN_SPANS: Final = ("true", "span_only", "span_and_event")


@contextmanager
def open_span(
    name: str,
    attributes: dict[str, Any],
    parent: Span | None = None,
    kind: SpanKind = SpanKind.INTERNAL,
) -> Iterator[Span]:
    """Give a span below `parent`, or below the current one. Attributes that are `None` go."""
    tracer = trace.get_tracer_provider().get_tracer("stepgraph", __version__)
    context = None if parent is None else trace.set_span_in_context(parent)
    known = {key: value for key, value in attributes.items() if value is not None}
    span = tracer.start_span(name, context, kind, known)
    try:
        yield span
    except BaseException as error:
        _record_end(span, error)
        raise
    finally:
        span.end()


def as_current(span: Span) -> AbstractContextManager[Span]:
    """Make `span` the parent of the spans that other code opens."""
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _record_end(span: Span, error: BaseException) -> None:
    if isinstance(error, GraphInterrupt):
        span.set_attribute(OUTCOME, "paused")
    elif isinstance(error, GraphDrained):
        span.set_attribute(OUTCOME, "drained")
    elif not isinstance(error, Exception):
        span.set_attribute(OUTCOME, "cancelled")
    elif not isinstance(error, GraphBubbleUp):  # The others hand control to a parent graph.
        kind = type(error)
        record_error(span, f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))
        if wants_content(span):  # A message may quote the state, as a validation error does.
            span.record_exception(error)


def record_error(span: Span, kind: str) -> None:
    """Mark a span as failed."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def wants_content(span: Span) -> bool:
    """Tell whether the span is to hold state and messages."""
    asked = os.environ.get(_CONTENT_VARIABLE, "").strip().lower()
    return asked in _CONTENT_IN_SPANS and span.is_recording()


def record_content(span: Span, key: str, value: Any) -> None:
    """Add the user's data to a span, as JSON, if that was asked for."""
    if wants_content(span):
        span.set_attribute(key, dumps(value).decode())
