"""`interrupt()`: a task asks a question, and gets its answer or pauses."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError

from stepgraph._json_schema import first_misfit
from stepgraph.channels.base import MISSING
from stepgraph.engine.copies import copied
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.errors import GraphInterrupt, WaitTimeoutError, mark_invalid_resume
from stepgraph.types.values import Interrupt, interrupt_id
from stepgraph.types.waits import NO_DEFAULT, Wait


def ask(
    run: Run,
    attempt: Attempt,
    value: Any,
    response_schema: Any,
    wait: Wait | None = None,
    default: Any = NO_DEFAULT,
) -> Any:
    """Return the answer to the attempt's next question, or raise `GraphInterrupt`.

    A resumed node starts again from its top. Its earlier questions get the answers that were
    stored with its pause, in order, and the newest gets its answer from the claim.

    Args:
        wait: What else can end the question, and `default` what a timeout returns.
    """
    task, place = attempt.task, attempt.count("question")
    question_id, outcome = interrupt_id(task.ns, place), task.outcome
    is_type = response_schema is not None and not isinstance(response_schema, dict)
    adapter = TypeAdapter(response_schema) if is_type else None
    if default is not NO_DEFAULT and response_schema is not None:
        default = _checked_default(adapter or response_schema, default)

    earlier = () if outcome is None else outcome.resume
    if place < len(earlier):
        answer = earlier[place]
    else:
        answer = find_answer(run, attempt, question_id, wait is None or wait.kind == "question")
    if answer is MISSING:
        schema = response_schema if adapter is None else adapter.json_schema()
        if wait is None:
            pause_on(run, attempt, Interrupt(value, question_id, response_schema=schema))
        # Nobody sees an early task's question before its step, so its time must not run yet.
        if wait.due is not None and run.postpones(task):
            raise GraphInterrupt(())
        due = _stored_wait(run, task, question_id, wait).due
        pause_on(run, attempt, replace(wait, id=question_id, response_schema=schema, due=due))

    has_timed_out = isinstance(answer, Wait)
    checked = default if has_timed_out else checked_answer(run, question_id, adapter, answer)
    note_answer(run, attempt, question_id, answer)
    if checked is NO_DEFAULT:
        what = f"the event {answer.event!r}" if answer.event else f"an answer to {value!r:.200}"
        raise WaitTimeoutError(
            f"The wait for {what} timed out at {answer.due.isoformat()}. Catch WaitTimeoutError, "
            "or give the wait a default."
        )
    # The node may change a payload, and must get it as it was sent when it starts again.
    return checked if wait is None or has_timed_out else copied(checked)


def pause_on(run: Run, attempt: Attempt, question: Interrupt) -> NoReturn:
    """Raise the `GraphInterrupt` that asks a question."""
    node = attempt.task.node
    attempt.open_questions += (question,)
    if run.settings.saver is None:
        did = "began to wait" if isinstance(question, Wait) else "called interrupt()"
        run.settings.warn(
            f"no checkpointer {node.name}",
            f"Node {node.name!r} {did}, but the graph has no checkpointer, "
            "so the run cannot be resumed. Compile it with checkpointer=InMemorySaver().",
            node,
        )
    raise GraphInterrupt((question,))


def checked_answer(
    run: Run, question_id: str, adapter: TypeAdapter[Any] | None, answer: Any
) -> Any:
    """Return an answer as its schema reads it. One that does not fit is withdrawn, and raises."""
    try:
        return answer if adapter is None else adapter.validate_python(answer)
    except ValidationError as error:
        mark_invalid_resume(error)
        if run.root.answers is not None:
            run.root.answers.withdraw(question_id)
        raise


def _checked_default(schema: TypeAdapter[Any] | dict[str, Any], default: Any) -> Any:
    """Test a default when the question is asked, so that the deadline cannot fail on it later."""
    try:
        if not isinstance(schema, dict):
            return schema.validate_python(default)
        if (reason := first_misfit(default, schema)) is None:
            return default
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
    raise ValueError(f"The default {default!r:.200} does not fit the response_schema: {reason}")


def _stored_wait(run: Run, task: Task, question_id: str, fresh: Wait) -> Wait:
    """Return the wait as it was first stored, since its due time must not move, or else `fresh`.

    Every task above the asker lists the wait too, which matters in a subgraph that stores nothing.
    """
    outcomes = filter(None, (each.outcome for each in run.lineage(task)))
    stored = (each for outcome in outcomes for each in outcome.interrupts)
    return next((q for q in stored if q.id == question_id and isinstance(q, Wait)), fresh)


def find_answer(run: Run, attempt: Attempt, question_id: str, inherits: bool = True) -> Any:
    """Return the claim's answer to one of the attempt's questions, or `MISSING`."""
    answers = run.root.answers
    may_inherit = partial(_may_inherit, run, attempt.task) if inherits else None
    return MISSING if answers is None else answers.find(question_id, may_inherit)


def note_answer(run: Run, attempt: Attempt, question_id: str, answer: Any) -> None:
    """Note that the attempt took an answer. It is `MISSING` if a remote thread stores it."""
    for each in run.lineage(attempt.task):
        each.has_answer = True
    attempt.answers += ((question_id, answer),)


def _may_inherit(run: Run, task: Task, question_id: str) -> bool:
    """Tell whether only `task` and the tasks above it are known to have asked the question."""
    lineage = list(run.lineage(task))
    own_ids = {each.id for each in lineage}
    return not any(
        task_id not in own_ids and outcome.asks((question_id,))
        for position in {each.position for each in lineage}
        for task_id, outcome in list(position.outcomes.items())
    )
