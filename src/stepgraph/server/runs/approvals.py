"""An answer reaches the question it was given to, once.

A run that continues a paused thread is bound, when it is accepted, to the interrupts or the
breakpoint that the thread is paused at. No two runs that are due are bound to the same pause. If
the thread moves on before the run starts, as it may before a delayed one does, the run fails.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from time import time_ns
from typing import Any, Final, NamedTuple

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint._serving import Head
from stepgraph.constants import CONF
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.engine.answers import is_id_map
from stepgraph.engine.budget import is_about_budget
from stepgraph.engine.waits import takes_answer
from stepgraph.errors import MigrationError, ThreadConflictError
from stepgraph.pregel.threads import ThreadView
from stepgraph.server.errors import Refusal
from stepgraph.server.graphs import Graph
from stepgraph.server.records.runs import RunRecord, UnfinishedRun
from stepgraph.types import Interrupt, Wait

_BREAKPOINT: Final = "breakpoint:"


class Binding(NamedTuple):
    """A continuation's `RunRecord.answers`, and the earliest deadline among those questions."""

    answers: list[str]
    deadline: datetime | None = None


def is_continuation(run: RunRecord) -> bool:
    """Tell whether a run continues its thread without new input, and has not opted out of this."""
    return run.kwargs["input"] is None and bool(run.kwargs["strict_resume"])


def _resume(run: RunRecord) -> Any:
    return (run.kwargs["command"] or {}).get("resume")


async def bind(graph: Graph, run: RunRecord, head: Head | None) -> Binding:
    """Find the pause that a continuation is for, or refuse an answer that nothing waits for."""
    resume, place = _resume(run), run.kwargs["checkpoint"]
    in_subgraph = place.get("checkpoint_ns")
    named = place.get("checkpoint_map", {}).get("") if in_subgraph else place.get("checkpoint_id")
    is_past = head is not None and named not in (None, head.checkpoint_id)
    passes = [f"{_BREAKPOINT}{head.checkpoint_id}"] if head and head.status == "paused" else []
    if resume is None:
        return Binding([] if is_past else passes)
    if is_past:
        raise _stale(
            run, f"has moved on from checkpoint {named}. To answer anew, send strict_resume: false"
        )
    thread: RunnableConfig = {CONF: {"thread_id": run.thread_id}}
    state = await graph.aget_state(thread)
    pending = [each.id for each in state.interrupts]
    for question in filter(is_about_budget, state.interrupts):
        # A plain "yes" allows as many tokens again, and does not lift the limit.
        run.kwargs["config"].setdefault("token_budget", question.value["token_budget"])
    view, by_id = ThreadView(graph, AsyncDriver(), thread), resume and is_id_map(resume)
    untimed = {each.id for each in state.interrupts if not isinstance(each, Wait)}
    if not (untimed.issuperset(resume) if by_id else untimed):
        await view.check_in_time(state.interrupts, resume)
    if not pending:  # If that is because a deploy removed the node that asked, say so.
        try:
            await view.check_can_continue()
        except MigrationError as error:
            raise Refusal(409, str(error)) from None
    waiting = f"Pending interrupts: {', '.join(pending) or 'none'}"
    if by_id:
        if unknown := [each for each in resume if each not in pending]:
            raise _stale(run, f"is not waiting for an answer to {', '.join(unknown)}. {waiting}")
        return _binding(list(resume), state.interrupts)
    pending = [each.id for each in state.interrupts if takes_answer(each)] or pending
    if len(pending) > 1:
        raise _stale(run, f"has several questions, so send resume as {{id: answer}}. {waiting}")
    if not pending and not (passes and state.next):
        raise _stale(run, "is not waiting for an answer")
    return _binding(pending or passes, state.interrupts)


def _binding(ids: list[str], questions: Sequence[Interrupt]) -> Binding:
    waits = (each for each in questions if isinstance(each, Wait) and each.id in ids)
    deadlines = (each.due for each in waits if each.due and each.kind != "sleep")
    return Binding(ids, min(deadlines, default=None))


def in_the_way(run: RunRecord, others: Sequence[UnfinishedRun]) -> Sequence[UnfinishedRun]:
    """Return the runs that may block this one. A run for later blocks no answer, and no wake."""
    if run.kwargs["input"] is not None:
        return others
    return [each for each in others if each.due <= time_ns()]


def refuse_second(run: RunRecord, others: Sequence[UnfinishedRun], head: Head | None) -> None:
    """Refuse a continuation if another unfinished run is bound to the same pause."""
    is_under_way = head is not None and head.status == "running" and _resume(run) is None
    for other in others:
        if other.cancel or not other.answers:
            continue
        if is_under_way or not set(run.answers).isdisjoint(other.answers):
            raise _stale(run, f"has been continued from here already, by run {other.run_id}")


def bound_command(run: RunRecord, head: Head | None) -> dict[str, Any] | None:
    """Return the command to start a run with, its answer addressed to the question it was for."""
    command: dict[str, Any] | None = run.kwargs["command"]
    if not run.answers:
        return command
    if run.answers[0].startswith(_BREAKPOINT):
        if head is None or run.answers != [f"{_BREAKPOINT}{head.checkpoint_id}"]:
            message = f"Thread {run.thread_id!r} moved on while this run waited to continue it."
            raise ThreadConflictError(message, run.thread_id)
        return command
    resume = _resume(run)
    if command is None or (resume and is_id_map(resume)):
        return command
    return command | {"resume": {run.answers[0]: resume}}


def _stale(run: RunRecord, problem: str) -> Refusal:
    return Refusal(409, f"Thread {run.thread_id!r} {problem}.")
