"""The records of runs, and their changes of status. Each change is one transaction.

    pending -> running    `start_next` begins an attempt
    running -> running    `start_next` takes the run over, after its process was lost
    running -> pending    `release`: the process is stopping, and another attempt will follow
    running -> ended      `finish`
    pending -> ended      `cancel`, for a run that never began

Each attempt gets a new, higher `turn`, and its writes are conditional on that value. So an attempt
that was taken over changes nothing. The thread's row is always locked before the run's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import time_ns
from typing import Any, Final, NamedTuple

from pydantic_core import from_json

from stepgraph._json import dumps
from stepgraph.checkpoint._serving import Head, Savepoint, savepoint
from stepgraph.observers.usage import Tokens, summary, summed
from stepgraph.server import limits
from stepgraph.server.records import threads, waits
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import Page, Table, as_time
from stepgraph.server.records.threads import OPEN, THREAD_ROWS

# The values of `RunRecord.depth`. Runs that are nested deeper still share the last one's slots.
DEPTHS: Final = range(4)


@dataclass(slots=True)
class RunRecord:
    """A run as the server stores it.

    Attributes:
        due: It does not start before this time.
        place: The thread's clock when it was accepted. Runs that are due start in this order.
        turn: The thread's clock when its latest attempt began. Only that attempt may write.
        depth: Which of the `DEPTHS` pools of job slots it runs in. A run that another run starts is
            one deeper, so it never waits for the slot of a run that waits for it. All unfinished
            runs of a thread have the same depth, so that one queue decides who has the thread.
        takeovers: How many attempts were lost, as when a process is killed.
        began: The thread's `Head.updated` when the first attempt began. If it has changed since,
            the run's input has been stored, and a later attempt must not give it again.
        events: How many events its last attempt streamed.
        usage: The input, output and total tokens of each model, over all attempts. It is `None`
            for a run of format 1, which was not counted.
        tokens: The sum of those totals.
        cancel: `"interrupt"` or `"rollback"`, once that has been asked for.
        checkpoint_id: The thread's head when it ended.
        request_key: A hash of the caller, the thread and the `Idempotency-Key`.
        answers: The interrupts that it answers, or the checkpoint whose breakpoint it passes.
        caller: The authenticated user. Once the run and its webhook end, `approver`.
        kwargs: The arguments for the graph and its stream.
        undo: The savepoint that a rollback returns the thread to. Deleted when the run ends.
    """

    run_id: str
    thread_id: str
    assistant_id: str
    graph_id: str
    strategy: str
    created: int
    updated: int
    due: int
    status: str = "pending"
    place: int = 0
    turn: int = 0
    attempt: int = 0
    depth: int = 0
    priority: int = 0
    takeovers: int = 0
    began: int | None = None
    events: int = 0
    usage: Mapping[str, Sequence[int]] | None = field(default_factory=dict)
    tokens: int = 0
    cancel: str | None = None
    cancel_reason: str | None = None
    checkpoint_id: str | None = None
    request_key: str | None = None
    request_hash: str | None = None
    webhook_due: int | None = None
    webhook_tries: int = 0
    answers: list[str] = field(default_factory=list)
    error: dict[str, str] | None = None
    caller: dict[str, Any] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    kwargs: dict[str, Any] = field(default_factory=dict)
    undo: Savepoint | None = None

    @property
    def is_open(self) -> bool:
        """Whether it has yet to end."""
        return self.status in ("pending", "running")

    @property
    def approver(self) -> dict[str, Any] | None:
        """Who gave the run's answers, without the user's other fields, which may be secret."""
        return {"identity": self.caller["identity"]} if self.caller and self.answers else None

    @property
    def shown_error(self) -> dict[str, str] | None:
        """The error as clients see it. Its traceback, stored under `dev`, is for the studio."""
        return self.error and {key: self.error[key] for key in ("error", "message")}

    @property
    def suspicion(self) -> int:
        """Its key in `limits.RUNS_AT_ONCE_BY_TAKEOVERS`, or 0 if it may run beside any number."""
        reached = (each for each in limits.RUNS_AT_ONCE_BY_TAKEOVERS if each <= self.takeovers)
        return 0 if self.cancel else max(reached, default=0)

    def shown(self) -> dict[str, Any]:
        """Return the run as clients see it."""
        return {
            "run_id": self.run_id,
            "thread_id": self.thread_id,
            "assistant_id": self.assistant_id,
            "created_at": as_time(self.created),
            "updated_at": as_time(self.updated),
            "status": self.status,
            "metadata": self.metadata,
            "kwargs": self.kwargs,
            "multitask_strategy": self.strategy,
            "cancel_reason": self.cancel_reason,
            "attempt": self.attempt,
            "priority": self.priority,
            "usage": None if self.usage is None else summary(self.usage),
            "error": self.shown_error,
        }


class UnfinishedRun(NamedTuple):
    """The columns of an unfinished run that queueing decisions need."""

    run_id: str
    thread_id: str
    status: str
    due: int
    turn: int
    depth: int
    priority: int
    cancel: str | None
    answers: list[str]


class Ending(NamedTuple):
    """How a run ended. `outcome` is `ThreadRow.outcome`."""

    status: str
    error: dict[str, str] | None = None
    outcome: str | None = None


RUNS: Final = Table(
    "@server_runs",
    RunRecord,
    "run",
    json=["answers", "metadata", "undo", "usage"],
    secret=["error", "caller", "kwargs"],
)


def unfinished(query: Query, where: Where) -> list[UnfinishedRun]:
    """Return the unfinished runs that meet the conditions."""
    rows = query(
        f"SELECT {', '.join(UnfinishedRun._fields)} FROM @server_runs WHERE {OPEN} AND {where}",
        *where.parameters,
    )
    return [UnfinishedRun._make((*row[:-1], from_json(row[-1]))) for row in rows]


def most_urgent(query: Query, limit: int) -> list[UnfinishedRun]:
    """Return the runs to start next: clients' runs that are due, and whose thread is free."""
    running = "SELECT 1 FROM @server_runs WHERE thread_id = r.thread_id AND status = 'running'"
    rows = query(
        f"SELECT run_id FROM @server_runs r WHERE {OPEN} AND attempt = 0 AND depth = 0 AND due <= ?"
        f" AND NOT EXISTS ({running} AND {OPEN}) ORDER BY priority, due LIMIT ?",
        time_ns(),
        limit,
    )
    return unfinished(query, Where().only("run_id", [run_id for (run_id,) in rows]))


