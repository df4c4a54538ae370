"""Random operations give the answers that LangGraph's in-memory store gives."""

import random

import pytest
from langgraph.store.base import get_text_at_path as their_text_at_path
from langgraph.store.memory import InMemoryStore as TheirStore

from stepgraph.store.base import get_text_at_path
from tests.store.samples import INDEX

ALL = 1000


def labels(chance, shortest, choices=("a", "b", "a-", "B")):
    return tuple(chance.choices(choices, k=chance.randint(shortest, 3)))


def text(chance):
    return "".join(chance.choices("abc", k=chance.randint(1, 6)))


def anything(chance):
    return chance.choice([None, 0, 1, True, False, 2.5, "1", "x", [], ["x", 2], {"inner": "x"}])


def value(chance):
    # Each text once: LangGraph cannot put a value that has the same one twice.
    first, *tags = dict.fromkeys(text(chance) for _ in range(chance.randint(1, 3)))
    fields = {"n": chance.choice([-1, 0, 2, 2.5, 10, "3"]), "text": first, "tags": tags}
    return fields | ({"any": anything(chance)} if chance.random() < 0.7 else {})


def some_filter(chance):
    ordering = chance.choice(["$gt", "$gte", "$lt", "$lte"])
    return chance.choice(
        [
            None,
            {"any": anything(chance)},
            {"any": {chance.choice(["$eq", "$ne"]): anything(chance)}},
            {"any": {"inner": {"$ne": "y"}}},
            {"n": {ordering: chance.choice([0, 2, 2.5, "3"]), "$ne": 10}},
        ]
    )


def test_random_operations(make_store):
    chance, found = random.Random(1), 0
    ours, theirs = make_store(index=INDEX), TheirStore(index=INDEX)

    def both(method, *args, **options):
        return [getattr(store, method)(*args, **options) for store in (ours, theirs)]

    for _ in range(250):
        namespace, key = labels(chance, 1), chance.choice("xy")
        both("delete", namespace, key)  # LangGraph would keep the vectors of fields that are gone.
        if chance.random() < 0.8:
            both("put", namespace, key, value(chance))
        mine, other = both("get", labels(chance, 1), key)
        assert (mine and mine.value) == (other and other.value)

        options = {"filter": some_filter(chance), "query": chance.choice([None, text(chance)])}
        results = both("search", labels(chance, 0)[:2], limit=ALL, **options)
        mine, other = (sorted(items, key=lambda i: (i.namespace, i.key)) for items in results)
        assert [(i.namespace, i.key, i.value) for i in mine] == [
            (i.namespace, i.key, i.value) for i in other
        ], options
        for pair in (mine, other), results:  # Each item's score, and then the ranking.
            assert [i.score for i in pair[0]] == pytest.approx([i.score for i in pair[1]], abs=1e-5)
        found += len(mine)
    assert found > 500


def test_random_namespace_listings(store):
    chance, theirs, listed = random.Random(2), TheirStore(), 0
    for namespace in [labels(chance, 1) for _ in range(60)]:
        store.put(namespace, "k", {})
        theirs.put(namespace, "k", {})
    for _ in range(200):
        options = {
            "prefix": labels(chance, 0, "ab*")[:2],
            "suffix": labels(chance, 0, "ab*")[:2],
            "max_depth": chance.choice([None, 1, 2]),
            "limit": chance.choice([2, ALL]),
            "offset": chance.randrange(2),
        }
        expected = theirs.list_namespaces(**options)
        assert store.list_namespaces(**options) == expected, options
        listed += len(expected)
    assert listed > 100


def test_paths_lead_to_the_same_texts():
    book = {"by": {"name": "é", "ids": [1, {"isbn": "x"}, None]}, "new": True}
    book["parts"] = [{"title": "One", "pages": 2.5}, {"title": "Two"}]
    paths = """$ * by by.* by.name by.ids[0] by.ids[-2] by.ids[-9] by.ids[9] by.ids[*].isbn
        by.ids[x] parts[*].title parts.*.title parts[*].{title,pages} {new,by.name} absent
        by.name.more {new"""
    for path in paths.split():
        assert get_text_at_path(book, path) == their_text_at_path(book, path), path
