"""Files, addresses and connections as users bring them."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from random import Random

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepgraph.errors import StorageError, ThreadConflictError
from stepgraph.store.sqlite import SqliteStore
from tests.checkpoint.driver import Run, config, values_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


def test_every_spelling_of_a_path_opens_one_file(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    monkeypatch.chdir(path.parent)
    spellings = [path, f" {path}\n", "state.db", "~/state.db", "sqlite:///state.db"]
    spellings += [f"sqlite:///{path}", f"SQLite+aiosqlite:///{path}", path.as_uri()]
    for spelling in spellings:
        with open_saver(spelling) as saver:
            Run(saver).step(n=1)
    with open_saver(path) as saver:
        assert len(saver.list_headers(None)) == len(spellings)
        assert repr(saver) == f"<SqliteSaver on SQLite database {str(path)!r}>"


def test_what_is_no_database_is_named_and_left_alone(path):
    path.write_text("name,price\n" * 100)
    for address, cause in [
        (path, r"state\.db.*not a database"),
        (path.parent / "missing" / "state.db", "folder exists"),
        (path.parent, "unable to open"),
        (" ", "empty address"),
    ]:
        with pytest.raises(StorageError, match=cause), open_saver(address) as saver:
            saver.setup()
    assert path.read_text() == "name,price\n" * 100


def test_a_read_only_file_can_be_read(path):
    with open_saver(path) as saver:
        Run(saver).step(n=1)
    with open_saver(f"{path.as_uri()}?mode=ro") as saver:
        assert values_of(saver) == {"n": 1}
        with pytest.raises(StorageError, match="readonly"):
            Run(saver).step(n=2)


def test_a_full_disk_stores_none_of_a_step(path):
    with open_saver(path) as saver:
        run = Run(saver)
        run.step(log=["first"])
        saver.conn.execute("PRAGMA max_page_count = 30")
        with pytest.raises(StorageError, match="full"):
            run.step(log=["first", "x" * 500_000])
        Run(saver).step(n=1)
        assert (values_of(saver), saver.verify()) == ({"log": ["first"], "n": 1}, [])


async def flush_at_once(saver, runs):
    """Keep the saver's worker busy until every run waits for it. Return each one's error."""
    all_waiting = threading.Event()
    saver._storage.database.workers.submit(all_waiting.wait)
    flushes = asyncio.gather(*(run.journal.aflush() for run in runs), return_exceptions=True)
    asyncio.get_running_loop().call_soon(all_waiting.set)
    return [error and type(error) for error in await flushes]


async def test_runs_that_wait_together_share_a_commit_but_not_a_conflict(path):
    with open_saver(path) as saver:
        runs = [Run(saver, name) for name in "abac"]
        for number, run in enumerate(runs):
            run.add(n=number)
        saver.conn.set_trace_callback((statements := []).append)
        assert await flush_at_once(saver, runs) == [None, None, ThreadConflictError, None]
        assert statements.count("COMMIT") == 1
        assert [values_of(saver, name)["n"] for name in "abc"] == [0, 1, 3]


async def test_a_step_too_large_for_the_disk_fails_no_run_beside_it(path):
    with open_saver(path) as saver:
        runs = [Run(saver, name) for name in "abc"]
        for run, size in zip(runs, (100, 500_000, 100), strict=True):
            run.add(text="x" * size)
        saver.conn.execute("PRAGMA max_page_count = 30")
        assert await flush_at_once(saver, runs) == [None, StorageError, None]
        runs[0].step(n=1)
        assert values_of(saver, "a") == {"text": "x" * 100, "n": 1}
        assert [each.thread_id for each in saver.list_threads()] == ["c", "a"]
        assert saver.verify() == []


def test_a_file_with_random_damage_gives_the_truth_or_our_error(path):
    with open_saver(path) as saver:
        run = Run(saver)
        for n in range(30):
            run.add(log=[*run.values.get("log", []), f"entry {n} " * 20], n=n)
        run.end()
        truth = {each.checkpoint["id"]: each.checkpoint for each in saver.list(None)}
    sound, chance, refused = path.read_bytes(), Random(0), 0
    used = [at for at, byte in enumerate(sound) if byte]
    for trial in range(150):
        damaged = bytearray(sound)
        damaged[chance.choice(used)] ^= 1 << chance.randrange(8)
        (copy := path.with_name(f"{trial}.db")).write_bytes(damaged)
        try:
            with open_saver(copy) as saver:
                found = [each.checkpoint for each in saver.list(None)]
                saver.verify()
        except StorageError:
            refused += 1
        else:
            assert found == [truth[each["id"]] for each in found]
    assert refused > 75


def test_the_callers_connection_stays_open_and_keeps_its_settings(path):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous = OFF")
        with SqliteSaver(connection) as saver:
            Run(saver).step(n=1)
            assert (saver.conn, values_of(saver)) == (connection, {"n": 1})
        assert connection.execute("PRAGMA synchronous").fetchone()["synchronous"] == 0


async def test_an_aiosqlite_connection(path):
    aiosqlite = pytest.importorskip("aiosqlite")
    async with aiosqlite.connect(path) as connection, AsyncSqliteSaver(connection) as saver:
        await saver.setup()
        Run(saver).step(n=1)
        assert (await saver.aget(config()))["channel_values"] == {"n": 1}


def test_a_sqlite_that_is_too_old_is_refused_at_once(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    open_saver(path).close()
    with pytest.raises(StorageError, match=r"SqliteStore needs SQLite 3\.35.*has 3\.31\.1"):
        SqliteStore(path)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(StorageError, match=r"needs SQLite 3\.24"):
        open_saver(path)
