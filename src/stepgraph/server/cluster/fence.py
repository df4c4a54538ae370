"""Keeps a worker that froze, and whose run was taken over, from writing when it wakes.

The saver's conflict rule stops a run that has read an old head. It cannot stop one that froze
before reading, so each commit also tests, in the same statement, that its attempt is the latest.
"""

from __future__ import annotations

from typing import Final

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint._serving import Fence, ServedThreads
from stepgraph.server.records.runs import RunRecord

# The lock makes a takeover wait for a commit in progress, so that it then reads what that wrote.
_STILL_MINE: Final = """EXISTS (
    SELECT 1 FROM @server_runs WHERE run_id = ? AND turn = ? $FOR_SHARE)"""


def fenced(saver: Saver, run: RunRecord) -> Saver:
    """Return a saver that commits only while this attempt has the run."""
    refusal = f"Run {run.run_id} was taken over or deleted."
    return ServedThreads(saver).fenced(Fence(_STILL_MINE, (run.run_id, run.turn), refusal))
