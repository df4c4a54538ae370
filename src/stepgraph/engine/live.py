"""The root runs that are live in this process.

`invoke(None)` takes over a thread whose last run never reported back, because that run may have
died. For a run of another process we cannot know. For our own we can, so we refuse to repeat its
work.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

from stepgraph._forking import after_fork
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task

# By the id of the run's `RootState`. Weak, because a stream may be dropped without being closed.
_RUNS: WeakValueDictionary[int, Run] = WeakValueDictionary()
after_fork(_RUNS.clear)


def add(run: Run) -> None:
    """Count a root run as live."""
    _RUNS[id(run.root)] = run


def discard(run: Run) -> None:
    """Count the root of `run` as over, unless it has tasks that are still running."""
    if not run.root.stragglers:
        _RUNS.pop(id(run.root), None)


def _busy_on(thread_id: object) -> list[Run]:
    """Leave out streams that only wait for their reader, who may never come back."""
    runs = (each() for each in _RUNS.valuerefs())
    on_thread = (run for run in runs if run and str(run.settings.thread_id) == str(thread_id))
    return [run for run in on_thread if not run.is_suspended or run.in_flight]


def stragglers_of(thread_id: object, saver: Any) -> list[Task]:
    """Return the tasks that cancelled runs of a thread left running."""
    runs = (run for run in _busy_on(thread_id) if run.settings.saver is saver)
    return [task for run in runs for task in run.root.stragglers]


def abandon(thread_id: object, saver: Any) -> None:
    """Stop waiting for a thread's stragglers. If another run writes first, they store nothing."""
    for run in _busy_on(thread_id):
        if run.settings.saver is saver and run.root.stragglers:
            _RUNS.pop(id(run.root), None)


def is_taken(run: Run, is_claimed: bool) -> bool:
    """Tell whether another run is working from the checkpoint that `run` has loaded.

    Two savers may be one database, or a database and its copy, which has the same checkpoint ids.
    In a copy, the checkpoint shows no sign of the other run: it has no open claim.
    """
    return any(
        other.recorder.works_from(
            run.position.checkpoint_id, is_claimed or other.settings.saver is run.settings.saver
        )
        for other in _busy_on(run.settings.thread_id)
        if other is not run and other.recorder is not None
    )


def is_superseded(run: Run) -> bool:
    """Tell whether another run has the thread of `run` open, through the same saver."""
    others = (each for each in _busy_on(run.settings.thread_id) if each is not run)
    return any(other.settings.saver is run.settings.saver for other in others)
