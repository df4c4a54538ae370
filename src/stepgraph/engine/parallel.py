"""Running the tasks of a step side by side."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from stepgraph.constants import NO_WRITES
from stepgraph.engine.execute import perform, settle
from stepgraph.engine.rivals import delist
from stepgraph.errors import (
    GraphDrained,
    GraphInterrupt,
    ParentCommand,
    StorageError,
    ThreadConflictError,
    is_invalid_resume,
)

if TYPE_CHECKING:
    from stepgraph.engine.run import Run
    from stepgraph.engine.task import Task

# Tasks start in waves, so that quick ones are gone before the rest add to the collector's work.
_WAVE = 32

_log = logging.getLogger("stepgraph")


def reuse_finished(run: Run, tasks: Sequence[Task]) -> list[Task]:
    """Give their writes to the tasks that finished in an earlier run, and return the others."""
    unfinished = []
    for task in tasks:
        outcome = task.outcome
        if outcome is None or not outcome.writes:
            unfinished.append(task)
        else:
            task.writes = [write for write in outcome.writes if write[0] != NO_WRITES]
            task.is_reused = True
    return unfinished


def stops_siblings(error: BaseException | None) -> bool:
    """Tell a failure from a pause, a drain or a bad answer, which let other tasks finish."""
    if error is None or isinstance(error, GraphInterrupt | GraphDrained | ParentCommand):
        return False
    return not is_invalid_resume(error)


async def run_together(run: Run, tasks: Sequence[Task]) -> None:
    """Run `tasks` in the background. Each is saved as it ends, the last with the step itself."""
    driver, observer = run.driver, run.observer
    lane, ended = driver.lane(run.config.get("max_concurrency"), 0), deque["Task"]()
    in_flight = run.in_flight = set(tasks)

    async def job(task: Task) -> None:
        await perform(task)
        in_flight.discard(task)
        if task in run.root.stragglers:
            await _store_late(task)
        else:
            ended.append(task)
            driver.wake()

    def settle_ended() -> tuple[int, BaseException | None]:
        count, failure = 0, None
        while ended:
            task, count = ended.popleft(), count + 1
            settle(task)
            if failure is None and stops_siblings(task.error):
                failure = task.error
        return count, failure

    deadline = None if run.step_timeout is None else time.monotonic() + run.step_timeout
    remaining, failure = len(tasks), None
    try:
        for started, task in enumerate(tasks, 1):
            lane.spawn(partial(job, task), task)
            if not started % _WAVE:
                await driver.sleep(0)
        while True:
            await driver.wait(None if deadline is None else max(0, deadline - time.monotonic()))
            count, failure = settle_ended()
            if failure is not None:
                raise failure
            remaining -= count
            if not remaining:
                return
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"Step {run.step} passed step_timeout={run.step_timeout}.")
            if count and run.ledger is not None:
                await run.ledger.save()
            if observer is not None:
                await observer.deliver(until=ended)  # saving must not wait for a slow reader
    except BaseException:
        run.is_stopping = True
        lane.cancel()
        if failure is None and (left := lane.detach()) and run.root.is_stopping:
            run.root.stragglers.update(left)
        try:
            await lane.join()
            if failure is not None:
                await driver.join(list(run.stragglers))
        finally:
            if run.root.is_stopping:  # a cancel may have ended the wait
                run.root.stragglers.update(lane.detach())
            in_flight.clear()
            settle_ended()
        raise


async def _store_late(task: Task) -> None:
    """Store a task that its cancelled run left running. The last one closes the run's claim."""
    root = task.run.root
    try:
        settle(task)
        if task.run.ledger is not None:
            await task.run.ledger.close(None)
        root.stragglers.discard(task)
        if root.has_ended and root.ledger is not None:
            await root.ledger.close(None)
    except (StorageError, ThreadConflictError) as error:
        _log.warning("Node %r ended after its run, and was not saved: %s", task.node.name, error)
    finally:
        root.stragglers.discard(task)
        if root.has_ended and not root.stragglers:
            delist(root)
