from uuid import uuid4

import pytest

from tests.server.harness import Server, refused


def keys(found):
    return [item["key"] for item in found["items"]]


def test_items_are_stored_found_and_deleted(client):
    top = uuid4().hex
    for key, n in ("x", 1), ("y", 2):
        client.store.put_item([top, "notes"], key, {"n": n})
    assert client.store.get_item([top, "notes"], "y")["value"] == {"n": 2}
    assert keys(client.store.search_items([top], filter={"n": {"$gt": 1}})) == ["y"]
    assert client.store.list_namespaces(prefix=[top])["namespaces"] == [[top, "notes"]]
    client.store.delete_item([top, "notes"], "y")
    assert client.store.get_item([top, "notes"], "y") is None
    with refused(422):
        client.store.put_item([], "x", {})


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_configs_index_searches_by_meaning(kind, request, tmp_path):
    """The index has a config to itself, so that no other test of the server needs pgvector."""
    db = tmp_path / "a.db" if kind == "sqlite" else request.getfixturevalue("pgvector_url")
    with (
        Server("serve", "--config", "indexed.json", "--db", db) as server,
        server.client() as client,
    ):
        for key, text in ("pet", "a cat"), ("money", "a tax"):
            client.store.put_item(["notes"], key, {"text": text})
        assert keys(client.store.search_items(["notes"], query="cat")) == ["pet", "money"]
        assert keys(client.store.search_items(["notes"], query="tax")) == ["money", "pet"]


def test_graphs_and_clients_share_the_store(client, thread):
    client.runs.wait(thread, "mirror", input={})
    assert client.store.get_item(["seen"], thread)["value"] == {"by": None}
