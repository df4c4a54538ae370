"""One thread with odd contents does not spoil a reply that holds others."""

import json
from dataclasses import dataclass
from uuid import uuid4

import msgspec
import pytest
from pydantic import BaseModel, computed_field

from stepgraph._json import dumps
from stepgraph.checkpoint import open_saver
from tests.server.app.graphs import mirror


class Mute:
    def __str__(self):
        raise RuntimeError("no words")


class Broken(BaseModel):
    a: int = 1

    @computed_field
    def b(self) -> int:
        raise RuntimeError("no value")


@dataclass
class Holder:
    inner: object


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (2**70, 2**70),
        (-(2**2000), hex(-(2**2000))),
        ({2**20000: 1}, {hex(2**20000): 1}),
        (Holder(Mute()), {"inner": "<Mute>"}),
        (Broken(), {"a": 1}),
    ],
    ids=["long", "beyond-float", "key", "str-raises", "field-raises"],
)
def test_any_value_has_a_form_that_clients_parse(value, shown):
    assert json.loads(dumps([value, "next"])) == [shown, "next"]
    assert msgspec.json.decode(dumps([value, "next"]))[1] == "next"


@pytest.mark.parametrize(
    "odd", [10**5000, float("nan"), "a\0b", "\ud800"], ids=["huge", "nan", "nul", "surrogate"]
)
def test_a_search_survives_a_thread_that_the_library_wrote(server, client, odd):
    thread, mark = uuid4().hex, {"mark": uuid4().hex}
    healthy = client.threads.create(metadata=mark)["thread_id"]
    metadata = {"graph_id": "mirror", "sound": "😀", **mark}
    if not isinstance(odd, int):  # The saver refuses such a number in metadata.
        metadata["odd"] = odd
    with open_saver(server.db) as saver:
        config = {"configurable": {"thread_id": thread}, "metadata": metadata}
        mirror.copy({"checkpointer": saver}).update_state(config, {"seen": {"odd": odd}}, "look")
    try:
        assert len(client.threads.search(ids=[thread, healthy])) == 2
        assert healthy in [each["thread_id"] for each in client.threads.search(metadata=mark)]
        assert client.threads.count(metadata={"absent": True}) == 0
        assert client.threads.get(thread)["metadata"]["sound"] == "😀"
        assert "odd" in client.threads.get_state(thread)["values"]["seen"]
    finally:
        client.threads.delete(thread)
