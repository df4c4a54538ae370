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
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from stepgraph import compat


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
