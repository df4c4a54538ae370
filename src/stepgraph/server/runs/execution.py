"""One attempt at a run: calls the graph, and says how that ended.

Recovery has one rule. If an earlier attempt stored anything, then it stored the run's input or
command too, since those come first. So the graph is called with no input, and continues from its
last checkpoint. The engine is told that this is a recovery, so that it stops again at a breakpoint
that the earlier attempt had reached.
"""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any, Final, cast

from langchain_core.runnables import RunnableConfig

from stepgraph._tracebacks import from_users_code
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_IN_TIME,
    CONFIG_KEY_INSTRUMENTS,
    CONFIG_KEY_RECOVERING,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_STRICT_RESUME,
    CONFIG_KEY_UNSAVED,
    CONFIG_KEY_WAKE,
)
from stepgraph.engine.budget import TokenBudget
from stepgraph.errors import (
    GraphDrained,
    MigrationError,
    ThreadConflictError,
    UnknownInterruptError,
    is_invalid_resume,
)
from stepgraph.runtime import RunControl, Runtime, ServerInfo
from stepgraph.server.errors import is_outage
from stepgraph.server.graphs import RUNNING, Graph, field_names, user_keys
from stepgraph.server.logs import about, logger
from stepgraph.server.records import threads
from stepgraph.server.records.runs import Ending, RunRecord
from stepgraph.server.runs import approvals
from stepgraph.server.runs.current import current_run
from stepgraph.server.runs.inputs import as_command
from stepgraph.server.runs.recorder import EventRecorder
from stepgraph.server.runs.usage import UsageRecorder
from stepgraph.server.services import Server
from stepgraph.server.typed_arguments import with_types
from stepgraph.server.users import load_user

_IDS: Final = {"thread_id", "run_id", "graph_id", "assistant_id"}
_OPTIONS: Final = ("interrupt_before", "interrupt_after", "durability")


