"""Stores written by users on our base classes."""

import asyncio

import pytest

from stepgraph.store.base.batch import AsyncBatchedBaseStore
from stepgraph.store.memory import InMemoryStore


class Recording(AsyncBatchedBaseStore):
    def __init__(self):
        super().__init__()
        self.inner, self.sizes = InMemoryStore(), []

    async def abatch(self, ops):
        self.sizes.append(len(ops))
        await asyncio.sleep(0)
        return self.inner.batch(ops)


async def test_simultaneous_calls_share_a_batch_and_a_cancelled_one_spoils_nothing():
    store = Recording()
    puts = [asyncio.create_task(store.aput(("a",), n, {"n": n})) for n in range(4)]
    await asyncio.sleep(0)
    puts.pop().cancel()
    await asyncio.gather(*puts)
    assert store.sizes == [3]
    with pytest.raises(ValueError, match="operators"):
        await store.asearch(("a",), filter={"n": {"$near": 1}})
    assert (await store.aget(("a",), 2)).value == {"n": 2}


async def test_sync_methods_work_from_other_threads_only():
    store = Recording()
    await asyncio.to_thread(store.put, ("a",), "k", {})
    assert await store.alist_namespaces() == [("a",)]
    with pytest.raises(asyncio.InvalidStateError, match="aget"):
        store.get(("a",), "k")


async def test_a_store_that_cannot_expire_items_says_so():
    with pytest.raises(NotImplementedError, match="Recording cannot expire"):
        await Recording().aput(("a",), "k", {}, ttl=1)
