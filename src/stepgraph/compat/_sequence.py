"""`RunnableSeq` and `PregelLoop`, the classes through which LangGraph calls nodes and takes steps.

Datadog makes its span for a node by wrapping the first, and names and links those spans by wrapping
the second. While they are wrapped, instruments send each attempt and each step through them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence

from stepgraph._runnable import as_action
from stepgraph.compat._names import engine_only
from stepgraph.engine.instruments import PROCESS_WIDE, Instrument, Proceed
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.pregel import Pregel

# Datadog wraps this too, and fails to start without it. It is never called.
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
        if self._is_async and not isinstance(task.node.bound, Pregel):
            # The engine still makes the call, so a sync node's thread is handled as usual.
            sequence._work = _Proceeding(proceed)
            return sequence.ainvoke(task.input, {"metadata": dict(task.metadata)})
        sequence._work = attempt.action
        attempt.action = as_action(sequence)
        return proceed()


class _TaskView:
    """A task, which also has the `name` that LangGraph's tasks have."""

    def __init__(self, task: Task) -> None:
        self._task, self.name = task, task.node.name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)


class PregelLoop:
    """Shows a run's steps to whoever wraps `tick`. It cannot drive a run."""

    def __init__(self, config: RunnableConfig) -> None:
        self.config = config
        self.tasks: dict[str, _TaskView] = {}
        self.upcoming: Sequence[Task] = ()

    def tick(self) -> bool:
        """Replace the tasks that have finished by the next step's. Tell whether there are any."""
        self.tasks = {task.id: _TaskView(task) for task in self.upcoming}
        return bool(self.tasks)


class _ThroughLoop(Instrument):
    def __init__(self, run: Run) -> None:
        self._run, self._loop = run, PregelLoop(run.settings.config)

    async def run(self, input: Any, proceed: Proceed) -> None:
        await proceed()
        if not self._run.interrupts:
            self._tick(())

    def step(self, tasks: Sequence[Task], proceed: Proceed) -> Awaitable[Any]:
        self._tick(tasks)
        return proceed()

    def _tick(self, tasks: Sequence[Task]) -> None:
        self._loop.upcoming = tasks
        self._loop.tick()


def _instruments(run: Run) -> list[Instrument]:
    # By identity, because a wrapper made with wrapt compares equal to what it wraps.
    found: list[Instrument] = []
    if PregelLoop.tick is not _TICK:
        found.append(_ThroughLoop(run))
    if RunnableSeq.invoke is not _INVOKE or RunnableSeq.ainvoke is not _AINVOKE:
        found.append(_ThroughSequence(run))
    return found


_INVOKE, _AINVOKE, _TICK = RunnableSeq.invoke, RunnableSeq.ainvoke, PregelLoop.tick
PROCESS_WIDE.append(_instruments)
