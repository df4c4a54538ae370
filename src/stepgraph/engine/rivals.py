"""The root runs of this process. Another process's run may be dead; of our own, we know."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from stepgraph._forking import after_fork

if TYPE_CHECKING:
    from stepgraph.engine.run import Run
    from stepgraph.engine.task import Task

_RUNS: WeakValueDictionary[int, Run] = WeakValueDictionary()
after_fork(_RUNS.clear)


def enlist(run: Run) -> None:
    """Count `run` as live, until it is `delist`ed or dropped."""
    _RUNS[id(run)] = run


def delist(run: Run) -> None:
    """Count `run` as over."""
    _RUNS.pop(id(run), None)


def _on_thread(thread_id: object) -> list[Run]:
    live = (each() for each in _RUNS.valuerefs())
    return [each for each in live if each and str(each.thread_id) == str(thread_id)]


def _others(run: Run) -> list[Run]:
    return [each for each in _on_thread(run.thread_id) if each is not run]


def stragglers_of(thread_id: object, saver: Any) -> list[Task]:
    """Return the sync nodes that cancelled runs of a thread left running."""
    return [task for run in _on_thread(thread_id) if run.saver is saver for task in run.stragglers]


def is_taken(run: Run) -> bool:
    """Tell whether another run is working from the checkpoint that `run` has loaded."""
    return any(
        other.is_busy and (ledger := other.ledger) and ledger.works_from(run.checkpoint_id)
        for other in _others(run)
    )


def is_superseded(run: Run) -> bool:
    """Tell whether another run has the thread of `run` open, through the same saver."""
    return any(other.saver is run.saver and other.is_busy for other in _others(run))
