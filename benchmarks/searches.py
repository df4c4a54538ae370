"""What a page of results costs at ten times the data, and InMemoryStore beside LangGraph's."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

from langgraph.store.memory import InMemoryStore as TheirMemoryStore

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
ROUNDS = 51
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


def _ratio(
    first: Callable[[], Any],
    second: Callable[[], Any],
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[float, float, float]:
    """Time two calls in turn. Return their median milliseconds, and the second over the first."""

    def milliseconds(call: Callable[[], Any]) -> float:
        started = clock()
        call()
        return (clock() - started) * 1e3

    pairs = [(milliseconds(first), milliseconds(second)) for _ in range(ROUNDS + 1)][1:]
    one, other = (median(side) for side in zip(*pairs, strict=True))
    return one, other, other / one


def _full_page(search: Callable[[], Any]) -> None:
    assert len(search()) == 10


def _addresses(stack: ExitStack) -> Iterator[tuple[str, list[str]]]:
    """Yield two empty databases of each kind."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    yield "SQLite", [str(folder / name) for name in ("small.db", "large.db")]
    try:
        server = stack.enter_context(services.Postgres())
    except services.MissingProgram as error:
        print(f"Postgres: skipped, as {error}")
    else:
        yield "Postgres", [stack.enter_context(server.database()) for _ in range(2)]


def _store_growth(addresses: list[str]) -> Iterator[tuple[str, tuple[float, float, float]]]:
    with open_store(addresses[0]) as small, open_store(addresses[1]) as large:
        for store, size in (small, ITEMS), (large, 10 * ITEMS):
            for start in range(0, size, 1000):
                store.batch([PutOp(*_item(n)) for n in range(start, start + 1000)])
        for title, (namespace, filter) in STORE_SEARCHES.items():
            searches = (partial(each.search, namespace, filter=filter) for each in (small, large))
            yield f"store, {title}", _ratio(*(partial(_full_page, each) for each in searches))


def _thread_growth(addresses: list[str]) -> Iterator[tuple[str, tuple[float, float, float]]]:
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
            searches = (partial(threads.search, query, where, page) for query in queries)
            yield f"threads, {title}", _ratio(*(partial(_full_page, each) for each in searches))


def _add_threads(size: int, query: Query) -> None:
    for n in range(size):
        row = threads.new_row(f"thread {n}", {"owner": f"user {n // 50}", "graph_id": "chat"})
        threads.THREAD_ROWS.insert(query, row)


def _memory_store() -> Iterator[tuple[str, tuple[float, float, float]]]:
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
        yield title, _ratio(*(partial(call, store) for store in stores), clock=time.process_time)


def _report(title: str, figures: tuple[float, float, float], limit: float) -> bool:
    first, second, ratio = figures
    verdict = "  missed" if ratio > limit else ""
    print(f"{title:<46}{first:>10.2f}{second:>10.2f}{ratio:>8.2f}{limit:>8}{verdict}", flush=True)
    return ratio > limit


def main() -> int:
    missed = []
    print(f"{'ms for a page of 10':<46}{'data x1':>10}{'data x10':>10}{'ratio':>8}{'limit':>8}")
    with ExitStack() as stack:
        for database, addresses in _addresses(stack):
            for title, figures in chain(_store_growth(addresses), _thread_growth(addresses)):
                missed.append(_report(f"{database} {title}", figures, GROWTH_LIMIT))
    print(f"{'ms in InMemoryStore':<46}{'LangGraph':>10}{'stepgraph':>10}")
    missed += [_report(title, figures, 1) for title, figures in _memory_store()]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
