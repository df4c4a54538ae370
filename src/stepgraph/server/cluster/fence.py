"""Keeps a worker that froze, and whose run was taken over, from writing when it wakes.

The saver's conflict rule stops a run that has read an old head. It cannot stop one that froze
before reading, so each commit also tests, in the same statement, that its attempt is the latest.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any, Final, cast

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint.postgres.storage import PostgresStorage
from stepgraph.errors import ThreadConflictError
from stepgraph.server.records.runs import Run

# The lock makes a takeover wait for a commit in progress, so that it then reads what that wrote.
_STILL_MINE: Final = """ WHERE EXISTS (
    SELECT 1 FROM @server_runs WHERE run_id = ? AND turn = ? AND status = 'running' FOR SHARE)"""


def fenced(saver: Saver, run: Run) -> Saver:
    """Return a view of a Postgres saver that commits only while this attempt has the run."""
    storage = cast(PostgresStorage, saver._storage)

    def if_still_mine(sql: str, parameters: Sequence[Any]) -> list[Any]:
        if rows := storage.query(sql + _STILL_MINE, (*parameters, run.run_id, run.turn)):
            return rows
        raise ThreadConflictError(f"Run {run.run_id} was taken over or deleted.", run.thread_id)

    # A commit is one SELECT of a function, which is not called if the condition is false.
    committer, view = copy(storage), copy(saver)
    committer.query = if_still_mine  # type: ignore[method-assign]
    view._storage = copy(storage)
    view._storage.commit = committer.commit  # type: ignore[method-assign]
    return view
