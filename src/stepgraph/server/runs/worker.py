"""Executes runs: one at a time for each thread, and a limited number at a time in all.

A run that kills its process, as by a segfault, takes the runs beside it down too, and nothing says
which of them it was. So the more often a run has been taken over, the fewer like it run at once,
until it runs as the only one. After that only the guilty run uses up its `limits.TAKEOVERS`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context
from dataclasses import dataclass
from time import monotonic, time_ns

from stepgraph.server import limits, metrics, signals
from stepgraph.server.encryption import use_context_of
from stepgraph.server.logs import about, logger
from stepgraph.server.records import runs
from stepgraph.server.records.runs import Ending, RunRecord
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import SECOND
from stepgraph.server.runs import cancelled
from stepgraph.server.runs.execution import Execution
from stepgraph.server.runs.recorder import EventRecorder
from stepgraph.server.runs.slots import Slots
from stepgraph.server.services import Server
from stepgraph.server.tracing import traced


@dataclass
class _Attempt:
    execution: Execution
    task: asyncio.Task[Ending | None]
    is_cancelled: bool = False

    def stop(self) -> None:
        """Cancel the graph. A subgraph that sync code runs can only stop after its step."""
        self.is_cancelled = True
        self.execution.control.request_drain()
        self.task.cancel()


class Worker:
    """Executes the runs that the dispatcher gives to this process."""

    def __init__(self, server: Server, jobs: int) -> None:
        self._server = server
        self._slots = [Slots(jobs) for _ in runs.DEPTHS]
        self._suspect_slots = {
            (depth, suspicion): asyncio.Semaphore(count)
            for depth in runs.DEPTHS
            for suspicion, count in limits.RUNS_AT_ONCE_BY_TAKEOVERS.items()
        }
        self._is_draining = False
        self._thread_tasks: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._attempts: dict[str, _Attempt] = {}

    def execute_thread(
        self,
        thread_id: str,
        due: int,
        depth: int,
        holds_thread: Callable[[], bool] = lambda: True,
        priority: int = 0,
    ) -> asyncio.Task[None]:
        """See `dispatch.ExecuteThread`."""
        key = thread_id, depth
        earlier = self._thread_tasks.get(key)

        def start_next(query: Query, suspicion: int) -> RunRecord | None:
            return (
                runs.start_next(query, thread_id, due, depth, suspicion) if holds_thread() else None
            )

        async def after_earlier() -> None:
            try:
                if earlier is not None:
                    await asyncio.wait([earlier])
                await self._execute_due_runs(start_next, depth, priority)
            finally:
                if self._thread_tasks[key] is task:
                    del self._thread_tasks[key]

        # In a context of its own: nodes must not inherit that of the request or the dispatcher.
        task = self._thread_tasks[key] = asyncio.create_task(after_earlier(), context=Context())
        return task

    async def _execute_due_runs(
        self, start_next: Callable[[Query, int], RunRecord | None], depth: int, priority: int
    ) -> None:
        suspicion, has_more = 0, True
        while has_more:
            try:
                suspect_slots = self._suspect_slots.get((depth, suspicion))
                async with suspect_slots or nullcontext(), self._slots[depth].take(priority):
                    if self._is_draining:
                        return
                    if (run := await self._server.sql.write(start_next, suspicion)) is None:
                        return
                    suspicion = run.suspicion if run.status == "pending" else 0
                    if not suspicion:
                        with metrics.running.track_inprogress():
                            has_more = await self._attempt(run)
            except Exception as error:
                # Usually the database is down. A run that was left running is taken over here.
                logger.error("a run will be tried again", extra=about(error=repr(error)))
                await asyncio.sleep(1)

    async def _attempt(self, run: RunRecord) -> bool:
        server, started = self._server, monotonic()
        use_context_of(run.kwargs)
        if run.attempt == 1:
            metrics.wait_seconds.observe(max(time_ns() - run.due, 0) / SECOND)
        elif run.takeovers:
            metrics.takeovers.inc()
        recorder = EventRecorder(server.events, run)
        await recorder.add("metadata", {"run_id": run.run_id, "attempt": run.attempt})
        execution = Execution(server, run, recorder)
        ending = await traced(run, self._execute(execution))
        await execution.usage.astore()
        await server.events.flush()
        if ending is None:
            await server.sql.write(runs.release, run)
            return False

        def finish(query: Query) -> tuple[RunRecord | None, bool]:
            ended = runs.finish(query, run, ending, recorder.count)
            return ended, runs.has_unfinished(query, run.thread_id)

        ended, has_more = await server.sql.write(finish)
        fields = {"run_id": run.run_id, "thread_id": run.thread_id, "graph": run.graph_id}
        if ended is None:
            logger.warning("run was taken over or deleted", extra=about(**fields))
            return has_more
        if ended.is_open:
            await server.roll_back(run)
            await server.sql.write(runs.forget, run)
        status, seconds = "rolled_back" if ended.is_open else ended.status, monotonic() - started
        await recorder.done(ended.shown_error)
        server.signals.send(signals.ended(run.run_id))
        metrics.run_seconds.labels(run.graph_id, status).observe(seconds)
        facts = about(**fields, status=status, seconds=round(seconds, 3), tokens=ended.tokens)
        logger.info("run ended", extra=facts)
        await cancelled.wait_for_sync_nodes(server, execution, is_kept=not ended.is_open)
        return has_more

    async def _execute(self, execution: Execution) -> Ending | None:
        """Return how the run ended, or `None` if it was drained."""
        run = execution.run
        if run.cancel == "interrupt" or run.takeovers > limits.TAKEOVERS:
            await cancelled.release_claim(self._server, execution)
        if run.cancel:
            return Ending("interrupted")
        if run.takeovers > limits.TAKEOVERS:
            message = f"Its process was lost {run.takeovers} times. Perhaps it crashes its worker."
            return Ending("error", {"error": "RunAbandoned", "message": message}, "error")
        if self._is_draining:
            return None
        if ending := await self._until_ended_or_stopped(execution):
            await cancelled.release_earlier_claim(self._server, execution, ending)
        return ending

    async def _until_ended_or_stopped(self, execution: Execution) -> Ending | None:
        run, task = execution.run, asyncio.create_task(execution.execute())
        attempt = self._attempts[run.run_id] = _Attempt(execution, task)
        seconds = execution.limits.get("run_timeout")
        try:
            await asyncio.wait([task], timeout=seconds)
            if is_late := not (task.done() or attempt.is_cancelled):
                attempt.stop()
            if not task.done():
                await asyncio.wait([task])
        finally:
            del self._attempts[run.run_id]
        if not task.cancelled() and (ending := task.result()):
            return ending
        if is_late:
            message = f"The run passed its limit of {seconds:g} seconds. Its thread can go on."
            return Ending("timeout", {"error": "RunTimeout", "message": message})
        return None if self._is_draining and not attempt.is_cancelled else Ending("interrupted")

    async def stop_unwanted(self) -> None:
        """Stop the attempts whose runs were cancelled, deleted or taken over."""
        if not (attempts := dict(self._attempts)):
            return
        found = await self._server.sql.read(runs.unfinished, Where().among("run_id", [*attempts]))
        wanted = {(each.run_id, each.turn) for each in found if not each.cancel}
        for run_id, attempt in attempts.items():
            if (run_id, attempt.execution.run.turn) not in wanted and not attempt.is_cancelled:
                attempt.stop()

    async def drain(self, seconds: float) -> None:
        """Stop each run at the end of its step, or after `seconds`, and leave it to go on later."""
        self._is_draining = True
        for attempt in self._attempts.values():
            attempt.execution.control.request_drain()
        if self._thread_tasks:
            await asyncio.wait(self._thread_tasks.values(), timeout=seconds)
        for attempt in self._attempts.values():
            attempt.task.cancel()
        if self._thread_tasks:
            await asyncio.wait(self._thread_tasks.values(), timeout=3)