def has_unfinished(query: Query, thread_id: str) -> bool:
    """Tell whether a thread has a run that has yet to end."""
    sql = f"SELECT 1 FROM @server_runs WHERE {OPEN} AND thread_id = ? LIMIT 1"
    return bool(query(sql, thread_id))


def start_next(
    query: Query, thread_id: str, due: int, depth: int, suspicion: int
) -> RunRecord | None:
    """Begin an attempt at a thread's next run. Call it only if you alone serve its `depth`.

    A run that says it is running has therefore lost its process, and is taken over. If its
    `suspicion` is higher than the one that the caller has a slot for, it is returned as pending.
    """
    thread = THREAD_ROWS.get(query, lock=True, thread_id=thread_id)
    now = time_ns()
    ready = Where().test(OPEN).equal(thread_id=thread_id, depth=depth)
    ready.test("(due <= ? OR attempt > 0)", max(now, due))
    found = RUNS.search(query, ready, Page("attempt = 0, place", 1))
    if thread is None or not found:
        return None
    run = found[0]
    run.takeovers += run.status == "running"
    if run.suspicion > suspicion:
        # As a pending run, it is not blamed for a crash that happens while it waits.
        RUNS.update(query, {"run_id": run.run_id}, status="pending", takeovers=run.takeovers)
        return replace(run, status="pending")
    changes: dict[str, Any] = {
        "status": "running",
        "updated": now,
        "turn": thread.tick(),
        "attempt": run.attempt + 1,
        "takeovers": run.takeovers,
    }
    if run.began is None:
        head = threads.head(query, thread_id)
        changes["began"] = head.updated if head else 0
        changes["undo"] = head and savepoint(query, head, _continued_from(run, head))
    RUNS.update(query, {"run_id": run.run_id}, **changes)
    threads.touch(query, thread, clock=changes["turn"], graph_id=run.graph_id)
    return replace(run, **changes)


def _continued_from(run: RunRecord, head: Head) -> list[tuple[str, str]]:
    """Return the namespace and id of each checkpoint that a run without input is pointed at."""
    if run.kwargs["input"] is not None:
        return []
    place = run.kwargs["checkpoint"]
    named = (place.get("checkpoint_ns") or "", place.get("checkpoint_id"))
    places = [("", head.checkpoint_id), named, *(place.get("checkpoint_map") or {}).items()]
    return [(namespace, each) for namespace, each in places if each]


