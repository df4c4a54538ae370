"""Running the tasks of one step, side by side if there are several."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from stepgraph.constants import NO_WRITES
from stepgraph.engine import live
from stepgraph.engine.commands import merged
from stepgraph.engine.execute import perform, settle
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task
from stepgraph.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    ParentCommand,
    StorageError,
    ThreadConflictError,
    is_invalid_resume,
)

# Tasks start in batches, so that quick ones are freed before the garbage collector must scan them.
_BATCH = 32

_log = logging.getLogger("stepgraph")


async def run_step(run: Run, tasks: Sequence[Task], is_inline: bool) -> None:
    """Run those of `tasks` that have not finished before, and raise if one did not end well."""
    observer = run.observer
    due = reuse_finished(tasks) if run.position.outcomes else tasks
    if observer is not None:
        for task in tasks:
            observer.task_planned(task)
        for task in tasks:
            if task.is_reused:
                observer.task_ended(task)
        await observer.deliver()
    if len(due) == 1 and (is_inline or due[0].node.action is None):
        await perform(run, due[0])
        settle(run, due[0])
    elif due:
        pool = Pool(run)
        try:
            await pool.start(due)
            await pool.finish(due)
        except BaseException:
            await pool.stop()
            raise
    raise_errors(due)


def reuse_finished(tasks: Sequence[Task]) -> list[Task]:
    """Give their writes to the tasks that finished in an earlier run, and return the others."""
    for task in tasks:
        if (outcome := task.outcome) is not None and outcome.writes:
            task.writes = [write for write in outcome.writes if write[0] != NO_WRITES]
            task.is_reused = True
    return [task for task in tasks if not task.is_reused]


def raise_errors(tasks: Sequence[Task]) -> None:
    """Raise what ends a step: the first failure, else the handoffs, else all the questions."""
    if not (errors := [task.error for task in tasks if task.error is not None]):
        return
    if failure := next((each for each in errors if not isinstance(each, GraphBubbleUp)), None):
        raise failure
    if handoffs := [each.args[0] for each in errors if isinstance(each, ParentCommand)]:
        raise ParentCommand(merged([each for each in handoffs if each.graph == handoffs[0].graph]))
    if pauses := [each for each in errors if isinstance(each, GraphInterrupt)]:
        raise GraphInterrupt(tuple(question for each in pauses for question in each.args[0]))
    raise errors[0]


def stops_siblings(error: BaseException | None) -> bool:
    """Tell a failure from a pause, a drain or a bad answer, which let other tasks finish."""
    if error is None or isinstance(error, GraphInterrupt | GraphDrained | ParentCommand):
        return False
    return not is_invalid_resume(error)


class Pool:
    """Tasks that run in the background, in threads or as asyncio tasks.

    A job only runs its task and queues it in `_ended`. Recording and streaming happen in the run's
    own coroutine, one task at a time.
    """

    def __init__(self, run: Run, on_settled: Callable[[Task], None] | None = None) -> None:
        self._run, self._on_settled = run, on_settled
        self._lane = run.driver.lane(run.settings.config.get("max_concurrency"), 0)
        self._ended: deque[Task] = deque()
        self._running: set[Task] = set()
        self._failure: BaseException | None = None
        run.in_flight = self._running

    async def start(self, tasks: Sequence[Task]) -> None:
        """Start `tasks`, or queue them if `max_concurrency` others are running."""
        self._running.update(tasks)
        for count, task in enumerate(tasks, 1):
            self._lane.spawn(partial(self._job, task), task)
            if not count % _BATCH:
                await self._run.driver.sleep(0)

    async def _job(self, task: Task) -> None:
        await perform(self._run, task)
        self._running.discard(task)
        if task in self._run.root.stragglers:
            await _store_late(self._run, task)
        else:
            self._ended.append(task)
            self._run.driver.wake()

    def _settle_ended(self) -> list[Task]:
        settled = [self._ended.popleft() for _ in range(len(self._ended))]
        for task in settled:
            settle(self._run, task)
            if self._on_settled is not None:
                self._on_settled(task)
        return settled

    def raise_failure(self, ended: Iterable[Task]) -> None:
        """Raise the error of the first task that failed, which stops the others."""
        self._failure = next((task.error for task in ended if stops_siblings(task.error)), None)
        if self._failure is not None:
            raise self._failure

    async def finish(
        self,
        tasks: Iterable[Task],
        after_saving: Callable[[], Awaitable[None]] | None = None,
        *,
        raises: bool = True,
    ) -> None:
        """Wait for `tasks`. Each is saved as it ends, and the last with the step's checkpoint."""
        run, left, limit = self._run, set(tasks), self._run.settings.step_timeout
        deadline = None if limit is None else time.monotonic() + limit
        while True:
            await run.driver.wait(None if deadline is None else max(0, deadline - time.monotonic()))
            settled = self._settle_ended()
            if raises:
                self.raise_failure(task for task in settled if task in left)
            left.difference_update(settled)
            if not left:
                return
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"Step {run.position.step} passed step_timeout={limit}.")
            if settled and run.recorder is not None:
                await run.recorder.save()
            if settled and after_saving is not None:
                await after_saving()
            if run.observer is not None:
                await run.observer.deliver(until=self._ended)  # saving must not wait for a reader

    async def stop(self) -> None:
        """Cancel the tasks that are left, and record all that end.

        Sync code cannot be cancelled. After a sibling's failure, we wait for it. After a cancel or
        a timeout the caller must not wait, so such a task is left to store itself.
        """
        run, root, lane = self._run, self._run.root, self._lane
        root.is_stopping |= run.parent is None
        lane.cancel()
        try:
            if self._failure is None:
                self._detach()
            await lane.join()
            if self._failure is not None and run.parent is None:
                await run.driver.join(list(root.stragglers))
        finally:
            self._detach()  # a cancel may have ended the wait
            self._running.clear()
            self._settle_ended()

    def _detach(self) -> None:
        # If the root goes on, a node above timed out. Its retry must not meet a late result.
        left, root = self._lane.detach(), self._run.root
        root.stragglers.update(left if root.is_stopping else ())


async def _store_late(run: Run, task: Task) -> None:
    """Store a task that its cancelled run left running. The last one closes the run's claim."""
    root = run.root
    try:
        settle(run, task)
        if run.recorder is not None:
            await run.recorder.close(None, keeps_claim=True)
        root.stragglers.discard(task)
        if root.has_ended and root.recorder is not None and not root.stragglers:
            await root.recorder.close(None)
    except (StorageError, ThreadConflictError) as error:
        _log.warning("Node %r ended after its run, and was not saved: %s", task.node.name, error)
    finally:
        root.stragglers.discard(task)
        if root.has_ended:
            live.discard(run)
