"""Running the steps of a region, and beside them the tasks of later steps that can start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, Final

from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.journal import TaskRecord
from stepgraph.constants import (
    BRANCHES,
    EARLY_WORK,
    INTERRUPT,
    NULL_TASK_ID,
    RESUME,
    TASK_SCOPES,
)
from stepgraph.engine.ahead.ancestry import Ancestry, Visit
from stepgraph.engine.ahead.forecast import Forecast
from stepgraph.engine.ahead.records import EarlyRecords, wrapped_records
from stepgraph.engine.ahead.schedule import Schedule
from stepgraph.engine.breakpoints import hits
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.parallel import Pool, raise_errors, reuse_finished
from stepgraph.engine.plan import PregelNode
from stepgraph.engine.position import Position
from stepgraph.engine.recorder import path_text
from stepgraph.engine.run import Run
from stepgraph.engine.stored import is_jump
from stepgraph.engine.task import Scope, Task, plan_tasks, task_id
from stepgraph.errors import GraphDrained, GraphInterrupt

# How many steps a branch may get ahead of the slowest. A forecast costs as much as this lead.
MAX_LEAD: Final = 256


def is_in_region(position: Position) -> bool:
    """Tell whether a loaded checkpoint was left by branches that ran ahead."""
    return bool(position.state.hidden(BRANCHES) or wrapped_records(position.outcomes))


class Region:
    """The steps from a split until its branches have all met.

    The loop's own tasks say only what is due. Each is run by a *worker*: a task with the same id,
    whose position holds the state of its branch.

    Attributes:
        has_ended: Whether the branches have met, so that ordinary steps follow.
        next_tasks: Those of the coming step.
    """

    def __init__(self, run: Run, tasks: Sequence[Task]) -> None:
        self.has_ended, self.next_tasks = False, list(tasks)
        self._run, self._position = run, (position := run.position)
        self._is_resumed = tasks[0].is_resumed
        self._last_step = position.stop  # no task of a later step may start
        self._workers: dict[Visit, Task] = {}
        self._running: dict[Task, Visit] = {}
        self._pool = Pool(run, self._note_ended)

        state, record = position.state, position.state.hidden(BRANCHES)
        self._anchor = (state.hidden(EARLY_WORK) or {}).get("anchor") or tasks[0].checkpoint_id
        command = position.outcomes.get(NULL_TASK_ID, Outcome()).writes
        is_moved = any(is_jump(key) for key, _ in command)
        if is_moved:  # the caller chose other tasks, so this is a new split
            self._anchor, record = task_id(tasks[0].checkpoint_id, f"goto {len(command)}"), None
        elif command:
            state = position.before_command or state
        self._ancestry = Ancestry(state, record)
        self._schedule = Schedule(run.settings, self._ancestry, self._anchor)
        self._records = EarlyRecords(position, run.recorder, self._anchor)
        self._visits = self._schedule.begin(tasks, state, record)
        if command and not is_moved:
            self._share_updates(tasks, command)
        if run.recorder is not None:
            run.recorder.divert = self._records.add

    def _share_updates(self, tasks: Sequence[Task], writes: Sequence[Any]) -> None:
        """Make each caller's update a predecessor of the tasks that were unfinished when it came.

        The other branches may have run on already, so they see it only where they meet these.
        """
        notes = [dict(each.writes)[RESUME] for each in self._records.kept(NULL_TASK_ID)]
        if not notes or notes[-1][0] < len(writes):
            unfinished = [t.id for t in tasks if not t.has_finished and not self._finished_early(t)]
            notes.append([len(writes), unfinished])
            self._records.keep(
                NULL_TASK_ID, TaskRecord(NULL_TASK_ID, "", "", [(RESUME, notes[-1])])
            )
        step, start = self._position.step, 0
        for end, ids in notes:
            own = [self._ancestry.copy_of_write(*write) for write in writes[start:end]]
            update = Visit(f"update {step} {end}", "", step, (end,), (), True, own)
            self._ancestry.merge([update])
            for visit in (each for each in self._visits if each.id in ids):
                visit.predecessors = [*visit.predecessors, update]
            start = end

    def _finished_early(self, task: Task) -> bool:
        return bool(self._records.outcomes(task.id).get(task.id, Outcome()).writes)

    # A step

    async def run_step(self, tasks: Sequence[Task]) -> None:
        """Run the tasks that have not started early, and wait for all. Raise as a step does."""
        self._records.begin_step(tasks)
        step = dict(zip(self._visits, tasks, strict=True))
        try:
            await self._run_workers(step)
            if any(visit not in self._workers for visit in step):  # postponed while they ran
                await self._run_workers(step)
        except BaseException as error:
            await self.stop(error)
            raise
        finally:
            for visit, task in step.items():
                if (worker := self._workers.get(visit)) is not None:
                    task.writes, task.error = worker.writes, worker.error
                    task.duration = worker.duration
                    if worker.is_early and worker.interrupts:
                        self._position.outcomes[task.id] = Outcome([], worker.interrupts)
        raise_errors(tasks)

    async def _run_workers(self, step: Mapping[Visit, Task]) -> None:
        fresh = (visit for visit in step if visit not in self._workers)
        due = self._announce([(visit, self._worker_in_step(step[visit], visit)) for visit in fresh])
        workers = [self._workers[visit] for visit in step]
        if self._run.observer is not None:
            await self._run.observer.deliver()
        self._pool.raise_failure(each for each in workers if each not in self._running)
        await self._start(due)
        if left := [each for each in workers if each in self._running]:
            await self._start_early()
            await self._pool.finish(left, self._start_early)

    def _worker_in_step(self, task: Task, visit: Visit) -> Task:
        outcomes = self._position.outcomes
        early = {k: v for k, v in self._records.outcomes(task.id).items() if k not in outcomes}
        outcomes.update(early)
        input = MISSING if task.index is None else task.input
        worker = self._worker(visit, input, task.timeout, outcomes)
        worker.carried = task.carried
        if (outcome := early.get(task.id)) and not outcome.writes and self._paused_early(visit):
            worker.error = GraphInterrupt(tuple(outcome.interrupts))
        return worker

    def _paused_early(self, visit: Visit) -> bool:
        """Nobody has seen such a pause, and to run the task again would pass its breakpoints."""
        own = (each for each in self._records.kept(visit.id) if each.id == visit.id)
        return any(key == INTERRUPT for record in own for key, _ in record.writes)

    def _worker(self, visit: Visit, input: Any, timeout: Any, outcomes: dict[str, Outcome]) -> Task:
        position = copy(self._position)
        position.state, position.step = self._ancestry.view(visit), visit.step
        position.outcomes, position.anchor = outcomes, self._anchor
        node = position.settings.plan.nodes[visit.name]
        worker = Task(position, node, visit.step, position.checkpoint_id, visit.index)
        worker._id, worker._input, worker.timeout = visit.id, input, timeout
        worker.carried, worker.is_resumed = self._scope(visit), self._is_resumed
        return worker

    def _scope(self, visit: Visit) -> Scope:
        return Scope(visit.id, self._anchor, visit.step)

    def _announce(self, started: Sequence[tuple[Visit, Task]]) -> list[tuple[Visit, Task]]:
        """Report new workers, and return those that no earlier run has brought to an end."""
        observer, workers = self._run.observer, [worker for _, worker in started]
        self._workers.update(started)
        reuse_finished(workers)
        for worker in workers if observer is not None else ():
            observer.task_planned(worker)  # type: ignore[union-attr]
        for visit, worker in started:
            if worker.is_reused:
                self._note_result(visit, worker)
                if observer is not None:
                    observer.task_ended(worker)
        return [each for each in started if not each[1].is_reused and each[1].error is None]

    async def _start(self, due: Sequence[tuple[Visit, Task]]) -> None:
        self._running.update((worker, visit) for visit, worker in due)
        await self._pool.start([worker for _, worker in due])

    def _note_ended(self, worker: Task) -> None:
        visit = self._running.pop(worker)
        if worker.error is None:
            self._note_result(visit, worker)
            return
        if worker.must_wait and isinstance(worker.error, GraphInterrupt):
            del self._workers[visit]
            self._is_resumed = True  # its next worker must look for the subgraphs that it began
            return
        self._last_step = min(self._last_step, worker.step)
        is_at_breakpoint = isinstance(worker.error, GraphInterrupt) and not worker.interrupts
        if is_at_breakpoint and worker.step > self._position.step:
            pause = TaskRecord(worker.id, visit.name, path_text(worker.path), [(INTERRUPT, [])])
            self._records.keep(worker.id, pause)

    def _note_result(self, visit: Visit, worker: Task) -> None:
        self._schedule.finish(visit, worker.writes)
        if hits(self._run.settings.interrupt_after, [worker]):
            self._last_step = min(self._last_step, worker.step)

    # Starting early

    async def _start_early(self) -> None:
        """Start the tasks of later steps whose predecessors have finished."""
        run, now = self._run, self._position.step
        if run.settings.control is not None and run.settings.control.drain_requested:
            return
        # The first task to ask would get an answer that names no question.
        if run.root.answers is not None and run.root.answers.has_loose:
            return
        while (limit := min(self._last_step, now + MAX_LEAD)) > now:
            limit = min(limit, self._before_breakpoints(self._schedule.look_ahead(now, limit)))
            ready = [visit for visit in self._schedule.waiting if visit.step <= limit]
            started = [(visit, worker) for visit in ready if (worker := self._early_worker(visit))]
            due = self._announce(started)
            await self._start(due)
            if len(due) == len(started):  # else stored results may have made more tasks ready
                return

    def _before_breakpoints(self, forecast: Forecast) -> int:
        """Return the last step that may run before a breakpoint, where the state may be edited."""
        settings, now, last = self._run.settings, self._position.step, self._last_step
        for step, names in forecast.running.items():
            if step > now and _names_any(settings.interrupt_before, names):
                last = min(last, step - 1)
            if _names_any(settings.interrupt_after, names):
                last = min(last, step)
        return last

    def _early_worker(self, visit: Visit) -> Task | None:
        send = self._schedule.waiting.pop(visit)
        if _remembers(self._run.settings.plan.nodes[visit.name]) or self._paused_early(visit):
            return None
        with suppress(Exception):  # a state that cannot be made fails the task in its own step
            given = (MISSING, None) if send is None else (send.arg, send.timeout)
            worker = self._worker(visit, *given, self._records.outcomes(visit.id))
            worker.input  # noqa: B018
            worker.is_early = True
            return worker
        return None

    # Between steps

    def end_step(self, ran: Sequence[Task]) -> None:
        """Merge the step's writes, make its checkpoint, and plan `next_tasks`."""
        position, recorder = self._position, self._run.recorder
        for visit in self._visits:
            del self._workers[visit]
        with self._records.lock:
            if recorder is None:
                position.state.advance(ran)
                position.step, position.outcomes = position.step + 1, {}
                self._plan_step()
            else:
                recorder.end_step(ran, self._plan_step)
        position.is_passing = False

    def _plan_step(self) -> None:
        position, state, recorder = self._position, self._position.state, self._run.recorder
        tasks = self.next_tasks = plan_tasks(position, state.woken())
        visits = self._visits = self._schedule.visits_of(tasks, position.step)
        early = self._records.end_step(NULL_TASK_ID)
        self.has_ended = all(map(self._ancestry.is_all_behind, visits))
        if self.has_ended:
            state.put_hidden(BRANCHES, None)
            state.put_hidden(EARLY_WORK, None)
            if recorder is not None:
                recorder.divert = None
            return
        scopes = {}
        for task, visit in zip(tasks, visits, strict=True):
            scopes[task.id] = [*self._scope(visit), True]
            task.carry(scopes[task.id])
        if recorder is not None:
            record = self._ancestry.as_record(state) | self._schedule.as_record(tasks, visits)
            state.put_hidden(BRANCHES, record)
            state.put_hidden(EARLY_WORK, early)
            state.put_hidden(TASK_SCOPES, scopes)

    async def finish_early_tasks(self) -> None:
        """Before a pause, let the tasks that are running finish, so that they need not rerun."""
        if self._running:
            await self._pool.finish(self._running, raises=False)

    async def stop(self, error: BaseException) -> None:
        """End the tasks that are still running, since the run ends with `error`."""
        try:
            if isinstance(error, GraphDrained):
                await self.finish_early_tasks()
        finally:
            if self._running:
                await self._pool.stop()
                self._running.clear()


def _names_any(breakpoints: Any, names: set[str]) -> bool:
    return bool(names) and (breakpoints == "*" or not names.isdisjoint(breakpoints))


def _remembers(node: PregelNode, above: tuple[Any, ...] = ()) -> bool:
    """Tell whether a node calls a graph that remembers, whose calls must keep their order."""
    graphs = (each for each in node.subgraphs if hasattr(each, "_plan") and each not in above)
    return any(
        graph.checkpointer is True
        or any(_remembers(inner, (*above, graph)) for inner in graph.nodes.values())
        for graph in graphs
    )
