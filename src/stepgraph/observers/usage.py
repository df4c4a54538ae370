"""Counting the tokens that a run's models use.

A reply is counted when LangChain reports it, wherever it goes next. A node that calls a provider
by itself has no such report, so messages that nodes write are counted too, if they are new. A
written message is not new if:

1. a message with its id has been counted;
2. the node's state or input has it, or a result that an earlier run stored;
3. a model, `@task` or subgraph below the node produced a message with the same figures, which the
   node did not write itself. The node has then made a copy of that one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any, Final, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from stepgraph.engine.instruments import Instrument, Proceed
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.observers.messages import messages_in

_UNKNOWN_MODEL: Final = "unknown"
_NAME_LENGTH: Final = 200


class Tokens(NamedTuple):
    """The figures of one reply, or their sums."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0


def summary(by_model: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Return usage as users see it: the totals, and the same under `by_model`."""
    shown = {model: Tokens(*each)._asdict() for model, each in by_model.items()}
    return summed(by_model.values())._asdict() | {"by_model": shown}


def summed(figures: Iterable[Sequence[int]]) -> Tokens:
    """Add up figures."""
    return Tokens(*map(sum, zip(*figures, strict=True)))


def _tokens(*figures: Any) -> Tokens:
    """Read figures that came from outside, which may be missing or absurd."""
    used, made, total = (n if isinstance(n, int) and 0 < n < 2**40 else 0 for n in figures)
    return Tokens(used, made, total or used + made)


def _tokens_of(message: BaseMessage) -> Tokens:
    usage = getattr(message, "usage_metadata", None) or {}
    # This is how LangChain marks a reply from its cache, for which no provider was asked.
    return Tokens() if usage.get("total_cost") == 0 else _tokens(*map(usage.get, Tokens._fields))


def _model_of(message: BaseMessage) -> Any:
    return message.response_metadata.get("model_name") or message.response_metadata.get("model")


def _replies_in(values: Iterable[Any]) -> list[BaseMessage]:
    found = (each for value in values for each in messages_in(value))
    return [each for each in found if getattr(each, "usage_metadata", None)]


class Meter:
    """Adds up tokens by model. Use `listening` for the reports, and `instrument` for messages.

    Args:
        earlier: The figures to start from.
        on_count: Is given the model and figures of each reply, in the thread that counted it.
    """

    def __init__(
        self,
        earlier: Mapping[str, Sequence[int]] | None = None,
        on_count: Callable[[str, Tokens], None] | None = None,
    ) -> None:
        # Replaced and never changed, so that it can be read without the lock.
        self.by_model = {model: Tokens(*each) for model, each in (earlier or {}).items()}
        self.counted_ids: set[str] = set()
        # For each running task, the replies from below it.
        self.received: dict[Task, list[BaseMessage]] = {}
        self._on_count = on_count
        self._lock = Lock()

    def total(self) -> int:
        """Return the number of tokens so far."""
        return summed(self.by_model.values()).total_tokens

    def add(self, model: Any, tokens: Tokens) -> None:
        """Count one reply."""
        if not tokens.total_tokens:
            return
        name = ascii(model)[1:-1][:_NAME_LENGTH] if isinstance(model, str) else _UNKNOWN_MODEL
        with self._lock:
            grown = summed([self.by_model.get(name, Tokens()), tokens])
            self.by_model = self.by_model | {name: grown}
        if self._on_count is not None:
            self._on_count(name, tokens)

    def note(self, replies: Sequence[BaseMessage], tasks: Iterable[Task]) -> None:
        """Note replies that must not be counted again when one of `tasks` writes them."""
        self.counted_ids.update(each.id for each in replies if each.id)
        for task in tasks:
            self.received.get(task, []).extend(replies)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Count the model calls made in this context, even those given callbacks of their own."""
        handler = _handler_variable()
        token = handler.set(UsageHandler(self))
        try:
            yield
        finally:
            handler.reset(token)

    def instrument(self, run: Run) -> Instrument:
        """Return the instrument that counts the messages that one graph's nodes write."""
        return _WrittenMessages(self, run)


@cache
def _handler_variable() -> ContextVar[UsageHandler | None]:
    """Return a variable whose handler LangChain adds to every callback manager that it makes."""
    from langchain_core.tracers.context import register_configure_hook  # slow to import

    variable: ContextVar[Any] = ContextVar("stepgraph_usage_handler", default=None)
    register_configure_hook(variable, inheritable=True)
    return variable


# The task whose code is running, and those above it.
_lineage: Final[ContextVar[Sequence[Task]]] = ContextVar("stepgraph_usage_lineage", default=())


class UsageHandler(BaseCallbackHandler):
    """Counts each call of a LangChain model."""

    run_inline = True

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        # For each call under way: the model asked for, and how many replies its task had by then.
        self._calls: dict[UUID, tuple[Any, int]] = {}

    def _received(self) -> list[BaseMessage]:
        return self._meter.received.get(tasks[0], []) if (tasks := _lineage.get()) else []

    def on_llm_start(self, *args: Any, run_id: UUID, metadata: Any = None, **kwargs: Any) -> None:
        """Remember the model's name, in case the reply has none."""
        self._calls[run_id] = (metadata or {}).get("ls_model_name"), len(self._received())

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """The same for a chat model."""
        self.on_llm_start(**kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Count the reply. If there are several choices, each has the figures of the whole call."""
        asked_for, earlier = self._calls.pop(run_id, (None, 0))
        choices = (each for choices in response.generations for each in choices)
        if not (replies := _replies_in(getattr(each, "message", None) for each in choices)):
            output = response.llm_output or {}  # where models that complete text put it
            usage = output.get("token_usage") or {}
            names = "prompt_tokens", "completion_tokens", "total_tokens"
            self._meter.add(output.get("model_name") or asked_for, _tokens(*map(usage.get, names)))
            return
        # A model that wraps another ends with the reply that the inner call has just reported.
        if not any(each is replies[0] for each in self._received()[earlier:]):
            self._meter.note(replies, _lineage.get())
            self._meter.add(_model_of(replies[0]) or asked_for, _tokens_of(replies[0]))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Count what a stream had reported before it broke off."""
        self.on_llm_end(kwargs.get("response") or LLMResult(generations=[]), run_id=run_id)


class _WrittenMessages(Instrument):
    def __init__(self, meter: Meter, run: Run) -> None:
        self._meter, self._run = meter, run
        self._stored: list[BaseMessage] = []

    async def resumed(self) -> None:
        outcomes = self._run.position.outcomes.values()
        self._stored = _replies_in(value for each in outcomes for _, value in each.writes)

    async def run(self, input: Any, proceed: Proceed) -> Any:
        run = self._run
        try:
            return await proceed()
        finally:
            # A subgraph's state may hold replies of an earlier run, which its caller has not seen.
            if run.outer and run.parent and (state := getattr(run.position, "state", None)):
                replies = _replies_in(state.values.values())
                self._meter.note(replies, run.outer.lineage(run.parent.task))

    async def attempt(self, attempt: Attempt, proceed: Proceed) -> Any:
        if attempt.action is None:  # It takes the graph's input.
            return await proceed()
        meter, task = self._meter, attempt.task
        lineage, received = [*self._run.lineage(task)], meter.received.setdefault(task, [])
        token = _lineage.set(lineage)
        try:
            result = await proceed()
        finally:
            _lineage.reset(token)
            meter.received.pop(task, None)
        written = _replies_in(value for _, value in attempt.writes)
        for message in (new := self._new_among(written, task, received)):
            meter.add(_model_of(message), _tokens_of(message))
        meter.note(new, lineage)
        return result

    def _new_among(
        self, written: Sequence[BaseMessage], task: Task, received: Sequence[BaseMessage]
    ) -> list[BaseMessage]:
        by_key = {_key(each): each for each in written}
        unknown = {key: m for key, m in by_key.items() if m.id not in self._meter.counted_ids}
        if not unknown:  # The usual case, which never reads the state.
            return []
        given = *task.position.state.values.values(), *(each.input for each in task.lineage())
        for each in (*_replies_in(given), *self._stored, *received):
            unknown.pop(_key(each), None)
        originals = Counter(_tokens_of(each) for each in received if _key(each) not in by_key)
        new = []
        for message in unknown.values():
            originals[figures := _tokens_of(message)] -= 1
            if originals[figures] < 0:
                new.append(message)
        return new


def _key(message: BaseMessage) -> str | int:
    return message.id or id(message)
