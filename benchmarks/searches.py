"""What a page of results costs at ten times the data, and InMemoryStore beside LangGraph's.

LangGraph's stores fill the same databases. Its library has no thread search to compare with.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from langgraph.store.base import PutOp as TheirPutOp
from langgraph.store.memory import InMemoryStore as TheirMemoryStore
from langgraph.store.postgres import PostgresStore as TheirPostgresStore
from langgraph.store.sqlite import SqliteStore as TheirSqliteStore

from benchmarks.table import Table, milliseconds
from benchmarks.trials import medians
from stepgraph.server.records import threads
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import Page
from stepgraph.store import open_store
from stepgraph.store.base import BaseStore, PutOp
from stepgraph.store.memory import InMemoryStore
from tests import services
from tests.server.records import open_records

ITEMS = 10_000
THREADS = 5000
ROUNDS, THEIR_ROUNDS = 51, 3
GROWTH_LIMIT = 2

# The arguments of each search. Those with a rare value match the oldest items.
STORE_SEARCHES: dict[str, tuple[tuple[str, ...], dict[str, Any] | None]] = {
    "no filter": (("users",), None),
    "a common value": (("users",), {"kind": "note"}),
    "a rare value": (("users",), {"batch": 0}),
    "a narrow range": (("users",), {"n": {"$lt": 20}}),
    "one user and a value": (("users", "0"), {"kind": "note"}),
}
# The metadata that each search requires, and the column that it sorts by.
THREAD_SEARCHES: dict[str, tuple[list[dict[str, Any]], str]] = {
    "no filter": ([], "created"),
    "a common value": ([{"graph_id": "chat"}], "created"),
    "one user's of a graph": ([{"graph_id": "chat"}, {"owner": "user 0"}], "created"),
    "one user's by last use": ([{"owner": "user 0"}], "updated"),
}


def _item(n: int) -> tuple[tuple[str, ...], str, dict[str, Any]]:
    value = {"text": f"memory {n}", "n": n, "batch": n // 20, "kind": ("note", "fact")[n % 2]}
    return ("users", str(n // 50)), str(n), value


def _page_times(searches: Iterable[Callable[[], Any]], rounds: int = ROUNDS) -> list[float]:
    def full_page(search: Callable[[], Any]) -> None:
        assert len(search()) == 10

    return medians([partial(full_page, each) for each in searches], rounds)


def _addresses(stack: ExitStack) -> Iterator[tuple[str, list[str]]]:
    """Yield two empty databases of each kind."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    yield "SQLite", [str(folder / name) for name in ("small.db", "large.db")]
    try:
        server = stack.enter_context(services.Postgres())
    except services.MissingProgram as error:
        print(f"Postgres: skipped, as {error}", file=sys.stderr)
    else:
        yield "Postgres", [stack.enter_context(server.database()) for _ in range(2)]


def _filled(store: Any, put: Callable[..., Any], size: int) -> Any:
    store.setup()
    for start in range(0, size, 1000):
        store.batch([put(*_item(n)) for n in range(start, start + 1000)])
    return store


def _store_growth(database: str, addresses: list[str], table: Table) -> None:
    their_kind = TheirSqliteStore if database == "SQLite" else TheirPostgresStore
    with ExitStack() as stack:
        ours, theirs = [], []
        for address, size in zip(addresses, (ITEMS, 10 * ITEMS), strict=True):
            ours.append(_filled(stack.enter_context(open_store(address)), PutOp, size))
            opened = stack.enter_context(their_kind.from_conn_string(address))
            theirs.append(_filled(opened, TheirPutOp, size))
        for title, (namespace, filter) in STORE_SEARCHES.items():
            (small, large), (their_small, their_large) = (
                _page_times((partial(each.search, namespace, filter=filter) for each in pair), n)
                for pair, n in [(ours, ROUNDS), (theirs, THEIR_ROUNDS)]
            )
            table.add(
                f"{database}: {title}",
                *(milliseconds(their_large), f"{their_large / their_small:.1f}"),
                milliseconds(large),
                figure=large / small,
                at_most=GROWTH_LIMIT,
            )


def _thread_growth(database: str, addresses: list[str], table: Table) -> None:
    """Search through the server's own records, as its route does."""
    with ExitStack() as stack:
        queries = []
        for address, size in zip(addresses, (THREADS, 10 * THREADS), strict=True):
            sql = stack.enter_context(open_records(address))
            sql.database.transaction(partial(_add_threads, size))
            queries.append(sql.query)
        for title, (metadata, column) in THREAD_SEARCHES.items():
            where = Where().test("stateless = 0").metadata(*metadata)
            page = Page(f"{column} desc, thread_id desc", 10)
            small, large = _page_times(partial(threads.search, q, where, page) for q in queries)
            name = f"{database}: {title}"
            table.add(name, milliseconds(large), figure=large / small, at_most=GROWTH_LIMIT)


def _add_threads(size: int, query: Query) -> None:
    for n in range(size):
        row = threads.new_row(f"thread {n}", {"owner": f"user {n // 50}", "graph_id": "chat"})
        threads.THREAD_ROWS.insert(query, row)


def _memory_store() -> Table:
    table = Table("`InMemoryStore`", "LangGraph", "stepgraph", "Ratio", "Target")
    items = [_item(n) for n in range(2000)]
    calls: dict[str, Callable[[BaseStore], Any]] = {
        "2,000 puts": lambda store: all(store.put(*item) is None for item in items),
        "2,000 gets": lambda store: all(store.get(*item[:2]) for item in items),
        "100 searches of one user": lambda store: all(store.search(i[0]) for i in items[::20]),
        "a filter over 2,000 items": lambda store: store.search(("users",), filter={"batch": 99}),
        "listing 40 namespaces": lambda store: store.list_namespaces(prefix=("users",)),
    }
    stores: list[Any] = [TheirMemoryStore(), InMemoryStore()]
    for title, call in calls.items():
        assert all(map(call, stores))
        theirs, ours = medians([partial(call, each) for each in stores], clock=time.process_time)
        table.add(title, *map(milliseconds, (theirs, ours)), figure=theirs / ours, at_least=1)
    return table


def main() -> int:
    with ExitStack() as stack:
        databases = list(_addresses(stack))
        columns = "stepgraph", "Ratio", "Target"
        of_items = Table(f"A page of {10 * ITEMS:,} items", "LangGraph", "Its ratio", *columns)
        for database in databases:
            _store_growth(*database, of_items)
        of_threads = Table(f"A page of {10 * THREADS:,} threads", *columns)
        for database in databases:
            _thread_growth(*database, of_threads)
    return int(any(table.missed for table in (of_items, of_threads, _memory_store())))


if __name__ == "__main__":
    sys.exit(main())
