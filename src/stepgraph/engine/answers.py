"""Answers and claims: each answer reaches the question that it was given to, once.

Nothing locks a thread. Instead, a run that continues one stores a *claim* before any node runs: a
record on the root checkpoint that holds the answers, by interrupt id, whichever subgraph asked.

Invariants:

1. Storing a claim moves the thread's head, and every write tests the head. So of two runs that
   continue a thread at the same time, the second fails before it has run a node.
2. A claim is *open* from then until its run reports back. An open claim means that the run is live
   or has crashed: another answer is refused, and `invoke(None)` continues with the stored answers.
3. An answer is *spent* once the task that took it has finished. It is never asked for again.
4. If the run fails or is cancelled, the questions of its unspent answers are pending again.
   `invoke(None)` retries with those answers, and any new answer discards them.
5. Answers last for one root step, since interrupt ids derive from the step's tasks.

A deadline or an event is an answer too. See `waits`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.journal import Event
from stepgraph.constants import CLAIM_TASK_ID, CONF, CONFIG_KEY_STRICT_RESUME
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.settings import Settings
from stepgraph.errors import UnknownInterruptError
from stepgraph.types import Interrupt, Wait

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


class Answers:
    """The answers given at one root checkpoint.

    Attributes:
        by_id: Every accepted answer.
        spent: The ids whose task finished. No later failure reopens them.
        is_open: Whether the run that made the claim has not reported back: it is live, or dead.
        was_stopped: Whether that run failed or was cancelled before its first step ended.
        traceparent: That run's span, if it was traced.
        ended: The waits that have ended, each with the id of the root task that it is under.
        delivered: The events that this run took from the inbox since it last stored the claim.
    """

    def __init__(self, outcomes: Mapping[str, Outcome]) -> None:
        claim = outcomes[CLAIM_TASK_ID].resume if CLAIM_TASK_ID in outcomes else {}
        self.by_id: dict[str, Any] = dict(claim.get("answers", {}))
        self.spent: set[str] = set(claim.get("spent", ()))
        self.is_open: bool = claim.get("open", False)
        self.was_stopped: bool = claim.get("stopped", False)
        self.traceparent: str | None = claim.get("traceparent")
        self.ended: dict[str, tuple[str, Wait]] = {
            wait.id: (task_id, wait) for task_id, wait in claim.get("ended", ())
        }
        self.delivered: list[str] = []
        # An answer given without an id, and the question that was pending, if one was. An edit
        # changes a question's id, so in this run alone such an answer may go to its successor.
        self._loose: dict[str | None, Any] = {}
        self._given_to: dict[str, str | None] = {}

    @property
    def has_loose(self) -> bool:
        """Whether an answer that was given without an id has not been taken yet."""
        return bool(self._loose)

    @property
    def final(self) -> list[str]:
        """The ids of the waits that a deadline or an event ended. Nothing reopens them."""
        return [key for key, (_, wait) in self.ended.items() if wait.outcome != "answered"]

    def as_claim(self) -> dict[str, Any]:
        """Return the record to store."""
        return {
            "open": self.is_open,
            "stopped": self.was_stopped,
            "answers": dict(self.by_id),
            "spent": sorted(self.spent),
            **({"traceparent": self.traceparent} if self.traceparent else {}),
            **({"ended": list(map(list, self.ended.values()))} if self.ended else {}),
        }

    def pending(self, outcome: Outcome | None) -> tuple[Interrupt, ...]:
        """Return the questions of a task that still take an answer."""
        if outcome is None or outcome.writes:
            return ()
        has_failed = (outcome.error is not None or self.was_stopped) and not self.is_open
        closed = self.spent if has_failed else self.by_id
        final = set(self.final)
        return tuple(q for q in outcome.interrupts if q.id not in closed and q.id not in final)

    def as_history(self, task_id: str, asked: Sequence[Interrupt]) -> tuple[Interrupt, ...]:
        """Return a task's waits that ended, saying how and when, and then its other questions."""
        ended = (wait for owner, wait in self.ended.values() if owner == task_id)
        return (*ended, *(each for each in asked if each.id not in self.ended))

    def discard(self, question_ids: Collection[str]) -> None:
        """Forget the answers to some questions."""
        for question_id in question_ids:
            self.by_id.pop(question_id, None)
            self.ended.pop(question_id, None)

    def deliver(self, task_id: str, wait: Wait, event: Event) -> None:
        """End a wait with an event, which leaves the inbox when the claim is next stored."""
        self.by_id[wait.id], self.ended[wait.id] = event.payload, (task_id, wait)
        self.delivered.append(event.id)

    def accept(self, settings: Settings, resume: Any, pending: Sequence[str]) -> bool:
        """Take the answers in a `Command`; tell whether it had any that are not stale."""
        self.discard(pending)  # the thread shows them as open, so no earlier answer stands
        if is_id_map(resume):
            stale = [key for key in resume if key not in pending]
            if stale or not resume:
                _refuse_stale(settings, stale, pending)
            self.by_id.update({key: resume[key] for key in resume if key in pending})
            return not stale or len(stale) < len(resume)
        if len(pending) > 1:
            listed = ", ".join(pending)
            message = (
                f"Thread {settings.thread_id!r} has multiple pending interrupts, so each answer "
                f"needs its interrupt id: Command(resume={{id: answer}}). Pending: {listed}."
            )
            if _is_exact(settings):
                raise UnknownInterruptError(message, reason="ambiguous", pending_ids=pending)
            raise RuntimeError(message)
        self._loose = {pending[0] if pending else None: resume}
        self.by_id.update(dict.fromkeys(pending, resume))
        return True

    def find(self, question_id: str, may_inherit: Callable[[str], bool] | None) -> Any:
        """Return the answer to a question that a task is asking, or `MISSING`.

        Args:
            may_inherit: Tells whether the task may have the answer meant for another question.
                With `None`, it takes only an answer to this very question.
        """
        if question_id in self.by_id:
            self._loose.pop(question_id, None)
            return self.by_id[question_id]
        if may_inherit is None:
            return MISSING
        for meant_for in list(self._loose):
            if meant_for is None or may_inherit(meant_for):
                answer = self._loose.pop(meant_for, MISSING)  # of racing tasks, one gets it
                if answer is not MISSING:
                    self.by_id[question_id], self._given_to[question_id] = answer, meant_for
                return answer
        return MISSING

    def reopen(self, question_ids: Collection[str]) -> None:
        """Forget how a past checkpoint's questions were answered, so that they can be again."""
        self.discard(question_ids)
        self.spent, self.is_open = set(), False

    def withdraw(self, question_id: str) -> None:
        """Forget an invalid answer, so that the question is pending again."""
        self.discard((question_id, self._given_to.get(question_id) or question_id))


def is_id_map(resume: Any) -> bool:
    """Tell whether a resume value is answers by interrupt id, and not one answer."""
    return isinstance(resume, dict) and all(
        isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume
    )


def _is_exact(settings: Settings) -> bool:
    """Tell whether the caller wants a resume refused unless it matches the pending questions."""
    return bool(settings.config[CONF].get(CONFIG_KEY_STRICT_RESUME))


def _refuse_stale(settings: Settings, stale: Sequence[str], pending: Sequence[str]) -> None:
    problem = f"interrupt {', '.join(stale)} is not pending" if stale else "the resume is empty"
    message = (
        f"On thread {settings.thread_id!r}, {problem}. Pending: {', '.join(pending) or 'none'}."
    )
    if _is_exact(settings) or (stale and settings.strict):
        reason: Any = "not_pending" if stale else "empty_map"
        raise UnknownInterruptError(
            message, reason=reason, interrupt_ids=stale, pending_ids=pending
        )
    if stale:
        settings.warn("unknown interrupt", f"{message} The answer was ignored.")
