"""The parts that a server process is made of."""

from __future__ import annotations

from dataclasses import dataclass

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint.serving import ServedThreads
from stepgraph.server.auth import Guard
from stepgraph.server.config import Config
from stepgraph.server.custom_app import CustomApp
from stepgraph.server.events import Events
from stepgraph.server.graphs import Graphs
from stepgraph.server.records import threads
from stepgraph.server.records.sql import Sql
from stepgraph.server.runs.dispatch import Dispatcher
from stepgraph.server.runs.webhooks import Webhooks
from stepgraph.server.settings import Settings
from stepgraph.server.signals import Signals
from stepgraph.store.base import BaseStore


@dataclass(kw_only=True)
class Server:
    """What routes, workers and background jobs share.

    Attributes:
        is_stopping: Whether it has been told to stop, so that `/ok` says so.
        is_drained: Whether its runs have stopped too, so that clients should reconnect elsewhere.
    """

    settings: Settings
    config: Config
    custom_app: CustomApp | None
    guard: Guard
    graphs: Graphs
    saver: Saver
    store: BaseStore
    sql: Sql
    signals: Signals
    events: Events
    dispatcher: Dispatcher
    webhooks: Webhooks
    is_stopping: bool = False
    is_drained: bool = False

    async def find_thread(self, thread_id: str) -> threads.Thread | None:
        """Return a thread, without checking access. One in LangGraph's tables is imported first."""
        thread = await self.sql.read(threads.get, thread_id)
        if thread is None and await self.saver.aget_thread(thread_id):
            return await self.sql.read(threads.get, thread_id)
        return thread

    async def find_all_threads(self) -> None:
        """Import the threads of LangGraph's that a search would otherwise miss."""
        await ServedThreads(self.saver).import_all()
