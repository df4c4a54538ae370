"""One `stepgraph run`: a first input, and then the answers given at the terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final

from langchain_core.runnables import RunnableConfig

from stepgraph.cli import questions
from stepgraph.cli.failures import Failure, report
from stepgraph.cli.transcript import JsonLines, Text
from stepgraph.constants import CONF, CONFIG_KEY_INSTRUMENTS, CONFIG_KEY_STRICT_RESUME
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.engine.budget import TokenBudget
from stepgraph.engine.waits import takes_answer
from stepgraph.errors import is_invalid_resume
from stepgraph.observers.usage import Meter, summary
from stepgraph.pregel import Pregel
from stepgraph.pregel.threads import ThreadView
from stepgraph.types import Command, Interrupt, StreamMode

_MODES: Final[list[StreamMode]] = ["updates", "messages", "custom"]


@dataclass
class Conversation:
    """Runs a graph on one thread until it finishes, or pauses when there is no terminal.

    Attributes:
        config: Names the thread, and no checkpoint.
        command: The command line that names this graph and thread.
        token_budget: How many tokens it may use after the input, and after each answer.
    """

    graph: Pregel[Any, Any, Any, Any]
    config: RunnableConfig
    context: Any
    view: Text | JsonLines
    command: str
    token_budget: int | None = None
    meter: Meter = field(default_factory=Meter)

    def run(self, input: Any, checkpoint_id: str | None) -> None:
        """Run with `stream`."""
        for each, options in self._turns(input, checkpoint_id):
            with self._turn():
                chunk: Any
                for chunk in self.graph.stream(each, **options):
                    self.view.chunk(*chunk)

    async def arun(self, input: Any, checkpoint_id: str | None) -> None:
        """Run with `astream`."""
        for each, options in self._turns(input, checkpoint_id):
            with self._turn():
                chunk: Any
                async for chunk in self.graph.astream(each, **options):
                    self.view.chunk(*chunk)

    def answer(self, text: str, question_id: str | None, checkpoint_id: str | None) -> Command[Any]:
        """Return the input that answers an open question, by its id so that no other gets it."""
        pending = self.graph.get_state(self._config_at(checkpoint_id)).interrupts
        named = [each for each in pending if each.id.startswith(question_id or "")]
        named = [*filter(takes_answer, named)] or named
        if len(named) == 1:
            return Command(resume={named[0].id: questions.answer_to(named[0], text)})
        # A question whose node has been renamed is not pending, and the user should know why.
        complete(ThreadView(self.graph, BlockingDriver(), self.config).check_can_continue())
        if not pending:
            raise Failure(f"The thread has no open question. To continue it:\n  {self.command}")
        problem = "Several questions are open" if named else f"Question {question_id} is not open"
        raise Failure("\n  ".join([f"{problem}. To answer:", *self._commands(pending)]))

    def conclude(self) -> bool:
        """Print the thread's final state, and tell whether it has finished."""
        state = self.graph.get_state(self.config)
        asked = [*filter(takes_answer, state.interrupts)]
        commands = self._commands(asked) or ([self.command] if state.next else [])
        self.view.end(state, commands, summary(self.meter.by_model))
        return not commands

    def _commands(self, pending: Sequence[Interrupt]) -> list[str]:
        return [f"{self.command} --question {each.id[:8]} --resume ANSWER" for each in pending]

    def _config_at(self, checkpoint_id: str | None) -> RunnableConfig:
        # A past checkpoint's questions may be answered again, which forks the thread.
        place = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        strictness = {CONFIG_KEY_STRICT_RESUME: checkpoint_id is None}
        return {**self.config, "configurable": {**self.config[CONF], **place, **strictness}}

    def _metered(self, checkpoint_id: str | None) -> RunnableConfig:
        config, meter = self._config_at(checkpoint_id), self.meter
        instruments = config[CONF][CONFIG_KEY_INSTRUMENTS] = [meter.instrument]
        if self.token_budget is not None:
            before = meter.total()
            budget = TokenBudget(self.token_budget, lambda: meter.total() - before)
            instruments.append(budget.instrument)
        return config

    def _turns(self, input: Any, checkpoint_id: str | None) -> Iterator[tuple[Any, dict[str, Any]]]:
        options = {"context": self.context, "stream_mode": _MODES, "subgraphs": True}
        yield input, {"config": self._metered(checkpoint_id), **options}
        while isinstance(self.view, Text) and _is_at_terminal():
            state = self.graph.get_state(self.config)
            try:
                if asked := [*filter(takes_answer, state.interrupts)]:
                    input = Command(resume={q.id: _ask(self.view, q) for q in asked})
                elif state.interrupts:
                    return  # Only a time or an event can end these.
                elif state.next and questions.confirm(f"Go on to {', '.join(state.next)}?"):
                    input = None
                else:
                    return
            except EOFError:
                print()
                return
            yield input, {"config": self._metered(None), **options}

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self.meter.listening():
                yield
        except BaseException as error:
            self.view.stop(error)
            if not is_invalid_resume(error):
                raise
            faults = "; ".join(_validation_errors(error))
            refusal = Failure(f"The answer does not fit, and the question is still open. {faults}")
            if not (isinstance(self.view, Text) and _is_at_terminal()):
                raise refusal from None
            report(refusal)


def _is_at_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _ask(view: Text, question: Interrupt) -> Any:
    view.question(question)
    return questions.ask(question)


def _validation_errors(error: Any) -> Iterator[str]:
    while not hasattr(error, "errors"):
        error = error.__cause__
    for fault in error.errors():
        yield f"{'.'.join(map(str, fault['loc'])) or 'answer'}: {fault['msg']}"
