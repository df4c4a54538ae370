"""Finding due threads, how late a server wakes them, and long trials of races and kills."""

import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import quantiles
from typing import Any

from benchmarks.table import Table, milliseconds
from benchmarks.trials import medians
from stepgraph.checkpoint import Saver, open_saver
from stepgraph.checkpoint.core.sql import SqlStorage
from stepgraph.checkpoint.core.storage import Batch
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import ThreadConflictError
from stepgraph.types import Command, interrupt, sleep
from tests import services
from tests.graph.kit import chain, only
from tests.server.harness import Server, together, until

WAITING = 1000, 100_000
DUE = 10
WAKES, WAKES_A_SECOND = 300, 20
RACES = 1000
KILLS = 100

_COPIES = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
    INSERT INTO @threads
        (thread_id, key, stamp, checkpoint_id, status, metadata, created, updated, awaited, due)
    SELECT 'copy ' || i, i, stamp, checkpoint_id, status, metadata, created, updated, awaited,
        due + i
    FROM @threads, n WHERE thread_id = 'later'"""


def _thread(name: Any) -> Any:
    return {"configurable": {"thread_id": str(name)}}


class Databases:
    """Hands out the addresses of empty databases of each kind that is installed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._servers = stack, {}
        for kind, service in (("Postgres", services.Postgres), ("Redis", services.Redis)):
            try:
                self._servers[kind] = stack.enter_context(service())
            except services.MissingProgram as error:
                print(f"{kind}: skipped, as {error}", file=sys.stderr)
        self.kinds = ["SQLite", *self._servers]

    def folder(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory()))

    def address(self, kind: str) -> str:
        if kind == "SQLite":
            return str(self.folder() / "threads.db")
        if kind == "Redis":  # The service has only one database.
            return self._stack.enter_context(services.Redis()).url()
        return self._stack.enter_context(self._servers[kind].database())

    def saver(self, kind: str) -> Saver:
        made = InMemorySaver() if kind == "memory" else open_saver(self.address(kind))
        return self._stack.enter_context(made)


def _waiting(saver: Saver, count: int) -> Any:
    """Return a graph with `DUE` due threads among `count`. The others are one head, copied."""
    graph, storage = only(lambda state: sleep(state["value"])).compile(saver), saver._storage
    for number in range(DUE):
        graph.invoke({"value": 0}, _thread(number))
    graph.invoke({"value": 86_400}, _thread("later"))
    if isinstance(storage, SqlStorage):
        storage.database.execute(_COPIES, count - DUE - 1)
        return graph
    head = storage.head("later")
    for number in range(1, count - DUE):
        storage.commit(f"copy {number}", None, head._replace(key=number), Batch(), None)
    return graph


def _finds_all(graph: Any) -> None:
    assert len(graph.due_threads()) == DUE


def _lookups(databases: Databases) -> Table:
    table = Table("Threads that wait", *(f"{count:,}" for count in WAITING), "Ratio", "Target")
    for kind in ("memory", *databases.kinds):
        graphs = [_waiting(databases.saver(kind), count) for count in WAITING]
        plain = [chain(*"abc").compile(each.checkpointer) for each in graphs]
        for title, calls, limit in [
            (f"finding {DUE} due", [partial(_finds_all, each) for each in graphs], 2),
            ("a turn with no waits", [partial(g.invoke, {}, _thread("plain")) for g in plain], 1.2),
        ]:
            few, many = medians(calls)
            times = map(milliseconds, (few, many))
            table.add(f"{kind}: {title}", *times, figure=many / few, at_most=limit)
    return table


def _lateness(databases: Databases, kind: str) -> list[float]:
    """Return how long after its due time each thread's wait was ended by the run that woke it."""
    db = databases.address(kind)
    workers = [Server("worker", "--db", db)] if kind == "Postgres" else []
    with ExitStack() as stack:
        server, *_ = together(stack, Server("serve", "--db", db), *workers)
        client, begun = stack.enter_context(server.client()), time.monotonic()
        threads = [client.threads.create()["thread_id"] for _ in range(WAKES)]
        for number, thread in enumerate(threads):
            due = begun + 15 + number / WAKES_A_SECOND
            given = {"kind": "sleep", "seconds": max(due - time.monotonic(), 0)}
            client.runs.wait(thread, "waits", input=given)
        time.sleep(max(due + 2 - time.monotonic(), 0))
        until(lambda: client.threads.count(status="idle") == WAKES)
        waits = [client.threads.get_history(each)[1]["interrupts"][0] for each in threads]
    ends = ([datetime.fromisoformat(each[key]) for key in ("ended_at", "due")] for each in waits)
    return [(ended_at - due).total_seconds() for ended_at, due in ends]


