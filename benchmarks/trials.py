"""Timing one workload, in a process that has only one engine.

Workloads are LangGraph programs. The process that measures stepgraph answers their imports with
`compat.install()`, so both engines run the very same code, each with a heap of its own.
"""

import asyncio
import gc
import inspect
import multiprocessing
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar

from stepgraph import compat

T = TypeVar("T")

FEWEST_ROUNDS, MOST_ROUNDS = 3, 15


@dataclass
class Place:
    """What a workload may use: an empty folder, an empty database, and a stack to close things."""

    folder: Path
    postgres_url: str | None
    stack: AsyncExitStack

    def sqlite(self) -> sqlite3.Connection:
        """Connect to a new file, with an fsync at every commit."""
        connection = sqlite3.connect(self.folder / "threads.db", check_same_thread=False)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        return self.stack.enter_context(closing(connection))


class Trial(NamedTuple):
    """The part of a workload that is timed, and what it must return."""

    run: Callable[[], Any]
    expected: Any


class Cost(NamedTuple):
    """Wall-clock and processor seconds, and the bytes left in the workload's folder."""

    seconds: float
    processor_seconds: float
    bytes: int


def rounds(play: Callable[[], list[T]], seconds: float) -> list[tuple[T, ...]]:
    """Repeat `play`, which measures each side once, for about `seconds`. Group results by side.

    The first round warms up, and is dropped if there are enough without it. Otherwise it is left
    to the caller's median to ignore.
    """
    played, until = [], time.perf_counter() + seconds
    while len(played) <= MOST_ROUNDS and (
        len(played) < FEWEST_ROUNDS or time.perf_counter() < until
    ):
        played.append(play())
    return list(zip(*played[len(played) > FEWEST_ROUNDS :], strict=True))


def medians(
    calls: Iterable[Callable[[], Any]],
    count: int = 51,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Time calls in turn, in this process. Return the median seconds of each after a warm-up."""

    def seconds(call: Callable[[], Any]) -> float:
        started = clock()
        call()
        return clock() - started

    calls = list(calls)
    played = [[*map(seconds, calls)] for _ in range(count + 1)][1:]
    return [median(side) for side in zip(*played, strict=True)]


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def measure(name: str, postgres_url: str | None = None, *arguments: Any) -> Cost:
    """Set up and time the workload `module.function` once, and check its result."""
    module, function = name.split(".")
    workload = getattr(import_module(f"benchmarks.workloads.{module}"), function)
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        place = Place(Path(folder), postgres_url, AsyncExitStack())
        try:
            trial = runner.run(_awaited(workload(place, *arguments)))
            gc.collect()
            started, processor_started = time.perf_counter(), time.process_time()
            result = trial.run()
            if inspect.isawaitable(result):
                result = runner.run(_awaited(result))
            seconds = time.perf_counter() - started, time.process_time() - processor_started
        finally:
            runner.run(place.stack.aclose())
        if result != trial.expected:
            raise AssertionError(f"{name} gave {result!r:.200}, not {trial.expected!r:.200}")
        return Cost(*seconds, sum(file.stat().st_size for file in place.folder.iterdir()))


@contextmanager
def engine(name: str) -> Iterator[Callable[..., Cost]]:
    """Give a `measure` that works in a new process, on "stepgraph" or on "langgraph"."""
    setup = compat.install if name == "stepgraph" else None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), setup) as process:
        yield lambda *arguments: process.submit(measure, *arguments).result()