class Execution:
    """One attempt at a run.

    Attributes:
        control: Drains this run alone. Its nodes can reach it, as `runtime.control`.
        limits: Its `run_timeout` and `token_budget`, where it has them.
        saver: What the graph saves through. In a cluster, it is fenced to this attempt.
    """

    def __init__(self, server: Server, run: RunRecord, recorder: EventRecorder) -> None:
        self._server, self.run, self._recorder = server, run, recorder
        self.control = RunControl()
        self.limits = server.settings.limits_for(run.kwargs["config"])
        self.usage = UsageRecorder(server.sql, run)
        self.saver = server.checkpointer
        if fenced := server.dispatcher.saver_for(run):
            self.saver = server.external.with_builtin(fenced) if server.external else fenced

    async def execute(self) -> Ending | None:
        """Continue the run from where earlier attempts left it. `None` means it was drained."""
        server, run = self._server, self.run
        current_run.set(run)
        try:
            run = self.run = replace(run, kwargs=with_types(run.kwargs, server.saver.serde))
            user = load_user(run.caller)
            async with server.graphs.open(run.graph_id, RUNNING, user, run.kwargs) as graph:
                if self.saver is not server.checkpointer:
                    graph = graph.copy({"checkpointer": self.saver})
                given, keys = await self._starting_point()
                with self.usage.meter.listening():
                    await self._call(graph, given, self._config(graph, keys))
        except GraphDrained:
            return None
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # A node may raise anything, SystemExit included.
            if is_outage(error) and server.sql.database.raised(error) and run.takeovers < 2:
                raise  # The server's own database failed. The worker tries again once it is back.
            logger.exception("run failed", extra=about(run_id=run.run_id, thread_id=run.thread_id))
            return _failure(error, with_traceback=server.settings.is_dev)
        return Ending("success")

    async def has_stored_anything(self) -> bool:
        """Tell whether the thread has changed since the run's first attempt began."""
        server, run = self._server, self.run
        if server.external is not None:
            await server.external.arefresh(run.thread_id)
        head = await server.sql.read(threads.head, run.thread_id)
        return head is not None and head.updated != run.began

    async def _starting_point(self) -> tuple[Any, dict[str, Any]]:
        """Return the graph's input, and the keys of `configurable` that say where it starts."""
        run = self.run
        if run.attempt > 1 and await self.has_stored_anything():
            return None, {CONFIG_KEY_RECOVERING: True}
        head = await self._server.sql.read(threads.head, run.thread_id) if run.answers else None
        command = approvals.bound_command(run, head)
        return as_command(command) if command else run.kwargs["input"], run.kwargs["checkpoint"]

    def _config(self, graph: Graph, keys: dict[str, Any]) -> RunnableConfig:
        server, run = self._server, self.run
        config, user = run.kwargs["config"], load_user(run.caller)
        context, headers = run.kwargs["context"], server.config.http.configurable_headers
        configurable = context | config[CONF] | keys | user_keys(user)
        # Strings in `configurable` are saved with each checkpoint. Headers and typed context are
        # not meant to be, and may be secret.
        unsaved = context.keys() - config[CONF].keys() if graph.context_schema else set()
        if (cipher := server.sql.cipher).is_on:  # A thread's head has them in plain text.
            metadata = config["metadata"] if cipher.covers_metadata else ()
            unsaved |= {*context, *config[CONF], *metadata} - _IDS
        configurable[CONFIG_KEY_UNSAVED] = unsaved | set(filter(headers.passes, config[CONF]))
        configurable[CONFIG_KEY_STRICT_RESUME] = run.kwargs["strict_resume"]
        if run.kwargs.get("wake"):
            configurable[CONFIG_KEY_WAKE] = "always"
        elif run.answers and run.due == run.created:
            configurable[CONFIG_KEY_IN_TIME] = True
        info = ServerInfo(run.assistant_id, run.graph_id, user)
        configurable[CONFIG_KEY_RUNTIME] = Runtime(server_info=info)
        configurable[CONFIG_KEY_INSTRUMENTS] = self._instruments()
        for_graph = {key: value for key, value in config.items() if key not in self.limits}
        return cast(RunnableConfig, for_graph | {CONF: configurable})

    def _instruments(self) -> list[Any]:
        meter, budget = self.usage.meter, self.limits.get("token_budget")
        counting = [meter.instrument, self.usage.instrument]
        return [TokenBudget(budget, meter.total).instrument, *counting] if budget else counting

    def _context(self, graph: Graph) -> Any:
        """Return the run's settings, whether they were sent as `context` or as `configurable`."""
        given, context = self.run.kwargs["config"][CONF], self.run.kwargs["context"]
        if names := field_names(graph.context_schema):
            return {key: each for key, each in (given | context).items() if key in names}
        is_header = self._server.config.http.configurable_headers.passes
        settings = {key: each for key, each in given.items() if not (key in _IDS or is_header(key))}
        return settings | context or None

    async def _call(self, graph: Graph, given: Any, config: RunnableConfig) -> None:
        kwargs, recorder = self.run.kwargs, self._recorder
        options = {key: kwargs[key] for key in _OPTIONS}
        options |= {"context": self._context(graph), "control": self.control}
        if not kwargs["stream_mode"]:
            await graph.ainvoke(given, config, **options)
            return
        options["subgraphs"], modes = kwargs["stream_subgraphs"], recorder.graph_modes
        if "events" not in kwargs["stream_mode"]:
            async for parts in graph.astream(given, config, stream_mode=modes, **options):
                await recorder.chunk(parts)
            return
        modes = modes or ["updates"]
        async for event in graph.astream_events(given, config, stream_mode=modes, **options):
            await recorder.callback(event)


def _failure(error: BaseException, *, with_traceback: bool) -> Ending:
    try:
        message = str(error)
    except Exception:  # Its class has a faulty `__str__`.
        message = "The error's message could not be read."
    described = {"error": type(error).__name__, "message": message}
    if with_traceback:
        described["traceback"] = from_users_code(error)
    if isinstance(error, UnknownInterruptError | ThreadConflictError | MigrationError):
        return Ending("error", described)  # The run was refused, and did not change its thread.
    return Ending("error", described, "interrupted" if is_invalid_resume(error) else "error")
