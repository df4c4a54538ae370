"""What can go wrong, and what can be chosen, with a database across a network."""

import asyncio
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import timedelta
from time import sleep
from urllib.parse import urlsplit

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from stepgraph.checkpoint.redis import AsyncRedisSaver, RedisSaver
from stepgraph.errors import StorageError, ThreadConflictError
from tests.checkpoint import raw
from tests.checkpoint.conftest import url_of
from tests.checkpoint.driver import Run, config, values_of, wait_until
from tests.checkpoint.relay import Relay

KINDS = {"postgres": PostgresSaver, "redis": RedisSaver}


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def server(kind, request):
    return request.getfixturevalue(f"{kind}_server")


@pytest.fixture
def url(kind, request):
    return url_of(kind, request)


@pytest.fixture
def relay(url):
    with open_saver(url) as saver:  # Redis is sent a script's text once, after a refusal.
        Run(saver, "first").step(n=0)
    with Relay(url) as relay:
        yield relay


def test_a_step_is_one_round_trip(relay):
    with open_saver(relay.url) as saver:
        run = Run(saver)
        before = relay.requests
        for n in range(10):
            run.add(log=[*run.values.get("log", []), "text " * 50])
            run.task(("n", n))
            run.journal.flush()
        assert relay.requests - before == 10


def test_a_thread_used_lately_is_loaded_in_one_round_trip(relay):
    with open_saver(relay.url) as saver:
        for n in range(20):
            before, run = relay.requests, Run(saver)
            assert n < 1 or relay.requests - before == 1
            run.add(log=[*run.values.get("log", []), "text " * 50])
            run.end()


@pytest.mark.parametrize("is_before_the_end", [False, True])
def test_a_cached_thread_is_loaded_with_a_task_that_another_process_stored(url, is_before_the_end):
    with open_saver(url) as saver, open_saver(url) as other:
        run = Run(saver)
        last = config(checkpoint_id=run.add(log=["text " * 50]))
        run.journal.flush() if is_before_the_end else run.end()
        other.put_writes(last, [("n", 1)], "task")
        if is_before_the_end:
            run.end()
        assert Run(saver).loaded.pending_writes == [("task", "n", 1)]


def test_a_commit_whose_reply_is_lost_is_stored_once_and_is_no_conflict(relay):
    with open_saver(relay.url) as saver:
        run = Run(saver)

        def claim():
            run.journal.claim()
            run.task(("answer", "marker"), id="claim")

        for write in [
            lambda: run.add(log=["marker " * 30]),
            lambda: run.add(log=[*run.values["log"], "marker"]),
            lambda: run.task(("n", "marker " * 30), id="task"),
            claim,
        ]:
            relay.lose_reply_to = b"marker"
            write()
            run.end()
        relay.lose_reply_to = b"marker marker"
        assert saver.prune(["t"]) == 1
        relay.lose_reply_to = b"marker marker"
        saver.copy_thread("t", "copy")
        assert relay.lost == 6
        [found] = saver.list(config("copy"))
        assert found.checkpoint["channel_values"] == run.values
        assert [task for task, *_ in found.pending_writes] == ["claim", "task"]


def test_a_lost_reply_is_no_conflict_even_if_the_next_run_has_begun(relay, url):
    with open_saver(relay.url) as saver, open_saver(url) as other:
        run = Run(saver)
        run.step(log=[])
        relay.lose_reply_to, relay.meanwhile = b"marker", lambda: Run(other).step(n=1)
        run.step(log=["marker"])
        assert (relay.lost, values_of(saver)) == (1, {"log": ["marker"], "n": 1})
        with pytest.raises(ThreadConflictError):
            run.step(n=2)


def test_a_refusal_whose_reply_is_lost_is_still_a_conflict(relay, url):
    with open_saver(relay.url) as saver, open_saver(url) as other:
        run = Run(saver)
        Run(other).step(by="winner")
        relay.lose_reply_to = b"marker"
        with pytest.raises(ThreadConflictError):
            run.step(by="marker")
        assert (relay.lost, values_of(saver)) == (1, {"by": "winner"})


