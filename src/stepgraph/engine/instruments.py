"""Hooks around a run, its steps, its tasks, their attempts and its commits.

LangChain tracing is an instrument, and spans, usage counts and limits belong here too. A run with
no instruments pays one test for them at each hook.

Instruments are made for each run, subgraphs included. A caller adds its own by putting a list of
factories, `(Run) -> Instrument`, in `config["configurable"][CONFIG_KEY_INSTRUMENTS]`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from stepgraph.engine.plan import Router
from stepgraph.engine.task import Attempt, Task
from stepgraph.types import Interrupt

Proceed: TypeAlias = Callable[[], Awaitable[Any]]


class Instrument:
    """Override the hooks that you need.

    A hook that takes `proceed` wraps the work: it must await `proceed()` once and return the
    result, and it sees any exception, which may be a `GraphBubbleUp`. It may also raise in place
    of the work. Under the blocking driver it must await nothing else but the run's driver. The
    hooks of parallel tasks run in several threads at once.
    """

    def run(self, input: Any, proceed: Proceed) -> Awaitable[Any]:
        """Wrap the run. A root run that pauses returns, with its questions in `Run.interrupts`."""
        return proceed()

    def step(self, tasks: Sequence[Task], proceed: Proceed) -> Awaitable[Any]:
        """Wrap the running of one step's tasks, before their writes are merged."""
        return proceed()

    def task(self, task: Task, proceed: Proceed) -> Awaitable[Any]:
        """Wrap a task: its cache, all its attempts and its error handler."""
        return proceed()

    def attempt(self, attempt: Attempt, proceed: Proceed) -> Awaitable[Any]:
        """Wrap one try of a node and its routers. `proceed` returns what the node returned.

        The node's context variables are copied inside `proceed`, so it sees those set here.
        """
        return proceed()

    def route(self, attempt: Attempt, router: Router, input: Any, proceed: Proceed) -> Any:
        """Wrap the call of one router."""
        return proceed()

    def commit(self, proceed: Proceed) -> Awaitable[Any]:
        """Wrap a write to the saver that the run waits for."""
        return proceed()

    async def resumed(self) -> None:
        """The run continues a thread."""

    async def paused(self, status: str, interrupts: Sequence[Interrupt]) -> None:
        """The root run has paused and is saved. `status` tells a breakpoint from a question."""


PROCESS_WIDE: list[Callable[[Any], list[Instrument]]] = []
"""Functions that are given every `Run` of this process, and return instruments to put innermost."""


def wrapped(instruments: Sequence[Instrument], hook: str, work: Proceed, *args: Any) -> Any:
    """Return an awaitable of `work` inside each instrument's hook, the first outermost."""
    for instrument in reversed(instruments):
        work = partial(getattr(instrument, hook), *args, work)
    return work()
