"""Chooses the journal for a saver."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.external import ExternalCaller, ExternalSaver
from stepgraph.checkpoint.foreign import ForeignJournal, SaverCaller
from stepgraph.checkpoint.journal import Journal


def open_journal(saver: Any, thread_id: str, namespace: str, config: RunnableConfig) -> Journal:
    """Return a run's root journal. Savers that are not ours see `config` in each call."""
    if isinstance(saver, Saver):
        return saver._open_journal(thread_id, namespace, config)
    if isinstance(saver, ExternalSaver):
        return ForeignJournal(ExternalCaller(saver, thread_id, config), namespace)
    return ForeignJournal(SaverCaller(saver, thread_id, config), namespace)
