"""The SQLite store's files and connections."""

import asyncio
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from pathlib import Path

import aiosqlite
import pytest
from langgraph.store.sqlite import SqliteStore as TheirStore

from stepgraph.errors import CorruptDataError, FormatVersionError, StorageError, UnsavableValueError
from stepgraph.store import open_store
from stepgraph.store.base import PutOp
from stepgraph.store.sqlite import SqliteStore
from stepgraph.store.sqlite.aio import AsyncSqliteStore
from tests.store.processes import write_at_once
from tests.store.samples import INDEX, keys, scores

NS = ("notes",)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.mark.parametrize("format", [1, 2])
def test_every_format_opens(path, format):
    shutil.copy(Path(__file__).parent / "fixtures" / f"format-{format}.db", path)
    with open_store(path, index=INDEX) as store:
        assert store.get(NS, "dated").value == {"text": "b", "day": date(2025, 3, 1)}
        assert keys(store.search(NS, filter={"day": {"$gt": "2025-02"}})) == ["dated"]
        assert store.sweep_ttl() == 1
        assert scores(store.search(NS, query="a")) == {"plain": 0.894, "dated": 0.0}


def test_a_newer_format_is_refused(path):
    with open_store(path) as store:
        store.setup()
        store.conn.execute("UPDATE stepgraph_formats SET version = 99")
    with (
        open_store(f"sqlite:///{path}") as store,
        pytest.raises(FormatVersionError, match="store format 99"),
    ):
        store.get(NS, "k")


def test_a_changed_byte_is_detected_and_the_item_can_be_put_again(path):
    with open_store(path) as store:
        store.put(NS, "k", {"text": "pay 1000"})
    path.write_bytes(path.read_bytes().replace(b"pay 1000", b"pay 9000"))
    with open_store(path) as store:
        with pytest.raises(CorruptDataError, match=r"'k'.*store\.db"):
            store.get(NS, "k")
        store.put(NS, "k", {"text": "pay 1000"})
        assert keys(store.search(NS)) == ["k"]


def test_what_cannot_be_opened_is_named_and_left_alone(path):
    path.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match=r"store\.db.*not a database"):
        open_store(path)
    assert path.read_text() == "my notes\n" * 100
    with pytest.raises(StorageError, match=r"absent.*folder"):
        open_store(path.parent / "absent" / "store.db")
    with pytest.raises(ValueError, match="no store for redis://"):
        open_store("redis://127.0.0.1")


def test_a_full_disk_is_named_and_the_batch_is_undone(path):
    with open_store(path) as store:
        store.put(NS, "kept", {})
        store.conn.execute("PRAGMA max_page_count = 40")
        with pytest.raises(StorageError, match=r"store\.db.*full"):
            store.batch([PutOp(NS, "kept", None), PutOp(NS, "large", {"text": "x" * 10**6})])
        store.put(NS, "later", {})
        assert keys(store.search(NS)) == ["later", "kept"]


def test_a_value_that_would_not_come_back_is_refused(path):
    with open_store(path) as store, pytest.raises(UnsavableValueError, match=r"'k'.*lock"):
        store.put(NS, "k", {"guard": threading.Lock()})


def test_commits_are_synced_to_disk(path):
    with open_store(path) as store:
        assert store.conn.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert store.conn.execute("PRAGMA synchronous").fetchone() == (2,)


def test_eight_processes_open_a_new_file_at_once(tmp_path):
    paths = [tmp_path / f"{n}.db" for n in range(5)]
    write_at_once(8, paths)
    for path in paths:
        with open_store(path) as store:
            assert len(store.search(())) == 8


def test_two_stores_share_the_callers_connection_and_leave_it_as_it_was(path):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.row_factory = lambda cursor, row: {"row": row}
        connection.execute("CREATE TABLE mine (n)")
        connection.execute("INSERT INTO mine VALUES (1)")
        with SqliteStore(connection) as one, SqliteStore(connection) as two:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda n: (one, two)[n % 2].put(NS, n, {}), range(40)))
            assert len(one.search(NS, limit=99)) == 40
        assert connection.execute("SELECT n FROM mine").fetchall() == [{"row": (1,)}]


async def test_a_connection_bound_to_its_thread_gets_advice(path):
    advice = pytest.raises(StorageError, match="check_same_thread=False")
    with closing(sqlite3.connect(path)) as connection, SqliteStore(connection) as store, advice:
        await store.aget(NS, "k")


async def test_the_async_store_takes_an_aiosqlite_connection(path):
    async with aiosqlite.connect(path) as connection, AsyncSqliteStore(connection) as store:
        await store.setup()
        await store.aput(NS, "k", {"v": 1}, ttl=0)
        assert await connection.execute_fetchall("SELECT value FROM stepgraph_store") == [
            ('{"v":1}',)
        ]
        assert await store.sweep_ttl() == 1
        sweeper = await store.start_ttl_sweeper()
        assert await store.stop_ttl_sweeper(30)
        await sweeper


async def test_closing_ends_every_thread(path):
    before = set(threading.enumerate())
    async with AsyncSqliteStore.from_conn_string(path) as store:
        await store.start_ttl_sweeper()
        await store.aput(NS, "k", {})
        assert set(threading.enumerate()) - before
    async with asyncio.timeout(30):
        while set(threading.enumerate()) - before:
            await asyncio.sleep(0.01)


def test_langgraphs_tables_in_the_same_file_are_untouched(path):
    with TheirStore.from_conn_string(str(path)) as theirs, open_store(path) as ours:
        theirs.put(NS, "k", {"by": "them"})
        ours.put(NS, "k", {"by": "us"})
        assert [store.get(NS, "k").value["by"] for store in (theirs, ours)] == ["them", "us"]
