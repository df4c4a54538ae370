"""The parts that a server process is made of."""

from __future__ import annotations

from dataclasses import dataclass

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint._serving import Head, ServedThreads
from stepgraph.checkpoint.external import ExternalSaver
from stepgraph.server.auth import Guard
from stepgraph.server.config import Config
from stepgraph.server.custom_app import CustomApp
from stepgraph.server.errors import Refusal
from stepgraph.server.events import Events
from stepgraph.server.graphs import Graphs
from stepgraph.server.priority import PriorityHandler
from stepgraph.server.records import threads
from stepgraph.server.records.runs import RunRecord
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
        saver: The built-in saver, in the server's database.
        external: The project's own saver, if it has one. Use `checkpointer` to reach either.
        is_stopping: Whether it has been told to stop, so that `/ok` says so.
        is_drained: Whether its runs have stopped too, so that clients should reconnect elsewhere.
    """

    settings: Settings
    config: Config
    custom_app: CustomApp | None
    guard: Guard
    graphs: Graphs
    saver: Saver
    external: ExternalSaver | None
    store: BaseStore
    sql: Sql
    signals: Signals
    events: Events
    dispatcher: Dispatcher
    webhooks: Webhooks
    priority: PriorityHandler | None
    is_stopping: bool = False
    is_drained: bool = False

    @property
    def checkpointer(self) -> Saver | ExternalSaver:
        """The saver that has the threads' checkpoints."""
        return self.external or self.saver

    @property
    def default_lifetime(self) -> threads.Lifetime:
        """The lifetime of a new thread for which the request gives none."""
        given = self.config.checkpointer.ttl
        return threads.Lifetime.in_minutes(given.default_ttl, given.strategy)

    def require_of_saver(self, method: str, purpose: str) -> None:
        """Refuse a request that needs an optional method, if the project's saver lacks it."""
        if self.external is not None and not self.external.has(method):
            raise Refusal(422, f"The project's saver has no {method}(), which {purpose} needs.")

    async def saver_for_analysis(self, thread_id: str) -> Saver:
        """Return the saver from which a thread's steps, differences and blame can be read."""
        holder = await self.external.holder(thread_id) if self.external else self.saver
        if not isinstance(holder, Saver):
            raise Refusal(422, f"This needs a built-in saver, not {type(holder).__name__}.")
        return holder

    async def roll_back(self, run: RunRecord) -> None:
        """Put a thread back as it was before a run. Repeating it does no harm."""
        external = self.external
        if external is None or await external.holder(run.thread_id) is self.saver:
            await ServedThreads(self.saver).roll_back(run.thread_id, run.run_id, run.undo)
        else:
            await ServedThreads(self.saver).return_events(run.thread_id, run.run_id)
            await external.own.adelete_for_runs([run.run_id])
            await external.arefresh(
                run.thread_id, like=Head(*run.undo["head"]) if run.undo else None
            )

    async def find_thread(self, thread_id: str) -> threads.Thread | None:
        """Return a thread, without checking access. A thread stored elsewhere is imported."""
        thread = await self.sql.read(threads.get, thread_id)
        if thread is None and self.external is not None:
            await self.external.arefresh(thread_id)
        if thread is None and await self.saver.aget_thread(thread_id):
            return await self.sql.read(threads.get, thread_id)
        return thread

    async def find_all_threads(self) -> None:
        """Import the threads of LangGraph's that a search would otherwise miss."""
        await ServedThreads(self.saver).import_all()
