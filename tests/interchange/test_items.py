"""Store items move with their times and vectors, and deleted ones stay deleted."""

import pytest

from stepgraph.checkpoint.interchange import Loss, export_items, import_items
from stepgraph.errors import StorageError
from stepgraph.store.base import PutOp
from stepgraph.store.sqlite import SqliteStore


def contents(program):
    return {key: value for _, key, value, _ in program.items()}


def test_friday_to_monday_and_back(langgraph, stepgraph, database):
    theirs = langgraph(database)
    for key in ("kept", "changed", "deleted"):
        theirs.put(("users", "ada"), key, {"day": "thursday"}, ttl=60)
    before, ours = theirs.items(), stepgraph(database)
    assert ours.items() == before
    ours.put(("users", "ada"), "changed", {"day": "saturday"})
    ours.put(("users",), "new", {"pair": (1, 2)})
    ours.store.delete(("users", "ada"), "deleted")
    assert import_items(ours.store).skipped == 3
    assert theirs.items() == before

    report = export_items(ours.store, database)
    assert (report.moved, report.skipped, report.deleted) == (2, 1, 1)
    assert report.losses == [Loss("users/new", "value", "the value becomes its JSON form")]
    assert contents(theirs) == {**contents(ours), "new": {"pair": [1, 2]}}

    theirs.put(("users",), "later", {"day": "monday"})
    assert import_items(ours.store).moved == 1
    assert contents(ours)["new"] == {"pair": (1, 2)}
    assert contents(ours)["later"] == {"day": "monday"}


def test_many_items_go_to_a_new_database_and_on_to_another(langgraph, stepgraph, new_database):
    ours, target, seen = stepgraph(new_database()), new_database(), []
    ours.store.batch([PutOp(("a", str(n % 7)), str(n), {"n": n}) for n in range(510)])
    export_items(ours.store, target, progress=lambda *step: seen.append(step))
    assert seen == [(500, 510), (510, 510)]
    assert langgraph(target).items() == ours.items()
    with SqliteStore(":memory:") as third:
        assert import_items(third, target).moved == 510
        assert third.get(("a", "3"), "500").value == {"n": 500}


def test_a_lifetime_comes_along(langgraph, stepgraph, postgres_url):
    langgraph(postgres_url).put(("a",), "expired", {}, ttl=0.00001)
    langgraph(postgres_url).put(("a",), "alive", {}, ttl=60)
    ours = stepgraph(postgres_url)
    import_items(ours.store)
    assert (ours.store.sweep_ttl(), [*contents(ours)]) == (1, ["alive"])


def test_vectors_move_without_being_embedded_again(langgraph, stepgraph, pgvector_url):
    theirs = langgraph(pgvector_url, vectors=True)
    theirs.put(("a",), "tea", {"text": "tea"})
    theirs.put(("a",), "milk", {"text": "milk"})
    import_items(stepgraph(pgvector_url).store)  # This store has no model.
    ours = stepgraph(pgvector_url, vectors=True)
    export_items(ours.store, pgvector_url, schema="back")
    separator = "&" if "?" in pgvector_url else "?"
    back = langgraph(f"{pgvector_url}{separator}options=-csearch_path%3Dback,public", vectors=True)
    for program in (ours, back):
        assert [key for _, key, *_ in program.items("tea")] == ["tea", "milk"]
        assert [key for _, key, *_ in program.items("other")] == ["milk", "tea"]


def test_a_database_without_a_store_is_named(stepgraph, database):
    with pytest.raises(StorageError, match="none of LangGraph's store tables"):
        import_items(stepgraph(database).store)
