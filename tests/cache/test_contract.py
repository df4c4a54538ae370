"""What every cache does, on every database."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage

from stepgraph.cache.memory import InMemoryCache
from stepgraph.cache.redis import RedisCache
from stepgraph.cache.sqlite import SqliteCache
from stepgraph.errors import UnsavableValueError

KEY, OTHER = (("graph", "node"), "k"), (("graph", "node"), "other")


@pytest.fixture(params=["memory", "sqlite", "redis"])
def cache(request, tmp_path):
    make = {
        "memory": InMemoryCache,
        "sqlite": lambda: SqliteCache(path=tmp_path / "cache.db"),
        "redis": lambda: RedisCache(request.getfixturevalue("redis_url")),
    }
    with make[request.param]() as cache:
        yield cache


def test_values_come_back_exactly_and_as_copies(cache):
    value = [("messages", [AIMessage("hi", id="1")]), ("price", Decimal("1.10"))]
    expected = repr(value)
    cache.set({KEY: (value, None)})
    value.clear()
    cache.get([KEY])[KEY].clear()
    assert repr(cache.get([KEY])[KEY]) == expected


async def test_a_miss_is_left_out_and_none_is_a_value(cache):
    await cache.aset({KEY: ("old", None)})
    await cache.aset({KEY: (None, None)})
    assert await cache.aget([KEY, OTHER]) == cache.get([KEY, OTHER]) == {KEY: None}
    await cache.aset({})
    assert await cache.aget([]) == {}
    await cache.aclear()
    assert cache.get([KEY]) == {}


def test_entries_expire_unless_set_again(cache):
    at_once = (("graph",), "at once")
    cache.set({KEY: (1, 0.05), OTHER: (2, 0.05), at_once: (3, None)})
    cache.set({OTHER: (2, 3600), at_once: (3, 0)})
    time.sleep(0.06)
    assert cache.get([KEY, OTHER, at_once]) == {OTHER: 2}


def test_namespaces_that_look_alike_stay_apart(cache):
    namespaces = [("*",), ("[a]",), ("a",), ("a", "b"), ("a,b",), ("a:b",), ("\\", "é"), ()]
    left = {(namespace, "k"): n for n, namespace in enumerate(namespaces)}
    keys = list(left)
    cache.set({key: (n, None) for key, n in left.items()})
    cache.clear([])
    for namespace in namespaces:
        assert cache.get(keys) == left
        cache.clear([namespace])
        del left[namespace, "k"]
    assert cache.get(keys) == {}


def test_a_refused_value_leaves_the_cache_as_it_was(cache):
    with pytest.raises(UnsavableValueError):
        cache.set({KEY: (1, None), OTHER: ((n for n in ()), None)})
    assert cache.get([KEY, OTHER]) == {}


def test_threads_share_a_cache(cache):
    def round_trip(n):
        key = (("node",), str(n))
        cache.set({key: (n, 3600)})
        return cache.get([key])[key]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, range(40))) == list(range(40))
