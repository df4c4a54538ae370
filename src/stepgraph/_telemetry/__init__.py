"""OpenTelemetry spans. This module says whether they are wanted, without importing the API.

They are wanted once the process has a tracer provider: the application's own, or the one that the
`OTEL_*` variables describe. That is asked once for each run and tool call, and never for a step.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock
from typing import Any, Final

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig

from stepgraph.engine.instruments import Instrument
from stepgraph.engine.run import Run

_ENDPOINTS: Final = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_UNTRACED_CALL: Final = nullcontext(lambda reply: reply)

_configuring = Lock()


@cache
def configure() -> bool:
    """Act on the `OTEL_*` variables, once. Return whether they allow our spans."""
    if "true" in _listed("OTEL_SDK_DISABLED"):
        return False
    # OpenTelemetry's own default is a collector on localhost, but we contact none unasked.
    default = ["otlp"] if any(map(os.environ.get, _ENDPOINTS)) else []
    if exporters := [x for x in _listed("OTEL_TRACES_EXPORTER") or default if x != "none"]:
        with _configuring:  # `cache` lets the first runs of several threads in at once.
            _export_to(exporters)
    return "stepgraph" not in _listed("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS")


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").lower().replace(",", " ").split()


def _export_to(exporters: list[str]) -> None:
    # A platform may set the variables for all its programs, so they must not stop this one.
    try:
        if not _has_provider():
            from stepgraph._telemetry.exporting import install_provider

            install_provider(exporters)
    except (ImportError, LookupError, ValueError) as error:
        hint = " Install stepgraph's extra 'otel'." if isinstance(error, ImportError) else ""
        logging.getLogger("stepgraph").warning(
            "The OTEL_* variables ask for traces, but none will be sent: %s.%s", error, hint
        )


def _has_provider() -> bool:
    if "opentelemetry.trace" not in sys.modules:  # Setting a provider imports it.
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def is_on() -> bool:
    """Tell whether spans are wanted."""
    return configure() and _has_provider()


def instruments_for(run: Run, graph_name: str) -> list[Instrument]:
    """Return the instrument that makes a run's spans, if they are wanted."""
    if not is_on():
        return []
    from stepgraph._telemetry.runs import RunSpans

    return [RunSpans(run, graph_name)]


def tool_call(
    call: ToolCall, config: RunnableConfig
) -> AbstractContextManager[Callable[[Any], Any]]:
    """Enclose a tool's call in a span. Pass the reply through the function that this gives."""
    if not is_on():
        return _UNTRACED_CALL
    from stepgraph._telemetry.tools import tool_span

    return tool_span(call, config)
