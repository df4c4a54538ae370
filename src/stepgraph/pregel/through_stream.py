"""`invoke` for a graph whose `stream` has been overridden or wrapped.

In LangGraph, `invoke` reads `stream`, so subclasses and tracing libraries that change only `stream`
see every run. Our `invoke` normally builds no chunks. It takes this slower way only for them.
"""

from __future__ import annotations

from typing import Any

from stepgraph.constants import INTERRUPT
from stepgraph.pregel.base import GraphBase
from stepgraph.pregel.calls import Options
from stepgraph.types import GraphOutput, Interrupt

_PASSED_ON = ("context", "print_mode", "interrupt_before", "interrupt_after", "durability")


class OutputCollector:
    """Gives the arguments for `stream`, and makes the result of `invoke` from its chunks."""

    def __init__(self, graph: GraphBase, options: Options) -> None:
        self._wants_chunks = options.stream_mode != "values"
        self._is_v2 = options.version == "v2"
        self._chunks: list[Any] = []
        self._latest: Any = None
        self._interrupts: list[Interrupt] = []
        keys = options.output_keys
        self.arguments = {name: getattr(options, name) for name in _PASSED_ON} | options.extra
        self.arguments["output_keys"] = graph.output_channels if keys is None else keys
        if options.control is not None:
            self.arguments["control"] = options.control
        if self._is_v2:
            self.arguments["version"] = "v2"
        # Version 1 reports questions in the `updates` mode.
        needs_updates = not (self._wants_chunks or self._is_v2)
        mode = ["updates", "values"] if needs_updates else options.stream_mode
        self.arguments["stream_mode"] = mode

    def add(self, chunk: Any) -> None:
        """Take the next chunk."""
        if self._wants_chunks:
            self._chunks.append(chunk)
        elif self._is_v2:
            if not chunk["ns"] or not self.arguments.get("subgraphs"):
                self._latest = chunk["data"]
                self._interrupts += chunk.get("interrupts", ())
        elif len(chunk) == 2 or not chunk[0]:  # With `subgraphs=True`, a namespace comes first.
            mode, data = chunk[-2:]
            is_pause = isinstance(data, dict) and INTERRUPT in data
            if mode == "updates":
                self._interrupts += data[INTERRUPT] if is_pause else ()
            else:
                self._latest = (
                    {k: v for k, v in data.items() if k != INTERRUPT} if is_pause else data
                )

    def result(self) -> Any:
        """Return what `invoke` returns."""
        if self._wants_chunks:
            return self._chunks
        if self._is_v2:
            return GraphOutput(self._latest, tuple(self._interrupts))
        if not self._interrupts:
            return self._latest
        values = self._latest if isinstance(self._latest, dict) else {}
        return {**values, INTERRUPT: self._interrupts}
