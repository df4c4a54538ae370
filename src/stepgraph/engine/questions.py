"""`interrupt()`: a task asks a question, and gets its answer or pauses."""

from __future__ import annotations

from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stepgraph.channels.base import MISSING
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.errors import GraphInterrupt, mark_invalid_resume
from stepgraph.types.values import Interrupt, interrupt_id


def ask(run: Run, attempt: Attempt, value: Any, response_schema: Any) -> Any:
    """Return the answer to the attempt's next question, or raise `GraphInterrupt`.

    A resumed node starts again from its top. Its earlier questions get the answers that were
    stored with its pause, in order, and the newest gets its answer from the claim.
    """
    task, answers, place = attempt.task, run.root.answers, attempt.count("question")
    question_id, outcome = interrupt_id(task.ns, place), task.outcome
    is_type = response_schema is not None and not isinstance(response_schema, dict)
    adapter = TypeAdapter(response_schema) if is_type else None

    earlier = () if outcome is None else outcome.resume
    answer = earlier[place] if place < len(earlier) else find_answer(run, attempt, question_id)
    if answer is MISSING:
        schema = response_schema if adapter is None else adapter.json_schema()
        question: Interrupt = Interrupt(value, question_id, response_schema=schema)
        attempt.open_questions += (question,)
        if run.settings.saver is None:
            run.settings.warn(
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
    note_answer(run, attempt, question_id, answer)
    return checked


def find_answer(run: Run, attempt: Attempt, question_id: str) -> Any:
    """Return the claim's answer to one of the attempt's questions, or `MISSING`."""
    answers, may_inherit = run.root.answers, partial(_may_inherit, run, attempt.task)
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
