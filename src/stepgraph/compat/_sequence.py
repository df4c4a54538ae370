"""`RunnableSeq`, the class through which LangGraph calls every node.

Datadog makes its span for a node by wrapping this class's methods. While they are wrapped, an
instrument sends each attempt of a node through them.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence

from stepgraph._runnable import as_action
from stepgraph.compat._names import engine_only
from stepgraph.engine.instruments import PROCESS_WIDE, Instrument, Proceed
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt

# Datadog wraps these too, and fails to start without them. They are never called.
PregelLoop = engine_only("pregel._loop", "PregelLoop", "tick")
_consume_aiter = engine_only("_internal._runnable", "_consume_aiter").__init__


class RunnableSeq(Runnable[Any, Any]):
    """Runs its steps in order, each on the output of the one before."""

    __module__ = "langgraph._internal._runnable"  # It is part of a span's name.

    def __init__(self, *steps: Any, name: str | None = None) -> None:
        self.steps, self.name = list(steps), name
        self._work: Any = RunnableSequence(*steps, name=name) if len(steps) > 1 else steps[0]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run the steps."""
        return self._work.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Async form of `invoke`."""
        return await self._work.ainvoke(input, config, **kwargs)


class _Proceeding:
    """The rest of an async attempt, in the shape of a step."""

    def __init__(self, proceed: Proceed) -> None:
        self.ainvoke = lambda input, config: proceed()


class _ThroughSequence(Instrument):
    def __init__(self, run: Run) -> None:
        self._is_async = run.driver.is_async

    def attempt(self, attempt: Attempt, proceed: Proceed) -> Awaitable[Any]:
        task = attempt.task
        if attempt.action is None:
            return proceed()
        sequence = RunnableSeq(task.node.bound)
        if self._is_async:
            # The engine still makes the call, so a sync node's thread is handled as usual.
            sequence._work = _Proceeding(proceed)
            return sequence.ainvoke(task.input, {"metadata": dict(task.metadata)})
        sequence._work = attempt.action
        attempt.action = as_action(sequence)
        return proceed()


def _instruments(run: Run) -> list[Instrument]:
    # By identity, because a wrapper made with wrapt compares equal to what it wraps.
    is_wrapped = RunnableSeq.invoke is not _INVOKE or RunnableSeq.ainvoke is not _AINVOKE
    return [_ThroughSequence(run)] if is_wrapped else []


_INVOKE, _AINVOKE = RunnableSeq.invoke, RunnableSeq.ainvoke
PROCESS_WIDE.append(_instruments)
