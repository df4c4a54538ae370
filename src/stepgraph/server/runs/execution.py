"""One attempt at a run: calls the graph, and says how that ended."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any, Final, cast

from langchain_core.runnables import RunnableConfig

from stepgraph.constants import (
    CONF,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_STRICT_RESUME,
    CONFIG_KEY_UNSAVED,
)
from stepgraph.errors import (
    GraphDrained,
    StrandedThreadError,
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
from stepgraph.server.runs.recovery import reached_ending
from stepgraph.server.services import Server
from stepgraph.server.typed_arguments import with_types
from stepgraph.server.users import load_user

_IDS: Final = {"thread_id", "run_id", "graph_id", "assistant_id"}


async def execute(
    server: Server, run: RunRecord, recorder: EventRecorder, control: RunControl
) -> Ending | None:
    """Take a run on from wherever earlier attempts left it. Returns `None` if it was drained."""
    current_run.set(run)
    try:
        run = replace(run, kwargs=with_types(run.kwargs, server.saver.serde))
        async with server.graphs.open(
            run.graph_id, RUNNING, load_user(run.caller), run.kwargs
        ) as graph:
            if saver := server.dispatcher.saver_for(run):
                fenced = server.external.with_builtin(saver) if server.external else saver
                graph = graph.copy({"checkpointer": fenced})
            if run.attempt > 1 and server.external is not None:
                await server.external.arefresh(run.thread_id)
            given, place = run.kwargs["input"], run.kwargs["checkpoint"]
            head = None
            if run.attempt > 1 or run.answers:
                head = await server.sql.read(threads.head, run.thread_id)
            if run.attempt > 1 and head is not None and head.updated != run.began:
                if ending := await reached_ending(graph, run, head):
                    return ending
                given, place = None, {}
            elif command := approvals.bound_command(run, head):
                given = as_command(command)
            config = _config(server, graph, run, place)
            await _call(server, graph, given, config, run, recorder, control)
    except GraphDrained:
        return None
    except asyncio.CancelledError:
        raise
    except BaseException as error:  # A node may raise anything, SystemExit included.
        if is_outage(error) and server.sql.database.raised(error) and run.takeovers < 2:
            raise  # The server's own database failed. The worker tries again once it is back.
        logger.exception("run failed", extra=about(run_id=run.run_id, thread_id=run.thread_id))
        return _failure(error)
    return Ending("success")


def _failure(error: BaseException) -> Ending:
    try:
        message = str(error)
    except Exception:  # Its class has a faulty `__str__`.
        message = "The error's message could not be read."
    described = {"error": type(error).__name__, "message": message}
    if isinstance(error, UnknownInterruptError | ThreadConflictError | StrandedThreadError):
        return Ending("error", described)  # The run was refused, and did not change its thread.
    return Ending("error", described, "interrupted" if is_invalid_resume(error) else "error")


def _config(server: Server, graph: Graph, run: RunRecord, place: dict[str, Any]) -> RunnableConfig:
    config, user = run.kwargs["config"], load_user(run.caller)
    context, headers = run.kwargs["context"], server.config.http.configurable_headers
    configurable = context | config[CONF] | place | user_keys(user)
    # Strings in `configurable` are saved with each checkpoint. Headers and typed context are not
    # meant to be, and may be secret.
    unsaved = context.keys() - config[CONF].keys() if graph.context_schema else set()
    if (cipher := server.sql.cipher).is_on:  # A thread's head has them in plain text.
        secret = {*context, *config[CONF], *(config["metadata"] if cipher.covers_metadata else ())}
        unsaved |= secret - _IDS
    configurable[CONFIG_KEY_UNSAVED] = unsaved | set(filter(headers.passes, config[CONF]))
    configurable[CONFIG_KEY_STRICT_RESUME] = run.kwargs["strict_resume"]
    info = ServerInfo(run.assistant_id, run.graph_id, user)
    configurable[CONFIG_KEY_RUNTIME] = Runtime(server_info=info)
    return cast(RunnableConfig, config | {CONF: configurable})


def _context(server: Server, graph: Graph, run: RunRecord) -> Any:
    """Return the run's settings, whether they were sent as `context` or as `configurable`."""
    given = run.kwargs["config"][CONF]
    if names := field_names(graph.context_schema):
        return {key: each for key, each in (given | run.kwargs["context"]).items() if key in names}
    is_header = server.config.http.configurable_headers.passes
    settings = {key: each for key, each in given.items() if not (key in _IDS or is_header(key))}
    return settings | run.kwargs["context"] or None


async def _call(
    server: Server,
    graph: Graph,
    given: Any,
    config: RunnableConfig,
    run: RunRecord,
    recorder: EventRecorder,
    control: RunControl,
) -> None:
    options = {
        key: run.kwargs[key] for key in ("interrupt_before", "interrupt_after", "durability")
    }
    options |= {"context": _context(server, graph, run), "control": control}
    if not run.kwargs["stream_mode"]:
        await graph.ainvoke(given, config, **options)
        return
    options["subgraphs"] = run.kwargs["stream_subgraphs"]
    if "events" not in run.kwargs["stream_mode"]:
        async for parts in graph.astream(
            given, config, stream_mode=recorder.graph_modes, **options
        ):
            await recorder.chunk(parts)
        return
    modes = recorder.graph_modes or ["updates"]
    async for event in graph.astream_events(given, config, stream_mode=modes, **options):
        await recorder.callback(event)
