"""Whether a read slows down as a database fills: `python -m benchmarks.storage`.

Each line compares the median time of one read in a large database with that in a small one. The
two are measured in turn, so that noise falls on both. The exit code is 1 if a ratio is above 2.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import Any, TypedDict
from uuid import uuid4

from benchmarks.table import Table, milliseconds
from benchmarks.trials import medians
from stepgraph.checkpoint import Saver, open_saver
from stepgraph.graph import END, START, MessagesState, StateGraph
from tests import services
from tests.checkpoint.raw import execute

FEW_THREADS, MANY_THREADS = 100, 100_000
SHORT_HISTORY, LONG_HISTORY = 20, 10_000
READS = 500
LIMIT = 2.0

Read = Callable[[], None]
NewDatabase = Callable[[], tuple[str, Saver]]

_chance = Random(0)


class Counter(TypedDict):
    count: int


def thread(thread_id: str) -> Any:
    return {"configurable": {"thread_id": thread_id}, "recursion_limit": 2 * LONG_HISTORY}


def multiply(url: str, copies: int) -> None:
    """Store each thread `n` again as `n-1`, `n-2`... In SQL, as running them takes many minutes."""
    numbers = (
        "WITH RECURSIVE numbers (n) AS"
        f" (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies})"
    )
    scattered = "key + CAST(n AS bigint) * 4503599627370496"  # Spread over the range, as keys are.
    for table, columns in {
        "threads (key, thread_id, stamp, checkpoint_id, status, metadata, created, updated)": (
            "thread_id || '-' || n, stamp, checkpoint_id, status, metadata, created + n, updated"
        ),
        "rows": "namespace, checkpoint_id, slot, body",
        "segments": "id, body",
    }.items():
        source = f"stepgraph_{table.split()[0]}, numbers"
        insert = f"INSERT INTO stepgraph_{table} SELECT {scattered}, {columns} FROM {source}"
        execute(url, f"{numbers} {insert}")
    execute(url, "ANALYZE")


def one_thread_of(count: int, new_database: NewDatabase) -> Read:
    """Read the state of a random two-turn chat."""
    url, saver = new_database()
    builder = StateGraph(MessagesState).add_edge(START, "reply")
    builder.add_node("reply", lambda _: {"messages": [("ai", _chance.randbytes(100).hex())]})
    graph = builder.compile(checkpointer=saver)
    for number in [*range(FEW_THREADS)] * 2:
        graph.invoke({"messages": [("user", _chance.randbytes(100).hex())]}, thread(str(number)))
    if count > FEW_THREADS:
        multiply(url, count // FEW_THREADS - 1)
    ids = [thread_id for (thread_id,) in execute(url, "SELECT thread_id FROM stepgraph_threads")]
    assert len(ids) == count

    def read() -> None:
        assert len(graph.get_state(thread(_chance.choice(ids))).values["messages"]) == 4

    return read


def newest_ten_of(steps: int, new_database: NewDatabase) -> Read:
    """Read the ten latest states of a loop."""
    builder = StateGraph(Counter).add_node("step", lambda state: {"count": state["count"] + 1})
    builder.add_conditional_edges("step", lambda state: "step" if state["count"] < steps else END)
    graph = builder.add_edge(START, "step").compile(checkpointer=new_database()[1])
    graph.invoke({"count": 0}, thread("loop"), durability="async")

    def read() -> None:
        history = graph.get_state_history(thread("loop"), limit=10)
        assert [state.values["count"] for state in history] == [*range(steps, steps - 10, -1)]

    return read


@contextmanager
def databases(kind: str) -> Iterator[NewDatabase]:
    with ExitStack() as opened:
        folder = Path(opened.enter_context(tempfile.TemporaryDirectory()))
        server = opened.enter_context(services.Postgres()) if kind == "Postgres" else None

        def new_database() -> tuple[str, Saver]:
            url = opened.enter_context(server.database()) if server else str(folder / uuid4().hex)
            return url, opened.enter_context(open_saver(url))

        yield new_database


def compare(kind: str, table: Table) -> None:
    with databases(kind) as new_database:
        for what, prepare, few, many, unit in [
            ("one thread", one_thread_of, FEW_THREADS, MANY_THREADS, "threads"),
            ("the newest ten", newest_ten_of, SHORT_HISTORY, LONG_HISTORY, "checkpoints"),
        ]:
            small, large = medians((prepare(size, new_database) for size in (few, many)), READS)
            title = f"{kind}: {what} of {few:,} and {many:,} {unit}"
            table.add(
                title, *map(milliseconds, (small, large)), figure=large / small, at_most=LIMIT
            )


def main() -> int:
    table = Table("A read", "Small", "Large", "Ratio", "Target")
    for kind in ("SQLite", "Postgres"):
        try:
            compare(kind, table)
        except services.MissingProgram as error:
            print(f"{kind}: skipped, as {error}", file=sys.stderr)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
