"""What a run that was cancelled, or timed out, leaves behind on its thread.

Sync code cannot be stopped. A sync node that outlasts its run stores its own result when it ends,
so that continuing the thread does not repeat it. The run's record ends at once, but the worker
keeps the thread for a while, so that no run continues it too early.

A run that answers a question holds a claim on it. If the run cannot close that claim itself, it is
closed here, which opens the question again.
"""

from __future__ import annotations

import asyncio
from time import monotonic, time_ns
from typing import Final

from stepgraph.constants import CONF
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.engine import live
from stepgraph.errors import StorageError
from stepgraph.pregel.threads import ThreadView
from stepgraph.server import limits
from stepgraph.server.logs import about, logger
from stepgraph.server.records.runs import RUNS, Ending
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import Page
from stepgraph.server.records.threads import OPEN
from stepgraph.server.runs.execution import Execution
from stepgraph.server.services import Server
from stepgraph.server.users import load_user

_POLL_SECONDS: Final = 0.2
_RELEASE_SECONDS: Final = 30  # It calls the graph's factory, which may be what hung the run.


async def release_claim(server: Server, execution: Execution) -> None:
    """Close the claim of a run that will not go on, if it has one."""
    run = execution.run
    if not await execution.has_stored_anything():  # Then an open claim is another run's.
        return
    try:
        user = load_user(run.caller)
        opening = server.graphs.open(run.graph_id, "threads.read", user, run.kwargs)
        async with asyncio.timeout(_RELEASE_SECONDS), opening as graph:
            fenced = graph.copy({"checkpointer": execution.saver})
            view = ThreadView(fenced, AsyncDriver(), {CONF: {"thread_id": run.thread_id}})
            await view.release_claim()
    except Exception as error:
        if isinstance(error, StorageError) and run.takeovers <= limits.TAKEOVERS:
            raise
        logger.exception("a claim stays open", extra=about(run_id=run.run_id))


async def release_earlier_claim(server: Server, execution: Execution, ending: Ending) -> None:
    """Close the claim of a lost attempt, if this one ended before the engine took it over."""
    run = execution.run
    was_refused = ending.status == "error" and ending.outcome is None  # That changes nothing.
    if run.attempt == 1 or ending.status == "success" or was_refused:
        return
    if live.stragglers_of(run.thread_id, execution.saver):  # They close the claim themselves.
        return
    # If the run was taken over, the claim is the next attempt's. A project's saver has no fence.
    if await server.sql.read(RUNS.count, Where().equal(run_id=run.run_id, turn=run.turn)):
        await release_claim(server, execution)


async def wait_for_sync_nodes(server: Server, execution: Execution, *, is_kept: bool) -> None:
    """Wait for the sync nodes that an ended run left running, while their results are of use.

    Args:
        is_kept: False if the run was rolled back.
    """
    thread_id, deadline = execution.run.thread_id, monotonic() + limits.SYNC_NODE_SECONDS
    try:
        while is_kept and (left := live.stragglers_of(thread_id, execution.saver)):
            if await server.sql.read(_is_new_input_next, thread_id):
                return
            if monotonic() > deadline:
                await release_claim(server, execution)
                return
            await asyncio.wait([task.job for task in left], timeout=_POLL_SECONDS)
    finally:
        live.abandon(thread_id, execution.saver)


def _is_new_input_next(query: Query, thread_id: str) -> bool:
    """New input discards a thread's unfinished step, and with it what a sync node would store."""
    due = Where().test(OPEN).equal(thread_id=thread_id).test("due <= ?", time_ns())
    return any(run.kwargs["input"] is not None for run in RUNS.search(query, due, Page("place", 1)))
