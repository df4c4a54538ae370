"""A recovered run ends exactly as an undisturbed one does.

A random graph is driven to its end on a server in this process, and the database is copied after
each transaction. Each copy is what a kill at that moment would leave. A new server is started on
it, and the run that was under way must end as it did on the first server.

`python -m tests.server.test_recovery FIRST LAST` tries more seeds.
"""

import asyncio
import sqlite3
import sys
import tempfile
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

import pytest

from stepgraph.server import assembly
from stepgraph.server.access import Access
from stepgraph.server.auth import Guard
from stepgraph.server.config import Config
from stepgraph.server.models import RunCreate
from stepgraph.server.runs import following, intake
from stepgraph.server.settings import Settings
from stepgraph.types import StateSnapshot
from tests.differential.build import Builder, World, digest
from tests.differential.cases import Case, Graph, Node
from tests.differential.finish import resumable
from tests.differential.generate import generate
from tests.differential.states import library
from tests.server.local import Objects

THREAD = {"configurable": {"thread_id": "t"}}
MOST_RUNS = 4


class QuickBuilder(Builder):
    def pause(self, label, state):
        return asyncio.sleep(0.03 if label == "slow" else digest(label) % 4 / 1000)


def repeatable(graph):
    """Leave out failures: which siblings finish beside one is a race, crash or no crash."""
    nodes = [replace(n, fails=0, graph=n.graph and repeatable(n.graph)) for n in graph.nodes]
    return replace(graph, nodes=tuple(nodes))


@asynccontextmanager
async def serving(graph, db):
    config = Config.model_validate({"graphs": {"g": "unused"}})
    parts = Settings(db=str(db)), Objects(config, {}), Guard((), None, None), {"g": graph}
    async with assembly.open_server(*parts) as (server, worker):
        yield server
        await assembly.drain(server, worker)


def described(state):
    tasks = [
        (task.name, described(task.state) if isinstance(task.state, StateSnapshot) else None)
        for task in state.tasks
    ]
    return state.values, state.next, sorted(each.value for each in state.interrupts), tasks


async def ending(server, run_id):
    """Return all that a client can see of how a run ended, and the thread's state."""
    run = await following.until_ended(server, run_id)
    thread = await server.find_thread("t")
    async with server.graphs.open("g", "threads.read", None, {}) as graph:
        state = await graph.aget_state(THREAD, subgraphs=True)
    return (run.status, run.error and run.error["error"], thread.status, described(state)), state


def copy_after_each_write(database, copies):
    write = database.write

    def writing(*arguments, **options):
        result = write(*arguments, **options)
        copies.append(database.connection.serialize())
        return result

    database.write = writing


def is_under_way(db, run_id):
    with closing(sqlite3.connect(db)) as raw:
        found = raw.execute("SELECT status FROM stepgraph_server_runs WHERE run_id = ?", [run_id])
        return found.fetchone() == ("running",)


async def crash_everywhere(case, folder):
    """Return how many crash points were tried."""
    world, copies, runs, points = World(), [], [], 0
    builder = QuickBuilder(library("stepgraph"), world, replace(case, driver="async"))
    graph = builder.compile(repeatable(resumable(case.graph)), None)
    given = {"input": {"log": ["#"]}}
    async with serving(graph, ":memory:") as server:
        copy_after_each_write(server.sql.database, copies)
        while given is not None and len(runs) < MOST_RUNS:
            options = {"config": {"recursion_limit": case.limit}, "if_not_exists": "create"}
            request = RunCreate(assistant_id="g", **options, **given)
            copies.clear(), world.visits.clear()
            run = await intake.accept(Access(server, None), "t", request)
            seen, state = await ending(server, run.run_id)
            runs.append((run.run_id, [*copies], seen, {(v.name, v.input) for v in world.visits}))
            answers = {each.id: each.value.upper() for each in state.interrupts}
            given = {"command": {"resume": answers}} if answers else {} if state.next else None

    for number, (run_id, copies, expected, visits) in enumerate(runs):
        for writes, copy in enumerate(copies):
            db = Path(folder, f"{number}-{writes}.db")
            db.write_bytes(copy)
            if not is_under_way(db, run_id):
                continue
            world.visits.clear()
            async with serving(graph, db) as server:
                seen, _ = await ending(server, run_id)
            assert seen == expected, f"run {number} of {case!r}, after {writes} writes"
            assert {(each.name, each.input) for each in world.visits} <= visits
            points += 1
    return points


def beside_a_slow_sibling(**inner):
    subgraph = Graph((Node("p", edges=("q",), asks=inner.pop("asks", 0)), Node("q")), **inner)
    nodes = Node("a", graph=subgraph), Node("b", graph=subgraph, wraps=True), Node("slow")
    return Case(Graph(nodes, starts=("b", "slow")))


@pytest.mark.parametrize(
    "case",
    [
        beside_a_slow_sibling(before=("q",)),
        beside_a_slow_sibling(after=("p",), asks=1),
        Case(Graph((Node("a", edges=("b",)), Node("b", edges=("a",))), after=("a",))),
        Case(Graph((Node("a", edges=("a",)),)), limit=3),
        *map(generate, range(2)),
    ],
    ids=["before", "after", "root", "step limit", *map(str, range(2))],
)
async def test_a_recovered_run_ends_as_an_undisturbed_one(case, tmp_path):
    assert await crash_everywhere(case, tmp_path) > 1


if __name__ == "__main__":
    total = 0
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                total += asyncio.run(crash_everywhere(generate(seed), scratch))
            except AssertionError as error:
                print(f"seed {seed}: {error}", flush=True)
    print(f"{total} crash points")
