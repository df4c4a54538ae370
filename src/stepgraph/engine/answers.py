"""Questions and answers: each answer reaches the question it was given to, once.

All the answers of a step are kept at the root, by interrupt id, in the *claim*: a record that a
continuing run stores before any node runs. Storing it moves the thread's head, so that of two
simultaneous continuations only one goes on.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from stepgraph.channels.base import MISSING
from stepgraph.constants import CLAIM_TASK_ID
from stepgraph.engine.outcomes import Outcome
from stepgraph.errors import GraphInterrupt, UnknownInterruptError, mark_invalid_resume
from stepgraph.types.values import Interrupt, interrupt_id

if TYPE_CHECKING:
    from stepgraph.engine.run import Run
    from stepgraph.engine.task import Task

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


class Answers:
    """The answers given at one root checkpoint.

    Attributes:
        by_id: Every accepted answer.
        spent: The ids whose task finished. No later failure reopens them.
        is_open: Whether the run that made the claim has not reported back: it is live, or dead.
        was_stopped: Whether that run failed or was cancelled before its first step ended.
    """

    def __init__(self, outcomes: Mapping[str, Outcome]) -> None:
        claim = outcomes[CLAIM_TASK_ID].resume if CLAIM_TASK_ID in outcomes else {}
        self.by_id: dict[str, Any] = dict(claim.get("answers", {}))
        self.spent: set[str] = set(claim.get("spent", ()))
        self.is_open: bool = claim.get("open", False)
        self.was_stopped: bool = claim.get("stopped", False)
        # An answer given without an id, and the question that was pending, if one was. An edit
        # changes a question's id, so in this run alone such an answer may go to its successor.
        self._loose: dict[str | None, Any] = {}
        self._given_to: dict[str, str | None] = {}

    def as_claim(self) -> dict[str, Any]:
        """Return the record to store."""
        return {
            "open": self.is_open,
            "stopped": self.was_stopped,
            "answers": dict(self.by_id),
            "spent": sorted(self.spent),
        }

    def pending(self, outcome: Outcome | None) -> tuple[Interrupt, ...]:
        """Return the questions of a task that still take an answer."""
        if outcome is None or outcome.writes:
            return ()
        has_failed = (outcome.error is not None or self.was_stopped) and not self.is_open
        closed = self.spent if has_failed else self.by_id
        return tuple(each for each in outcome.interrupts if each.id not in closed)

    def accept(self, run: Run, resume: Any, pending: Sequence[str]) -> bool:
        """Take the answers in a `Command`; tell whether it had any that are not stale."""
        for question_id in pending:  # the thread shows it as open, so no earlier answer stands
            self.by_id.pop(question_id, None)
        if is_id_map(resume):
            stale = [key for key in resume if key not in pending]
            if stale or not resume:
                _refuse_stale(run, stale, pending)
            self.by_id.update({key: resume[key] for key in resume if key in pending})
            return not stale or len(stale) < len(resume)
        if len(pending) > 1:
            message = (
                f"Thread {run.thread_id!r} has multiple pending interrupts, so each answer needs "
                f"its interrupt id: Command(resume={{id: answer}}). Pending: {', '.join(pending)}."
            )
            if run.strict_resume:
                raise UnknownInterruptError(message, reason="ambiguous", pending_ids=pending)
            raise RuntimeError(message)
        self._loose = {pending[0] if pending else None: resume}
        self.by_id.update(dict.fromkeys(pending, resume))
        return True

    def find(self, task: Task, question_id: str) -> Any:
        """Return the answer to a question that `task` is asking, or `MISSING`."""
        if question_id in self.by_id:
            self._loose.pop(question_id, None)
            return self.by_id[question_id]
        for meant_for in list(self._loose):
            if meant_for is None or _may_inherit(task, meant_for):
                answer = self._loose.pop(meant_for, MISSING)  # of racing tasks, one gets it
                if answer is not MISSING:
                    self.by_id[question_id], self._given_to[question_id] = answer, meant_for
                return answer
        return MISSING

    def withdraw(self, question_id: str) -> None:
        """Forget an invalid answer, so that the question is pending again."""
        self.by_id.pop(question_id, None)
        self.by_id.pop(self._given_to.get(question_id) or question_id, None)


def is_id_map(resume: Any) -> bool:
    """Tell whether a resume value is answers by interrupt id, and not one answer."""
    return isinstance(resume, dict) and all(
        isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume
    )


def _refuse_stale(run: Run, stale: Sequence[str], pending: Sequence[str]) -> None:
    problem = f"interrupt {', '.join(stale)} is not pending" if stale else "the resume is empty"
    message = f"On thread {run.thread_id!r}, {problem}. Pending: {', '.join(pending) or 'none'}."
    if run.strict_resume or (stale and run.strict):
        reason: Any = "not_pending" if stale else "empty_map"
        raise UnknownInterruptError(
            message, reason=reason, interrupt_ids=stale, pending_ids=pending
        )
    if stale:
        run.complain("unknown interrupt", f"{message} The answer was ignored.")


def _lineage(task: Task | None) -> Iterator[Task]:
    while task is not None:
        yield task
        task = task.caller or task.run.parent


def _may_inherit(task: Task, question_id: str) -> bool:
    """Tell whether only `task` and the tasks above it are known to have asked the question."""
    lineage = list(_lineage(task))
    own_ids = {each.id for each in lineage}
    return not any(
        task_id not in own_ids and outcome.asks((question_id,))
        for run in {each.run for each in lineage}
        for task_id, outcome in list(run.outcomes.items())
    )


def ask(task: Task, value: Any, response_schema: Any) -> Any:
    """Return the answer to the next question of `task`, or pause it."""
    position, answers, outcome = task.questions_asked, task.run.root.answers, task.outcome
    task.questions_asked += 1
    question_id = interrupt_id(task.ns, position)
    is_type = response_schema is not None and not isinstance(response_schema, dict)
    adapter = TypeAdapter(response_schema) if is_type else None

    if outcome is not None and position < len(outcome.resume):
        answer = outcome.resume[position]
    else:
        answer = MISSING if answers is None else answers.find(task, question_id)
    if answer is MISSING:
        schema = response_schema if adapter is None else adapter.json_schema()
        question: Interrupt = Interrupt(value, question_id, response_schema=schema)
        task.open_questions += (question,)
        if task.run.root.saver is None:
            task.run.complain(
                f"no checkpointer {task.node.name}",
                f"Node {task.node.name!r} called interrupt(), but the graph has no checkpointer, "
                "so the run cannot be resumed. Compile it with checkpointer=InMemorySaver().",
                task.node,
            )
        raise GraphInterrupt((question,))

    try:
        checked = answer if adapter is None else adapter.validate_python(answer)
    except ValidationError as error:
        mark_invalid_resume(error)
        if answers is not None:
            answers.withdraw(question_id)
        raise
    for each in _lineage(task):
        each.has_answer = True
    task.answers += (answer,)
    task.answered_ids += (question_id,)
    return checked
