"""After `os.fork`, savers, stores and caches work or refuse. They never lose a write."""

import asyncio
import multiprocessing
import sqlite3
import threading
from contextlib import closing

import pytest

from stepgraph.cache.sqlite import SqliteCache
from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.store.sqlite import SqliteStore
from tests.checkpoint.driver import Run, values_of

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]


def in_child(first, between=lambda: None, second=lambda: None):
    """Fork. Call `first` in the child, then `between` here, then `second` in the child."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def child():
        first()
        theirs.send(None)
        theirs.recv()
        second()

    process = context.Process(target=child, daemon=True)
    process.start()
    theirs.close()
    with ours:
        assert ours.poll(60)
        ours.recv()
        between()
        ours.send(None)
        process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("inherits", [True, False])
def test_a_child_keeps_its_steps_when_the_parent_closes(url, inherits):
    parents, childs = open_saver(url), []
    Run(parents, "parent").step(n=1)

    def first():
        childs.append(parents if inherits else open_saver(url))
        Run(childs[0], "child").step(n=1)

    def between():
        Run(parents, "parent").step(n=2)
        parents.close()

    in_child(first, between, lambda: Run(childs[0], "child").step(n=2))
    with open_saver(url) as saver:
        assert [values_of(saver, name) for name in ("parent", "child")] == [{"n": 2}] * 2


def test_a_store_and_a_cache_keep_a_childs_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store, cache = SqliteStore("shared.db"), SqliteCache(path="shared.db")
    store.put(("a",), "parent", {"n": 0})
    monkeypatch.chdir("/")

    def write(n):
        store.put(("a",), str(n), {"n": n})
        cache.set({(("a",), str(n)): (n, None)})
        assert [item.key for item in store.search(("a",), filter={"n": n})] == [str(n)]

    in_child(lambda: write(1), lambda: (write(2), store.close(), cache.close()), lambda: write(3))
    path = tmp_path / "shared.db"
    with SqliteStore(path) as items, SqliteCache(path=path) as cached:
        assert len(items.search(("a",))) == 4
        assert list(cached.get([(("a",), n) for n in "123"]).values()) == [1, 2, 3]


def test_a_child_refuses_a_file_that_the_program_itself_had_open(tmp_path):
    path = tmp_path / "state.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        saver = SqliteSaver(connection)
        Run(saver).step(n=1)

        def refused():
            for attempt in (lambda: Run(saver).step(n=2), lambda: open_saver(path)):
                with pytest.raises(StorageError, match=r"state\.db.*forked"):
                    attempt()
            with open_saver(tmp_path / "other.db") as other:
                Run(other).step(n=1)

        in_child(refused)
        Run(saver).step(m=1)
        assert values_of(saver) == {"n": 1, "m": 1}


def test_the_parent_keeps_its_connection_object_and_a_database_in_memory(tmp_path):
    with open_saver(tmp_path / "state.db") as on_disk, open_saver(":memory:") as in_memory:
        connection = on_disk.conn
        for saver in (on_disk, in_memory):
            Run(saver).step(n=1)
        in_child(lambda: Run(in_memory).step(n=2))
        assert connection.execute("SELECT count(*) FROM stepgraph_threads").fetchall() == [(1,)]
        assert values_of(in_memory) == {"n": 1}


def test_a_fork_beside_a_thread_that_is_writing(tmp_path):
    stop, written = threading.Event(), []

    async def step(name, n):
        run = Run(saver, name)
        run.add(n=n)
        await run.journal.aflush()

    async def keep_writing():
        while not stop.is_set():
            await step("parent", len(written))
            written.append(None)

    with open_saver(tmp_path / "state.db") as saver:
        writer = threading.Thread(target=lambda: asyncio.run(keep_writing()))
        writer.start()
        try:
            for n in range(5):
                in_child(lambda n=n: asyncio.run(step("child", n)))
        finally:
            stop.set()
            writer.join()
        assert values_of(saver, "child") == {"n": 4}
        assert values_of(saver, "parent") == {"n": len(written) - 1}


@pytest.mark.parametrize("pooled", [False, True])
def test_a_child_does_not_use_its_parents_postgres_socket(postgres_url, pooled):
    from psycopg import connect
    from psycopg_pool import ConnectionPool

    source = (
        ConnectionPool(postgres_url, min_size=1, open=True) if pooled else connect(postgres_url)
    )
    with source, PostgresSaver(source) as saver:
        Run(saver, "parent").step(n=0)

        def backend():
            return saver._storage.database.query("SELECT pg_backend_pid()")

        parents = backend()

        def first():
            Run(saver, "child").step(n=1)
            assert backend() != parents

        in_child(first)
        assert values_of(saver, "child") == {"n": 1}
