"""The run that the calling code belongs to."""

from contextvars import ContextVar
from typing import Final

from stepgraph.server.records.runs import RunRecord

# Set for a run's factory, nodes and tools, and for the tasks that they start.
current_run: Final[ContextVar[RunRecord | None]] = ContextVar("stepgraph_current_run", default=None)
