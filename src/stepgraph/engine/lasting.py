"""What an edit of a thread's newest checkpoint must not undo.

An edit makes a new checkpoint, on which the step's tasks normally start from nothing. But an event
that was taken has left the inbox, a due time is fixed, and at-most-once work may have had its
effect. So the tasks of such a step keep their scopes, and the records of those facts move along.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from stepgraph.constants import CLAIM_TASK_ID
from stepgraph.engine.answers import Answers
from stepgraph.engine.once import start_records
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.task import Task
from stepgraph.types import Send, Wait


def lasting_records(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """Return a root checkpoint's start records, and a claim of only its timeouts and events."""
    records, claimed, kept = start_records(outcomes), Answers(outcomes), Answers({})
    for wait_id in claimed.final:
        kept.by_id[wait_id], kept.ended[wait_id] = claimed.by_id[wait_id], claimed.ended[wait_id]
    if kept.ended:
        records[CLAIM_TASK_ID] = Outcome(resume=kept.as_claim())
    return records


def is_waiting(outcome: Outcome | None) -> bool:
    """Tell whether a task is paused at a wait."""
    if outcome is None or outcome.writes:
        return False
    return any(isinstance(each, Wait) for each in outcome.interrupts)


def successors(
    tasks: Sequence[Task],
    in_subgraphs: Collection[Task],
    sends: Sequence[Send],
    recorded: Mapping[str, Outcome],
) -> dict[Task, Outcome]:
    """Return the tasks that go on after an edit, with what each keeps. A `Send`'s index may change.

    Args:
        sends: Those of the edited state.
        recorded: The outcomes of the checkpoint that is edited.
    """
    records, ended = lasting_records(recorded), Answers(recorded).ended
    found, free = dict[Task, Outcome](), dict(enumerate(sends))
    outcomes = {task: task.outcome or Outcome() for task in tasks}

    def keep(task: Task, outcome: Outcome, index: int | None) -> None:
        # A person's answer does not outlast an edit, but the deadline that it beat is over too.
        asked = [each for each in outcome.interrupts if each.id not in ended]
        task.carried, task.index = task.scope, index
        found[task] = replace(outcome, interrupts=asked)
        free.pop(-1 if index is None else index, None)

    def is_same(task: Task, send: Send | None) -> bool:
        return send is not None and send.node == task.node.name and send.arg == task.input

    for task, outcome in outcomes.items():
        if task.index is None or is_same(task, free.get(task.index)):
            keep(task, outcome, task.index)
    moved = [task for task in tasks if task not in found and (records or is_waiting(task.outcome))]
    for task in moved:
        if (index := next((n for n in free if is_same(task, free[n])), None)) is not None:
            keep(task, outcomes[task], index)
    # With other input, a task's result, its answers and its subgraph's progress no longer hold.
    for task in moved:
        send = None if task in found or task in in_subgraphs else free.get(task.index or 0)
        if send is not None and send.node == task.node.name:
            waits = outcomes[task].interrupts if is_waiting(outcomes[task]) else ()
            keep(task, Outcome([], [each for each in waits if isinstance(each, Wait)]), task.index)
    return found
