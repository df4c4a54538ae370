"""Moving threads and store items in from LangGraph's tables, and out to them again."""

from stepgraph.checkpoint.interchange.exporting import export_threads
from stepgraph.checkpoint.interchange.importing import import_threads
from stepgraph.checkpoint.interchange.items import export_items, import_items
from stepgraph.checkpoint.interchange.report import Loss, NothingToImportError, Progress, Report

__all__ = [
    "Loss",
    "NothingToImportError",
    "Progress",
    "Report",
    "export_items",
    "export_threads",
    "import_items",
    "import_threads",
]
