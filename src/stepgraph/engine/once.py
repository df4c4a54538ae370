"""At-most-once work: its start is stored first, and it starts again only if somebody says so.

Each piece of such work has a *start record* on the root checkpoint, whichever subgraph it is in.
Work whose result is stored is never reached again. So if work finds its own record, an earlier
start left no result, and nobody knows whether it had its effect.

Invariants:

1. The record is flushed before the work begins, whatever the durability, and moves the thread's
   head. So of two processes that both loaded the thread before, only one starts the work.
2. The question's id includes the number of starts, so one answer allows one more start.
3. Work that pauses on a question of its own says so in its record. It starts again when resumed,
   as any node does. Its author cannot foresee a drain or a used-up budget, so those do not count.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final, Literal, TypeVar

from msgspec import Struct
from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

from stepgraph.channels.base import MISSING
from stepgraph.constants import RESUME, START_RECORD_PREFIX
from stepgraph.engine.budget import is_about_budget
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.questions import checked_answer, note_answer, pause_on
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, task_id
from stepgraph.errors import GraphInterrupt, is_invalid_resume
from stepgraph.types import Wait
from stepgraph.types.values import interrupt_id

T = TypeVar("T")

RUN_AGAIN: Final = "run_again"


@with_config({"extra": "forbid"})
class GivenResult(TypedDict):
    """Go on as if the work had returned this result."""

    result: Any


_ANSWER: Final = TypeAdapter[Any](Literal["run_again"] | GivenResult)


def start_records(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """Return the start records among the outcomes of a root checkpoint."""
    return {key: each for key, each in outcomes.items() if key.startswith(START_RECORD_PREFIX)}


class Guard(Struct):
    """Implements `stepgraph._task.Once`.

    Attributes:
        key: Tells this work from other such work of the same task.
        subject: What the question says about the work. Its `name` goes into the sentence.
    """

    context: Run
    attempt: Attempt
    key: str
    subject: Mapping[str, Any]

    def run(self, work: Callable[[], T], instead: Callable[[Any], T]) -> T:
        """Store the start and do the work, or pass a result that somebody gave to `instead`."""
        if (given := self._begin()) is not MISSING:
            return instead(given)
        if (recorder := self.context.root.recorder) is not None:
            recorder.journal.flush()
        with self._noting_pause():
            return work()

    async def arun(self, work: Callable[[], Awaitable[T]], instead: Callable[[Any], T]) -> T:
        """Async form of `run`."""
        if (given := self._begin()) is not MISSING:
            return instead(given)
        if (recorder := self.context.root.recorder) is not None:
            await self.context.driver.write(recorder.journal.flush, recorder.journal.aflush)
        with self._noting_pause():
            return await work()

    @property
    def _place(self) -> str:
        return f"{self.attempt.task.ns} once {self.key}"

    @property
    def _record_id(self) -> str:
        return START_RECORD_PREFIX + task_id("", self._place)[len(START_RECORD_PREFIX) :]

    def _record(self) -> dict[str, Any]:
        outcome = self.context.outermost.position.outcomes.get(self._record_id)
        return {"starts": 0, "is_open": False} if outcome is None else dict(outcome.resume)

    def _store(self, record: dict[str, Any]) -> None:
        root = self.context.outermost
        root.position.outcomes[self._record_id] = Outcome(resume=record)
        if root.recorder is not None:
            self.context.capture_progress()
            root.recorder.add_writes(self._record_id, [(RESUME, record)])
            root.recorder.journal.claim()

    def _begin(self) -> Any:
        """Queue the start and return `MISSING`, return a given result, or pause."""
        run = self.context
        if run.postpones(self.attempt.task):
            raise GraphInterrupt(())
        with run.root.lock:
            record = self._record()
            if record["is_open"] and (answer := self._ask(record["starts"])) != RUN_AGAIN:
                return answer["result"]
            self._store({"starts": record["starts"] + 1, "is_open": True})
        return MISSING

    def _ask(self, starts: int) -> Any:
        run, answers = self.context, self.context.root.answers
        question_id = interrupt_id(self._place, starts)
        if answers is None or (answer := answers.find(question_id, None)) is MISSING:
            text = (
                f"{self.subject['name']!r} started, but no result was stored, so it may or may not "
                f'have had its effect. Answer "{RUN_AGAIN}", or {{"result": ...}} to go on with '
                "that result."
            )
            value, schema = {"question": text, **self.subject}, _ANSWER.json_schema()
            wait = Wait(value=value, id=question_id, response_schema=schema, kind="unconfirmed")
            pause_on(run, self.attempt, wait)
        answer = checked_answer(run, question_id, _ANSWER, answer)
        # The answer stays out of the task's own list, whose places are those of its `interrupt`s.
        note_answer(run, self.attempt, question_id, MISSING)
        if answer == RUN_AGAIN:
            answers.spent.add(question_id)
        return answer

    @contextmanager
    def _noting_pause(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            asked = error.args[0] if isinstance(error, GraphInterrupt) else ()
            if not all(map(is_about_budget, asked)) or is_invalid_resume(error):
                with self.context.root.lock:
                    self._store({**self._record(), "is_open": False})
            raise
