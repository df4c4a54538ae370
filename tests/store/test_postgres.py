"""The Postgres store's connections, schemas and indexes."""

import asyncio
import random
import socket
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph._db.postgres import Postgres
from stepgraph._db.remote import OutcomeUnknownError
from stepgraph.errors import FormatVersionError, StorageError
from stepgraph.store import open_store
from stepgraph.store.base import PutOp
from stepgraph.store.postgres import AsyncPostgresStore, PostgresStore
from tests.store.processes import write_at_once
from tests.store.samples import INDEX, keys, scores

NS = ("notes",)
DROP_OTHERS = (
    "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
    " WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(params=["string", "connection", "async connection", "pool", "async pool"])
async def source(request, postgres_url):
    """Each way to connect, with settings that are not the ones we would choose."""
    settings = {"row_factory": dict_row}
    pool = {"kwargs": settings, "min_size": 1, "open": False}
    match request.param:
        case "string":
            yield postgres_url
        case "connection":
            with psycopg.connect(postgres_url, **settings) as connection:
                yield connection
        case "async connection":
            connection = await psycopg.AsyncConnection.connect(postgres_url, **settings)
            yield connection
            await connection.close()
        case "pool":
            with ConnectionPool(postgres_url, **pool) as opened:
                yield opened
        case "async pool":
            async with AsyncConnectionPool(postgres_url, **pool) as opened:
                yield opened


async def test_every_source_serves_both_callers_and_survives_a_drop(source, postgres_url):
    async with PostgresStore(source) as store:
        store.put(NS, "sync", {})
        await asyncio.gather(*(store.aput(NS, n, {}) for n in range(3)))
        assert execute(postgres_url, "SELECT count(*) FROM stepgraph_store") == [(4,)]
        assert execute(postgres_url, DROP_OTHERS)
        store.put(NS, "after", {})
        assert len(await store.asearch(NS)) == 5


async def test_the_callers_search_path_is_followed(postgres_url):
    async def configure(connection):
        await connection.execute("SET search_path = mine")
        await connection.commit()

    execute(postgres_url, "CREATE SCHEMA mine")
    async with (
        AsyncConnectionPool(postgres_url, configure=configure, min_size=1, open=False) as pool,
        pool.connection() as connection,
    ):
        for n, source in enumerate([pool, connection]):
            async with AsyncPostgresStore(source) as store:
                await store.setup()
                await store.aput(NS, n, {})
    assert execute(postgres_url, "SELECT count(*) FROM mine.stepgraph_store") == [(2,)]


def test_writes_join_the_callers_transaction_but_not_its_pipeline(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as conn, PostgresStore(conn) as store:
        store.setup()
        with conn.transaction(force_rollback=True):
            store.put(NS, "undone", {})
        with conn.pipeline():
            store.put(NS, "kept", {})
            assert keys(store.search(NS)) == ["kept"]


def test_a_restart_is_waited_for(postgres_server, postgres_url):
    with open_store(postgres_url) as store, ThreadPoolExecutor(1) as thread:
        store.put(NS, "before", {})
        postgres_server.stop()
        try:
            put = thread.submit(store.put, NS, "during", {})
        finally:
            postgres_server.start()
        put.result()
        assert keys(store.search(NS)) == ["during", "before"]


def test_a_lost_reply_is_told_to_the_next_try_and_tries_are_bounded(postgres_url):
    doubts = []

    def lose_reply(session):
        doubts.append(session.in_doubt)
        session.query("SELECT pg_terminate_backend(pg_backend_pid())")

    with Postgres(postgres_url, retry_seconds=0.05) as db:
        with pytest.raises(OutcomeUnknownError, match="gave up"):
            db.run(lose_reply)
        assert doubts[:2] == [False, True]
        assert db.query("SELECT 1") == [(1,)]


async def test_behind_pgbouncer(pgvector_url, pgbouncer_url):
    async with PostgresStore(pgbouncer_url, index=INDEX, schema="app") as store:
        await asyncio.gather(*(store.aput(NS, n, {"text": "a" * n + "b"}) for n in range(12)))
        for _ in range(8):  # psycopg would prepare a statement on its sixth use.
            assert keys(store.search(NS, query="a", limit=1)) == ["11"]


def test_schemas_keep_stores_apart_whatever_their_names(postgres_url):
    names = ["plain", "Odd \"%s\" 'name' $$; --"]
    for name in names:
        with PostgresStore.from_conn_string(postgres_url, schema=name) as store:
            store.put(NS, name, {})
            store.put(NS, name, {})
            assert keys(store.search(NS)) == [name]


def test_eight_processes_set_up_at_once(postgres_url):
    write_at_once(8, [postgres_url])
    assert execute(postgres_url, "SELECT count(*) FROM stepgraph_store") == [(8,)]


@pytest.mark.parametrize("format", [1, 2])
def test_every_format_opens_and_a_newer_one_is_refused(pgvector_url, format):
    execute(pgvector_url, (Path(__file__).parent / "fixtures" / f"format-{format}.sql").read_text())
    with open_store(pgvector_url, index=INDEX) as store:
        assert store.get(NS, "dated").value == {"text": "b", "day": date(2025, 3, 1)}
        assert keys(store.search(NS, filter={"day": {"$gt": "2025-02"}})) == ["dated"]
        assert store.sweep_ttl() == 1
        assert scores(store.search(NS, query="a")) == {"plain": 0.894, "dated": 0.0}
    execute(pgvector_url, "UPDATE stepgraph_formats SET version = 99")
    with open_store(pgvector_url) as store, pytest.raises(FormatVersionError, match="format 99"):
        store.setup()


def test_no_error_or_repr_shows_the_password(postgres_server, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server, nobody = f"127.0.0.1:{postgres_server.port}", f"127.0.0.1:{deaf.getsockname()[1]}"
        secret = "hunter2"
        for url, cause in [
            (f"postgresql://tester:{secret}@{server}/postgres", "authentication failed"),
            (f"postgresql://tester:{secret}@{nobody}/postgres", "refused"),
            (f"postgresql://tester:a@{secret}@{server}/postgres", "percent-encoded"),
            (f"postgresql://tester:a/{secret}@{server}/postgres", "percent-encoded"),
            (f"postgresql://tester:%{secret}@{server}/postgres", "percent-encoded"),
        ]:
            with pytest.raises(StorageError, match=cause) as caught, open_store(url) as store:
                assert secret not in repr(store) + repr(vars(store))
                store.setup()
            assert secret not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"pip install 'stepgraph\[postgres\]'"):
        open_store("postgresql://127.0.0.1/app")


def test_other_distances(pgvector_url):
    for distance, expected in [
        ("l2", {"a": 0.0, "aaab": -2.236}),
        ("inner_product", {"aaab": 3.0, "a": 1.0}),
    ]:
        with PostgresStore(pgvector_url, index={**INDEX, "distance_type": distance}) as store:
            store.batch([PutOp(NS, text, {"text": text}) for text in expected])
            assert list(scores(store.search(NS, query="a")).items()) == list(expected.items())


@pytest.mark.parametrize(
    "ann", [{"kind": "hnsw", "m": 8}, {"kind": "ivfflat", "nlist": 4, "vector_type": "halfvec"}]
)
def test_an_approximate_index_is_used_and_hides_no_small_namespace(pgvector_url, ann):
    def embed(texts):
        return [[random.Random(f"{text} {n}").gauss() for n in range(8)] for text in texts]

    index = {"dims": 8, "embed": embed, "fields": ["text"], "ann_index_config": ann}
    with psycopg.connect(pgvector_url, autocommit=True) as conn:
        store = PostgresStore(conn, index=index)
        store.batch([PutOp((str(n % 100),), str(n), {"text": str(n)}) for n in range(500)])
        conn.execute("ANALYZE; SET enable_sort = off")
        with conn.transaction():
            assert keys(store.search((), query="7", limit=1)) == ["7"]
            scans = "SELECT pg_stat_get_xact_numscans(oid) FROM pg_class WHERE relname ~ %s"
            assert conn.execute(scans, [f"store_{ann['kind']}"]).fetchone() == (1,)
        assert len(store.search(("8",), query="7")) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="psycopg traces only on Linux")
def test_a_put_and_a_get_take_one_round_trip_each(postgres_url, tmp_path):
    with psycopg.connect(postgres_url) as conn, (tmp_path / "trace").open("w") as trace:
        store = PostgresStore(conn)
        store.setup()
        conn.pgconn.trace(trace.fileno())
        store.put(NS, "k", {})
        store.get(NS, "k")
        conn.pgconn.untrace()
    assert (tmp_path / "trace").read_text().count("ReadyForQuery") == 2