def test_a_server_that_stays_away_is_waited_for_and_then_named(kind, server, url, caplog):
    with KINDS[kind](url, retry_seconds=0.05) as hasty, open_saver(url) as patient:
        gives_up, waits = Run(hasty, "hasty"), Run(patient, "patient")
        gives_up.step(n=0)
        with ThreadPoolExecutor(1) as pool:
            server.stop()
            try:
                step = pool.submit(waits.step, n=1)
                with pytest.raises(StorageError, match=r"gave up after 0\.05 s") as caught:
                    gives_up.step(n=1)
            finally:
                server.start()
            step.result()
        assert (values_of(hasty, "hasty"), values_of(hasty, "patient")) == ({"n": 0}, {"n": 1})
    assert "trying again" in caplog.text
    assert server.password not in caplog.text + "".join(traceback.format_exception(caught.value))


def test_no_error_shows_the_password(kind, server, caplog):
    secret, (scheme, path) = "hunter2", {"redis": ("redis", 0)}.get(kind, ("postgresql", "x"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        here, nowhere = f"127.0.0.1:{server.port}", f"127.0.0.1:{deaf.getsockname()[1]}"
        for address, cause in [
            (f"{scheme}://tester:{secret}@{here}/{path}", "password"),
            (f"{scheme}://tester:{secret}@{nowhere}/{path}", "refused"),
            (f"{scheme}://tester:a@{secret}@{here}/{path}", "percent-encoded"),
            (f"{scheme}://tester:a/{secret}@{here}/{path}", "percent-encoded"),
            (f"mysql://tester:{secret}@{here}/{path}", "mysql:// address cannot be opened"),
        ]:
            with pytest.raises(StorageError, match=cause) as caught, open_saver(address) as saver:
                assert secret not in repr(saver) + repr(vars(saver))
                saver.setup()
            shown = traceback.format_exception(caught.value, limit=0)
            assert secret not in "".join(shown) + caplog.text


def test_a_closed_saver_says_so(url):
    with open_saver(url) as saver:
        saver.setup()
    with pytest.raises(StorageError, match="inside its `with` block"):
        saver.get_tuple(config())


@pytest.mark.parametrize("source", ["connection", "async connection", "pool", "async pool"])
async def test_postgres_from_a_connection_or_a_pool(source, postgres_url):
    import psycopg
    import psycopg_pool

    async with AsyncExitStack() as opened:
        options = {"row_factory": psycopg.rows.dict_row}
        if source == "connection":
            given = opened.enter_context(psycopg.connect(postgres_url, **options))
        elif source == "async connection":
            connection = await psycopg.AsyncConnection.connect(postgres_url, **options)
            given = await opened.enter_async_context(connection)
        elif source == "pool":
            pool = psycopg_pool.ConnectionPool(postgres_url, min_size=1, kwargs=options, open=False)
            given = opened.enter_context(pool)
        else:
            pool = psycopg_pool.AsyncConnectionPool(postgres_url, min_size=1, open=False)
            given = await opened.enter_async_context(pool)
        async with AsyncPostgresSaver(given) as saver:
            await saver.setup()
            runs = [Run(saver, str(n)) for n in range(5)]
            made = [run.add(n=1) for run in runs]
            await asyncio.gather(*(run.journal.aflush() for run in runs))
        assert not given.closed
        with open_saver(postgres_url) as other:
            assert {each.checkpoint_id for each in other.list_threads()} == {*made}


def test_schemas_keep_savers_apart_whatever_their_names(postgres_url):
    for name in ["plain", "Odd \"%s\" 'name' $$ ? @ AS '; --"]:
        with PostgresSaver.from_conn_string(postgres_url, schema=name) as saver:
            Run(saver, name).step(n=1)
            Run(saver, name).step(n=2)
            assert saver.prune(None) == 1
            assert [each.thread_id for each in saver.list_threads()] == [name]
    assert not raw.execute(postgres_url, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'")


async def test_redis_from_a_client_and_under_a_prefix(redis_url):
    import redis.asyncio

    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        with RedisSaver(redis_client=client, prefix="one:") as saver:
            Run(saver).step(data=b"\xff" * 200)
        assert all(key.startswith("one:") for key in client.scan_iter())
    async with redis.asyncio.Redis.from_url(redis_url) as client:
        for prefix, count in [("one:", 1), ("two:", 0)]:
            async with AsyncRedisSaver(redis_client=client, prefix=prefix) as saver:
                assert len([each async for each in saver.alist(None)]) == count


def test_redis_takes_its_address_from_connection_args_too(redis_url):
    import redis

    address = redis.connection.parse_url(redis_url)
    with RedisSaver(connection_args={**address, "decode_responses": True}) as saver:
        Run(saver).step(data=b"\xff")
    without_password = f"redis://{address['host']}:{address['port']}/{address.get('db', 0)}"
    secrets = {key: address[key] for key in ("username", "password") if key in address}
    with RedisSaver.from_conn_string(without_password, connection_args=secrets) as saver:
        assert values_of(saver) == {"data": b"\xff"}
    with pytest.raises(StorageError, match="not valid") as refusal:
        RedisSaver("redis://:hunter2/x@host", connection_args={"db": 0})
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value, limit=0))


def test_a_checkpoint_prefix_keeps_applications_apart(redis_url):
    with RedisSaver(redis_url, checkpoint_prefix="shop", checkpoint_write_prefix="w") as saver:
        Run(saver).step(n=1)
    with raw.redis_client(redis_url) as client:
        assert {key.split(b":")[0] for key in client.keys("*")} == {b"shop"}
    with RedisSaver(redis_url) as saver:
        assert saver.list_threads() == []
        Run(saver).step(n=2)
    for name, n in [("shop", 1), ("checkpoint", 2)]:
        with RedisSaver(redis_url, checkpoint_prefix=name) as saver:
            assert values_of(saver) == {"n": n}


def lifetimes(url):
    """Return when each key that expires does so."""
    with raw.redis_client(url) as client:
        return [at for key in client.keys("*") if (at := client.pexpiretime(key)) > 0]


def test_a_redis_thread_expires_whole_and_leaves_nothing(redis_url):
    with RedisSaver(redis_url, ttl=timedelta(milliseconds=50)) as brief:
        run = Run(brief, "brief", run_id="brief")
        run.add(log=["brief " * 50])
        run.task(("n", 1))
        run.end()
        wait_until(lambda: not lifetimes(redis_url))
        assert (brief.get_tuple(config("brief")), brief.list_threads()) == (None, [])
        with pytest.raises(ThreadConflictError, match="pruned or deleted"):
            run.step(n=2)
    sleep(0.002)  # Index entries are swept from the millisecond after.
    with RedisSaver(redis_url) as lasting:
        Run(lasting, "next").step(n=0)
    assert b"brief" not in raw.everything(redis_url)


@pytest.mark.parametrize("on_read", [False, True])
def test_a_write_renews_a_redis_thread_and_so_may_a_read(redis_url, on_read):
    with RedisSaver(redis_url, ttl={"default_ttl": 60, "refresh_on_read": on_read}) as saver:
        run = Run(saver)
        run.add(log=["text " * 50])
        run.task(("n", 1))
        times = []
        for act in (run.end, lambda: run.step(n=1), lambda: values_of(saver)):
            sleep(0.003)
            act()
            assert len(lifetimes(redis_url)) == 4
            [moment] = set(lifetimes(redis_url))
            times.append(moment)
    assert times[0] < times[1]
    assert (times[1] < times[2]) == on_read
    with RedisSaver(redis_url) as unlimited:
        Run(unlimited).step(n=2)
    assert lifetimes(redis_url) == []


@pytest.mark.parametrize("ttl", [60, timedelta(0), {"default_ttl": -5}])
def test_a_lifetime_that_makes_no_sense_is_refused(redis_url, ttl):
    with pytest.raises(ValueError, match="positive timedelta"):
        RedisSaver(redis_url, ttl=ttl)


def test_a_full_redis_refuses_a_step_whole(redis_server, redis_url):
    with open_saver(redis_url) as saver:
        run = Run(saver)
        run.step(n=0)
        redis_server.execute("CONFIG", "SET", "maxmemory", 1)
        try:
            with pytest.raises(StorageError, match="maxmemory"):
                run.step(n=1)
            assert values_of(saver) == {"n": 0}
            with open_saver(redis_url) as other:
                other.delete_thread("t")
        finally:
            redis_server.execute("CONFIG", "SET", "maxmemory", 0)
        assert saver.list_threads() == []


def test_a_postgres_url_may_list_several_hosts(postgres_url):
    parts = urlsplit(postgres_url)
    user, at, host = parts.netloc.rpartition("@")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hosts = f"{user}{at}127.0.0.1:{deaf.getsockname()[1]},{host}"
        url = parts._replace(netloc=hosts, query="target_session_attrs=read-write").geturl()
        with open_saver(url) as saver:
            Run(saver).step(n=1)
            assert values_of(saver) == {"n": 1}
