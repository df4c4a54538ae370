"""Ending waits: a deadline or an event becomes an answer by id.

A `Wait` is stored as any other question is. When it ends, its answer goes into the thread's claim,
so `answers` settles every race: of a deadline, an event and a person, the first claim to be stored
wins, and the others find the head moved.

Invariants:

1. What ends a wait does not depend on when the thread is continued. An answer or an event counts
   if it came before the due time, and otherwise the wait timed out.
2. An event leaves the inbox in the same transaction as the claim that holds its payload.
3. A timeout or an event is final. Unlike a person's answer, no failure of the node reopens it.
4. The answer of a wait that timed out is the ended `Wait` itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Final

from stepgraph._clock import microseconds, now
from stepgraph.checkpoint.journal import Event
from stepgraph.constants import CONF, CONFIG_KEY_IN_TIME, CONFIG_KEY_WAKE, TIMED_OUT
from stepgraph.engine.answers import Answers, is_id_map
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task
from stepgraph.errors import LateAnswerError, ThreadConflictError
from stepgraph.types import Interrupt, Wait

# How many of a turn's timeouts are remembered, in order to tell a late answer that it is late.
_REMEMBERED: Final = 32


def takes_answer(question: Interrupt) -> bool:
    """Tell a question for a person from a sleep and from a wait for an event."""
    return not isinstance(question, Wait) or question.kind not in ("sleep", "event")


def refuse_late(run: Run, answers: Answers, pending: Sequence[Interrupt], resume: Any) -> None:
    """Raise `LateAnswerError` if `resume` is for a wait whose deadline has passed."""
    overdue = [
        each.id
        for each in (() if run.settings.config[CONF].get(CONFIG_KEY_IN_TIME) else pending)
        if isinstance(each, Wait) and each.kind != "sleep" and each.id not in answers.ended
        if each.due is not None and each.due <= now()
    ]
    late = [*_timed_out(run, answers), *overdue]
    if is_id_map(resume):
        late = [each for each in late if each in resume]
    elif any(takes_answer(each) and each.id not in overdue for each in pending):
        return
    if late:
        raise LateAnswerError(
            f"On thread {run.settings.thread_id!r}, interrupt {late[-1]} timed out before this "
            "answer came, so the answer was not used.",
            str(run.settings.thread_id),
        )


def _timed_out(run: Run, answers: Answers) -> list[str]:
    """Return the ids of the questions and event waits that timed out in this turn, oldest first."""
    ended = (wait for _, wait in answers.ended.values() if wait.kind != "sleep")
    recent = (wait.id for wait in ended if wait.outcome == "timed_out")
    return list(dict.fromkeys([*(run.position.state.hidden(TIMED_OUT) or ()), *recent]))


async def end_ready_waits(run: Run, answers: Answers, tasks: Sequence[Task]) -> bool:
    """End the stored waits that have an answer, an event or a past deadline. Tell if any ended."""
    owners = {
        each.id: (task.id, each)
        for task in tasks
        if (outcome := task.outcome) is not None and not outcome.writes
        for each in outcome.interrupts
        if isinstance(each, Wait) and each.id not in answers.ended
    }
    moment, count = now(), len(answers.ended)
    unanswered = (wait for _, wait in owners.values() if wait.id not in answers.by_id)
    for wait, event in await _take_events(run, unanswered):
        answers.deliver(owners[wait.id][0], replace(wait, outcome="event", ended_at=moment), event)
    for task_id, wait in owners.values():
        if wait.id in answers.ended:
            continue
        if wait.id in answers.by_id:
            answers.ended[wait.id] = task_id, replace(wait, outcome="answered", ended_at=moment)
        elif wait.due is not None and wait.due <= moment:
            answers.by_id[wait.id] = ended = replace(wait, outcome="timed_out", ended_at=moment)
            answers.ended[wait.id] = task_id, ended
    if answers.ended and (timed_out := _timed_out(run, answers)):
        run.position.state.put_hidden(TIMED_OUT, timed_out[-_REMEMBERED:])
    return len(answers.ended) > count


async def wake(run: Run, answers: Answers, tasks: Sequence[Task]) -> None:
    """End the waits of a call that is for them alone, or raise if it has nothing to do."""
    pending = [each for task in tasks for each in answers.pending(task.outcome)]
    answers.discard([each.id for each in pending])  # as any new answer does, after a failed run
    if await end_ready_waits(run, answers, tasks):
        return
    # A worker whose clock is behind that of the process that woke the thread must pause it anew,
    # since only a thread that has changed is woken again.
    is_forced = run.settings.config[CONF][CONFIG_KEY_WAKE] == "always"
    if not (is_forced and any(isinstance(each, Wait) for each in pending)):
        thread_id = str(run.settings.thread_id)
        raise ThreadConflictError(f"Thread {thread_id!r} has no wait that is due.", thread_id)


async def deliver_early_events(run: Run, task: Task) -> bool:
    """Give a task that is about to pause the events that are in the inbox already, if any are.

    `wait_for_event` cannot read the inbox itself, since it may be called on the event loop.
    """
    root = run.root
    if root.recorder is None or root.is_stopping or root.has_ended:
        return False
    waits = [each for each in task.interrupts if isinstance(each, Wait) and each.event is not None]
    if not waits or run.postpones(task) or not (taken := await _take_events(run, waits)):
        return False
    *_, top = run.lineage(task)
    with root.lock:
        answers = root.answers = root.answers or Answers({})
        for wait, event in taken:
            answers.deliver(top.id, replace(wait, outcome="event", ended_at=now()), event)
        run.capture_progress()
        root.recorder.claim(answers)
    await run.driver.write(root.recorder.journal.flush, root.recorder.journal.aflush)
    return True


async def _take_events(run: Run, waits: Iterable[Wait]) -> list[tuple[Wait, Event]]:
    """Pair waits, in order, with the oldest events of their names that came in time."""
    by_name: dict[str, list[Wait]] = {}
    for wait in waits:
        if wait.event is not None:
            by_name.setdefault(wait.event, []).append(wait)
    root, pairs = run.root, []
    for name, waiting in by_name.items():
        assert root.recorder is not None
        journal, limit = root.recorder.journal, len(waiting)
        while waiting:
            found: list[Event] = await run.driver.io(journal.events, journal.aevents, name, limit)
            with root.lock:
                # Another task of this run may have taken one, and not yet stored its claim.
                for event in (each for each in found if each.id not in root.taken_events):
                    while waiting and not _is_in_time(event, waiting[0]):
                        del waiting[0]
                    if waiting:
                        root.taken_events.add(event.id)
                        pairs.append((waiting.pop(0), event))
            if len(found) < limit:
                break
            limit *= 2
    return pairs


def _is_in_time(event: Event, wait: Wait) -> bool:
    return wait.due is None or event.sent_at <= microseconds(wait.due)
