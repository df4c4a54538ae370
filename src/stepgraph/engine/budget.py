"""A token budget: once it is used up, the next node asks whether to go on, and does not start.

The question is stored and answered as an `interrupt()` is, from any depth of subgraphs.

Invariants:

1. One task asks. Others that would start pause without a question, so one answer is enough. A task
   that has run ahead asks for itself, since its question shows only when its step comes.
2. No node runs while the question is open, even if the thread is continued for another reason.
3. The engine takes the answer before any node runs, so it can never reach a node's own question.
4. A no stands until a caller continues the thread. A recovery or the end of a wait does not.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from threading import Lock
from typing import Any, Final, NoReturn

from pydantic import TypeAdapter

from stepgraph.constants import CONF, CONFIG_KEY_RECOVERING, CONFIG_KEY_WAKE
from stepgraph.engine.answers import Answers
from stepgraph.engine.instruments import Instrument, Proceed
from stepgraph.engine.questions import checked_answer
from stepgraph.engine.run import RootState, Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.errors import GraphInterrupt
from stepgraph.types.values import Interrupt, interrupt_id

# Ends the question's id. Its value cannot tell it apart, since a node may ask with any value.
_MARK: Final = "0000000000b0d6e7"


def is_about_budget(question: Interrupt) -> bool:
    """Tell whether a question is the one that a used-up budget asks."""
    return question.id.endswith(_MARK)


class TokenBudget:
    """The budget of one call of a graph, and of its subgraphs.

    Args:
        used: Returns how many tokens the call has used so far.
    """

    def __init__(self, tokens: int, used: Callable[[], int]) -> None:
        self._tokens, self._used = tokens, used
        self._root: RootState | None = None
        self._has_asked = False
        self._lock = Lock()

    def instrument(self, run: Run) -> Instrument:
        """Return the instrument that enforces the budget in one graph."""
        self._root = self._root or run.root
        # A graph that a node runs on a thread of its own could not pause this thread.
        return _Enforcer(self, run) if run.root is self._root else Instrument()

    def check(self, run: Run, attempt: Attempt) -> None:
        """Raise `GraphInterrupt` if the budget is used up."""
        if (used := self._used()) < self._tokens:
            return
        # The pause replaces what the task has stored, so its open questions and waits go into it.
        task, answers = attempt.task, run.root.answers or Answers({})
        questions = [each for each in answers.pending(task.outcome) if not is_about_budget(each)]
        if run.is_ahead(task) or self._is_first():
            prefix = interrupt_id(task.ns, len(answers.by_id))[: -len(_MARK)]
            text = f"This run has used {used} tokens of a budget of {self._tokens}. Go on?"
            value = {"question": text, "token_budget": self._tokens, "total_tokens": used}
            questions.append(Interrupt(value, prefix + _MARK, response_schema={"type": "boolean"}))
        raise GraphInterrupt(tuple(questions))

    def _is_first(self) -> bool:
        with self._lock:
            has_asked, self._has_asked = self._has_asked, True
        return not has_asked

    def ask_anew(self) -> None:
        """The root graph goes on, so any question that was asked has been caught by a node."""
        self._has_asked = False


class _Enforcer(Instrument):
    def __init__(self, budget: TokenBudget, run: Run) -> None:
        self._budget, self._run = budget, run

    def step(self, tasks: Sequence[Task], proceed: Proceed) -> Awaitable[Any]:
        if self._run.parent is None:
            self._budget.ask_anew()
        return proceed()

    async def attempt(self, attempt: Attempt, proceed: Proceed) -> Any:
        if attempt.action is not None:
            self._budget.check(self._run, attempt)
        return await proceed()


def lift_refusal(run: Run, answers: Answers) -> None:
    """Turn an earlier run's no into a yes, since a caller now continues the thread after all."""
    configurable = run.settings.config[CONF]
    if not (configurable.get(CONFIG_KEY_RECOVERING) or configurable.get(CONFIG_KEY_WAKE)):
        answers.by_id.update((each, True) for each in answers.spent if each.endswith(_MARK))


def take_budget_answer(run: Run, answers: Answers, tasks: Sequence[Task]) -> None:
    """Let a continued thread go on, unless its budget's question is open or the answer is no."""
    outcomes = (task.outcome for task in tasks)
    stored = (q for each in outcomes if each and not each.writes for q in each.interrupts)
    for question in filter(is_about_budget, stored):
        if question.id not in answers.by_id:
            _stay_paused(answers, tasks)
        answer = answers.find(question.id, None)
        may_go_on = checked_answer(run, question.id, TypeAdapter(bool), answer)
        answers.spent.add(question.id)
        if not may_go_on:
            _stay_paused(answers, tasks)


def _stay_paused(answers: Answers, tasks: Sequence[Task]) -> NoReturn:
    for task in tasks:
        if questions := answers.pending(task.outcome):
            task.error = GraphInterrupt(questions)
    raise GraphInterrupt(tuple(each for task in tasks for each in task.interrupts))
