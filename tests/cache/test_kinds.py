"""What is particular to each cache."""

import shutil
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import pytest
import redis.asyncio

from stepgraph.cache.memory import InMemoryCache
from stepgraph.cache.redis import RedisCache
from stepgraph.cache.sqlite import SqliteCache
from stepgraph.errors import FormatVersionError, StorageError

KEY = (("node",), "k")


def test_memory_forgets_what_was_used_longest_ago():
    cache = InMemoryCache(max_bytes=35_000)
    a, b, c, d, huge = keys = [(("node",), name) for name in "abcde"]
    cache.set(dict.fromkeys((a, b, c), ("x" * 10000, None)))
    cache.get([a])
    cache.set({d: ("x" * 10_000, None), huge: ("x" * 50_000, None)})
    assert list(cache.get(keys)) == [a, c, d]


def test_sqlite_opens_format_1_and_refuses_a_newer_one(tmp_path):
    path = shutil.copy(Path(__file__).parent / "fixtures" / "format-1.db", tmp_path)
    with SqliteCache(path=path) as cache:
        assert cache.get([KEY]) == {KEY: [("total", (1, 2))]}
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE stepgraph_formats SET version = 99")
    with pytest.raises(FormatVersionError, match="cache format 99"):
        SqliteCache(path=path)


def test_redis_reads_format_1(redis_url, tmp_path):
    """It holds the same bytes as SQLite does, under a key that names the format."""
    path = shutil.copy(Path(__file__).parent / "fixtures" / "format-1.db", tmp_path)
    with closing(sqlite3.connect(path)) as connection:
        [(entry,)] = connection.execute("SELECT entry FROM stepgraph_cache")
    with redis.Redis.from_url(redis_url) as client, RedisCache(redis_url) as cache:
        client.set('stepgraph:cache:1:["node"]k', entry)
        assert cache.get([KEY]) == {KEY: [("total", (1, 2))]}


def test_a_damaged_entry_is_a_miss(tmp_path, caplog):
    path = tmp_path / "cache.db"
    with SqliteCache(path=path) as cache:
        cache.set({KEY: ("pay 1000", None)})
    path.write_bytes(path.read_bytes().replace(b"pay 1000", b"pay 9000"))
    with SqliteCache(path=path) as cache:
        assert cache.get([KEY]) == {}
    assert "checksum" in caplog.text


async def test_redis_takes_any_client_and_clears_only_its_own_keys(redis_server, redis_url):
    redis_server.execute("SET", "mine", "kept")
    clients = (
        redis.Redis.from_url(redis_url, decode_responses=True),
        redis.asyncio.from_url(redis_url),
    )
    with RedisCache(clients[0]) as one, RedisCache(clients[1]) as two:
        await one.aset({KEY: (b"\xff", None)})
        assert one.get([KEY]) == two.get([KEY]) == {KEY: b"\xff"}
        with RedisCache(redis_url, prefix="*") as apart:
            assert apart.get([KEY]) == {}
            apart.clear()
        assert await two.aget([KEY]) == {KEY: b"\xff"}
        await two.aclear()
    assert redis_server.execute("KEYS", "*") == [b"mine"]


def test_without_redis_there_are_misses_but_clearing_fails(redis_server, redis_url, caplog):
    with RedisCache(redis_url) as cache:
        cache.set({KEY: (1, None)})
        redis_server.stop()
        try:
            cache.set({KEY: (2, None)})
            assert cache.get([KEY]) == {}
            with pytest.raises(StorageError, match=f"Redis.*{redis_server.port}"):
                cache.clear()
        finally:
            redis_server.start()
        assert cache.get([KEY]) == {KEY: 1}
    assert "without the cache" in caplog.text
    assert redis_server.password not in caplog.text


def test_no_redis_error_shows_the_password(redis_server):
    secret = "hunter2"
    for password in secret, f"{secret}#a", f"{secret}/a":
        url = f"redis://:{password}@127.0.0.1:{redis_server.port}"
        with pytest.raises(StorageError, match="password") as caught, RedisCache(url) as cache:
            cache.clear()
        assert secret not in "".join(traceback.format_exception(caught.value))
