"""The root runs of this process. Another process's run may be dead; of our own, we know."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from stepgraph._forking import after_fork

if TYPE_CHECKING:
    from stepgraph.engine.run import Run

_RUNS: WeakValueDictionary[int, Run] = WeakValueDictionary()
after_fork(_RUNS.clear)


def enlist(run: Run) -> None:
    """Count `run` as live, until it is `delist`ed or dropped."""
    _RUNS[id(run)] = run


def delist(run: Run) -> None:
    """Count `run` as over."""
    _RUNS.pop(id(run), None)


def _others(run: Run) -> list[Run]:
    thread_id, live = str(run.thread_id), (each() for each in _RUNS.valuerefs())
    return [each for each in live if each and each is not run and str(each.thread_id) == thread_id]


def is_taken(run: Run) -> bool:
    """Tell whether another run is working from the checkpoint that `run` has loaded."""
    return any(
        other.is_busy and (ledger := other.ledger) and ledger.works_from(run.checkpoint_id)
        for other in _others(run)
    )


def is_superseded(run: Run) -> bool:
    """Tell whether another run has the thread of `run` open, through the same saver."""
    return any(other.saver is run.saver and other.is_busy for other in _others(run))
