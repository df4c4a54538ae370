"""Blobs that LangGraph wrote are read."""

import json
import pickle
from datetime import UTC, datetime

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from msgspec.msgpack import Ext, encode

from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, UnknownClassWarning
from stepgraph.checkpoint.serde.known import register_schema
from stepgraph.errors import StorageError
from tests.serde.langgraph_samples import FIXTURE, Line, samples
from tests.serde.samples import Box, Ticket

BLOBS = {
    name: (kind, bytes.fromhex(data))
    for name, (kind, data) in json.loads(FIXTURE.read_text()).items()
}


@pytest.mark.parametrize("allowed", [{}, {"allowed_msgpack_modules": True}])
@pytest.mark.parametrize("name", BLOBS)
def test_value_is_rebuilt(name, allowed):
    register_schema(Ticket.Stage)  # LangGraph stores only "Stage", which no import leads to.
    loaded = JsonPlusSerializer(**allowed).loads_typed(BLOBS[name])
    assert repr(loaded) == repr(samples("stepgraph")[name])


def test_a_value_carried_over_without_its_class_is_rebuilt_later():
    without = JsonPlusSerializer(allowed_msgpack_modules=None)
    with pytest.warns(UnknownClassWarning):
        carried = without.pack(without.loads_typed(BLOBS["models"]))
    assert JsonPlusSerializer().unpack(carried) == samples("stepgraph")["models"]


def test_a_constructor_runs_only_for_a_class_the_program_chose():
    blob = "msgpack", encode(Ext(2, encode([Line.__module__, "Line", {"price": 10}])))
    assert vars(JsonPlusSerializer().loads_typed(blob)) == {"price": 10}
    chosen = JsonPlusSerializer(allowed_msgpack_modules=[Line])
    assert vars(chosen.loads_typed(blob)) == {"price": 10, "tax": 2}


def test_the_older_json_format():
    def call(version, path, **rest):
        return {"lc": version, "type": "constructor", "id": path.split("."), **rest}

    stored = [
        call(1, "langchain.schema.messages.AIMessage", kwargs={"content": "a", "id": "1"}),
        call(2, "builtins.set", args=[[1]]),
        call(2, "datetime.datetime", method="fromisoformat", args=["2025-03-01T00:00+00:00"]),
        call(2, f"{Box.__module__}.Box", kwargs={"content": 1}),
        {"lc": 1, "type": "secret", "id": ["HOME"]},
    ]
    assert JsonPlusSerializer().loads_typed(("json", json.dumps(stored).encode())) == [
        *(AIMessage("a", id="1"), {1}, datetime(2025, 3, 1, tzinfo=UTC), Box(1)),
        stored[-1],
    ]


def test_a_subclass_that_writes_its_own_json_gets_its_objects_back():
    class AsJson(JsonPlusSerializer):
        def dumps_typed(self, obj):
            return "mine", json.dumps(obj, default=lambda each: each.to_json()).encode()

        def loads_typed(self, data):
            return json.loads(data[1], object_hook=self._reviver)

    value = {"said": AIMessage("a", id="1"), "found": [Document("b", metadata={"page": 2})]}
    assert AsJson().loads_typed(AsJson().dumps_typed(value)) == value
    call = {"lc": 2, "type": "constructor", "id": ["os", "getcwd"]}
    with pytest.raises(ValueError, match="never run"):
        AsJson().loads_typed(("mine", json.dumps(call)))


def test_a_pickle_is_loaded_only_when_asked_for():
    blob = "pickle", pickle.dumps(Box(1))
    assert JsonPlusSerializer(pickle_fallback=True).loads_typed(blob) == Box(1)
    with pytest.raises(StorageError, match="pickle_fallback=True"):
        JsonPlusSerializer().loads_typed(blob)


def test_a_hook_can_take_over_the_extensions():
    serde = JsonPlusSerializer(__unpack_ext_hook__=lambda code, data: (code, data))
    assert serde.loads_typed(("msgpack", encode([Ext(2, b"a")]))) == [(2, b"a")]
