"""Searches that go through the SQL stores' index find exactly what a scan would."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from stepgraph.checkpoint.interchange import export_items
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.store import open_store
from stepgraph.store.base import PutOp
from stepgraph.store.memory import InMemoryStore
from tests.store.formats import FIXTURES
from tests.store.samples import keys

LONG = "https://example.test/a/rather/long/path/"
SCALARS = [
    *(0, -0.0, 1, True, False, -1, 2.5, -2.5, 1e300, 2**70, 2**70 + 1),
    *("1", "-7", "1e3", "", "a", "é", "~", "\U0010ffff", LONG, LONG + "1", LONG + "2", LONG[:24]),
]
NS = ("notes",)


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


def some_value(chance):
    value = {"rare": chance.choice([*SCALARS, None, [1]]), "common": chance.random() < 0.9}
    nested = {"a": {"b": chance.choice(SCALARS)}}
    wide = {f"field {n}": n for n in range(70)}
    return value | chance.choice([{}, nested, nested, nested | {"a.b": 2}, wide])


def some_filter(chance):
    def test():
        operator = chance.choice(["$eq", "$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
        ordered = [each for each in SCALARS if not isinstance(each, bool)]
        return {operator: chance.choice(SCALARS if operator in ("$eq", "$ne") else ordered)}

    fields = [{"rare": test()}, {"rare": test() | test()}, {"a.b": test()}, {"a": {"b": test()}}]
    return chance.choice([{}, *fields]) | chance.choice([{}, {"common": True}, {"field 3": 3}])


def test_random_pages_are_those_of_a_scan(store):
    chance, scanned, found = random.Random(3), InMemoryStore(), 0
    for _ in range(12):  # Later batches replace and delete some items of earlier ones.
        ops = [
            PutOp(
                ("users", chance.choice("abbbbbbc")),
                str(chance.randrange(200)),
                some_value(chance) if chance.random() < 0.9 else None,
            )
            for _ in range(40)
        ]
        store.batch(ops)
        scanned.batch(ops)
    everything = store.search((), limit=1000)
    assert everything == sorted(
        everything, key=lambda item: (-item.updated_at.timestamp(), item.namespace, item.key)
    )
    order = [(item.namespace, item.key) for item in everything]
    for _ in range(250):
        prefix, filter = chance.choice([(), ("users",), ("users", "a")]), some_filter(chance)
        limit, offset = chance.choice([(1, 0), (3, 2), (1000, 0)])
        matches = {(i.namespace, i.key) for i in scanned.search(prefix, filter=filter, limit=1000)}
        page = store.search(prefix, filter=filter, limit=limit, offset=offset)
        expected = [each for each in order if each in matches][offset : offset + limit]
        assert [(item.namespace, item.key) for item in page] == expected, filter
        found += len(page)
    assert found > 1000


def test_the_work_for_a_page_does_not_grow_with_the_store():
    def instructions(size):
        counted = []
        with open_store(":memory:") as store:
            store.batch([PutOp(NS, str(n), {"n": n, "odd": n % 2}) for n in range(size)])
            store.conn.set_progress_handler(lambda: counted.append(1), 10)
            for filter in None, {"odd": 1}, {"n": 7}, {"n": {"$lt": 5}}, {"n": -1}:
                store.search(NS, filter=filter)
        return len(counted)

    assert instructions(3000) < 1.5 * instructions(300)


def test_the_index_keeps_nothing_of_a_deleted_item():
    with open_store(":memory:") as store:
        store.put(NS, "k", {"secret": "old"})
        store.put(NS, "k", {"secret": "new"})
        store.put(NS, "brief", {"secret": "new"}, ttl=0)
        store.delete(NS, "k")
        store.sweep_ttl()
        assert store.conn.execute("SELECT * FROM stepgraph_store_terms").fetchall() == []


def test_a_damaged_item_does_not_stop_the_upgrade(tmp_path):
    path = shutil.copy(FIXTURES / "format-1.db", tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(
            "UPDATE stepgraph_store SET value = CAST(x'7bff' AS TEXT) WHERE key = 'plain'"
        )
    with open_store(path) as store:
        assert store.get(NS, "dated").value["text"] == "b"
        store.put(NS, "plain", {"text": "mended"})
        assert keys(store.search(NS, filter={"text": "mended"})) == ["plain"]


def test_an_encrypted_store_keeps_no_plain_text_and_still_filters(tmp_path):
    path, serde = tmp_path / "a.db", EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with open_store(path) as store:
        store.put(NS, "earlier", {"n": 0})
    with open_store(path, serde=serde) as store:
        store.batch([PutOp(NS, f"{n:03}", {"n": n, "word": "hunter2"}) for n in range(1, 100)])
        assert keys(store.search(NS, filter={"n": {"$gt": 90}}, offset=1, limit=2)) == [
            "092",
            "093",
        ]
        assert keys(store.search(NS, filter={"n": 0})) == ["earlier"]
        export_items(store, tmp_path / "theirs.db")
    assert b"hunter2" not in path.read_bytes()
    with open_store(tmp_path / "theirs.db") as store:
        assert store.get(NS, "007").value == {"n": 7, "word": "hunter2"}