def _attempt(run: RunRecord) -> dict[str, Any]:
    return {"run_id": run.run_id, "turn": run.turn, "status": "running"}


def store_usage(query: Query, run: RunRecord, usage: Mapping[str, Tokens]) -> None:
    """Store an attempt's counts, unless higher ones got there first. The run may have ended."""
    total = summed(usage.values()).total_tokens
    query(
        "UPDATE @server_runs SET usage = ?, tokens = ?"
        " WHERE run_id = ? AND turn = ? AND tokens < ?",
        dumps({model: [*each] for model, each in usage.items()}).decode(),
        total,
        run.run_id,
        run.turn,
        total,
    )


def _final_columns(run: RunRecord, status: str) -> dict[str, Any]:
    now = time_ns()
    webhook_due = now if run.kwargs.get("webhook") else None
    caller = run.caller if webhook_due else run.approver
    return {"status": status, "updated": now, "caller": caller, "webhook_due": webhook_due}


def finish(query: Query, run: RunRecord, ending: Ending, events: int) -> RunRecord | None:
    """Record how an attempt ended the run, and return the run as it then is.

    Returns `None` if the attempt no longer has the run. One that is to be rolled back stays open.
    """
    thread = THREAD_ROWS.get(query, lock=True, thread_id=run.thread_id)
    current = RUNS.get(query, run_id=run.run_id, turn=run.turn)
    if thread is None or current is None or not current.is_open or current.cancel == "rollback":
        return current
    head = threads.head(query, run.thread_id)
    changes: dict[str, Any] = _final_columns(run, ending.status) | {
        "error": ending.error,
        "events": events,
        "checkpoint_id": head and head.checkpoint_id,
        "cancel_reason": current.cancel_reason if ending.status == "interrupted" else None,
    }
    RUNS.update(query, _attempt(run), undo=None, **changes)
    if head is not None and head.updated != current.began:
        _note_wait(query, current, head)
    threads.touch(query, thread, outcome=ending.outcome, settled=head.updated if head else 0)
    return replace(current, **changes)


def _note_wait(query: Query, run: RunRecord, head: Head) -> None:
    """Keep the settings of a run that left its thread at a wait, or drop an earlier run's."""
    if head.awaited:
        kwargs: dict[str, Any] = run.kwargs | {"input": None, "command": None, "checkpoint": {}}
        settings = run.caller, run.metadata, kwargs
        waits.put(query, waits.WaitingThread(run.thread_id, run.assistant_id, 0, *settings))
    elif run.undo and Head(*run.undo["head"]).awaited:
        waits.WAITS.delete(query, thread_id=run.thread_id)


def forget(query: Query, run: RunRecord) -> None:
    """Delete a run that was rolled back, and restore the thread's graph and assistant ids."""
    thread = THREAD_ROWS.get(query, lock=True, thread_id=run.thread_id)
    RUNS.delete(query, run_id=run.run_id)
    head = threads.head(query, run.thread_id)
    last = head.described(run.thread_id) if head else {}
    served = {name: last[name] for name in ("graph_id", "assistant_id") if name in last}
    if thread is not None and "graph_id" in served:
        # A run that is waiting has named its own in the metadata.
        metadata = thread.metadata | ({} if has_unfinished(query, run.thread_id) else served)
        threads.touch(query, thread, graph_id=str(served["graph_id"]), metadata=metadata)


def release(query: Query, run: RunRecord) -> None:
    """End an attempt that was drained, so that the run goes on elsewhere or later."""
    RUNS.update(query, _attempt(run), status="pending", updated=time_ns())


def cancel(query: Query, thread_id: str, run_ids: Sequence[str], action: str, why: str) -> None:
    """End those of a thread's runs that never began, and ask the others to stop."""
    THREAD_ROWS.get(query, lock=True, thread_id=thread_id)
    for run_id in run_ids:
        run, key = RUNS.get(query, run_id=run_id), {"run_id": run_id}
        if run is None or not run.is_open or run.cancel == "rollback":
            continue
        if run.attempt:
            RUNS.update(query, key, cancel=action, cancel_reason=why)
        elif action == "rollback":
            RUNS.delete(query, run_id=run_id)
        else:
            RUNS.update(query, key, cancel_reason=why, **_final_columns(run, "interrupted"))