def _races(saver: Saver, count: int) -> Counter[str]:
    """Aim an answer and two wakers at each deadline, on the real clock. Count what was done."""
    actions: list[str] = []
    graph = only(lambda _: actions.append(interrupt("?", timeout=0.02, default="no"))).compile(
        saver
    )
    gate, outcomes = threading.Barrier(3), Counter[str]()

    def answer(wait: Any, config: Any) -> list[str]:
        gate.wait()
        time.sleep(max((wait.due - datetime.now(UTC)).total_seconds() - random.random() / 400, 0))
        with suppress(ThreadConflictError):
            graph.invoke(Command(resume={wait.id: "yes"}), config)
            return ["yes"]
        return []

    def wake(wait: Any) -> list[str]:
        gate.wait()
        while (left := (wait.due - datetime.now(UTC)).total_seconds()) > 0:
            time.sleep(left)
        return ["no" for _ in graph.resume_due()]

    with ThreadPoolExecutor(3) as pool:
        for config in map(_thread, range(count)):
            [wait] = graph.invoke({}, config)["__interrupt__"]
            racing = pool.submit(answer, wait, config), *(pool.submit(wake, wait) for _ in "12")
            told = [each for future in racing for each in future.result()]
            outcomes[actions[0] if len(actions) == 1 and told == actions else "wrong"] += 1
            actions.clear()
    return outcomes


def _payer(saver: Saver, effects: Path) -> Any:
    def pay(state: Any) -> None:
        with effects.open("a") as file:
            file.write(f"{os.getpid()}\n")
        time.sleep(0.02)

    return only(pay, at_most_once=True).compile(saver)


def _pay_once(address: str, effects: Path, durability: str) -> None:
    with open_saver(address) as saver:
        _payer(saver, effects).invoke({}, _thread(effects.name), durability=durability)


def _kills(address: str, folder: Path, count: int) -> Counter[str]:
    """Kill processes at a random moment after the node's effect, and continue each thread."""
    context, outcomes = multiprocessing.get_context("forkserver"), Counter[str]()
    context.set_forkserver_preload(["stepgraph.checkpoint.opening", "tests.server.harness"])
    with open_saver(address) as saver:
        saver.setup()
        while outcomes["asked"] + outcomes["wrong"] < count:
            effects = folder / str(outcomes.total())
            durability = ("sync", "async", "exit")[outcomes.total() % 3]
            child = context.Process(target=_pay_once, args=(address, effects, durability))
            child.start()
            while not (effects.exists() and effects.read_text()):
                assert child.is_alive() or effects.exists()
                time.sleep(0.001)
            time.sleep(random.uniform(0, 0.025))
            child.kill()
            child.join()
            result = _payer(saver, effects).invoke(None, _thread(effects.name))
            is_single = len(effects.read_text().split()) == 1
            ending = "asked" if "__interrupt__" in result else "had finished"
            outcomes[ending if is_single else "wrong"] += 1
    return outcomes


def main() -> int:
    with ExitStack() as stack:
        databases = Databases(stack)
        lookups = _lookups(databases)
        late = Table(f"Lateness of {WAKES} wakes", "Median", "99th percentile, in s", "Target")
        for kind in (each for each in databases.kinds if each != "Redis"):
            cuts = quantiles(_lateness(databases, kind), n=100)
            late.add(f"{kind} server", milliseconds(cuts[49]), figure=cuts[98], at_most=1)
        trials = Table("Trials", "Outcomes", "Wrong", "Target")

        def report(title: str, outcomes: Counter[str]) -> None:
            right = (f"{count} {name}" for name, count in outcomes.items() if name != "wrong")
            trials.add(title, ", ".join(right), figure=outcomes["wrong"], at_most=0)

        for kind in (kinds := ["memory", *databases.kinds]):
            outcomes = _races(databases.saver(kind), -(-RACES // len(kinds)))
            report(f"{kind}: answers against deadlines", outcomes)
        for kind in databases.kinds:
            count = -(-KILLS // len(databases.kinds))
            outcomes = _kills(databases.address(kind), databases.folder(), count)
            report(f"{kind}: kills inside an at-most-once node", outcomes)
    return int(any(table.missed for table in (lookups, late, trials)))


if __name__ == "__main__":
    sys.exit(main())
