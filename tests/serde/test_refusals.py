"""What cannot be saved or read is refused clearly, quickly and in bounded memory."""

import json
import random
import subprocess
import sys
import threading
from collections import UserDict
from datetime import timedelta, tzinfo
from pathlib import Path

import numpy as np
import pytest
from langchain_core.messages import ToolMessage
from msgspec.msgpack import Ext, encode

from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, pack, unpack
from stepgraph.errors import CorruptDataError, StorageError, UnsavableValueError
from stepgraph.types import Send
from tests.serde.samples import Box, Order, samples

FIXTURES = Path(__file__).parent / "fixtures"


class Client:
    def __eq__(self, other):
        return type(other) is Client


class Zone(tzinfo):
    def utcoffset(self, moment):
        return timedelta(0)


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Client(), "test_refusals.Client: it would not come back"),
        ({"a": [1, Box(Client())]}, "Client at value['a'][1].content:"),
        (Send("a", (Order(price=1, note=len),)), "method at value.arg[0].note:"),
        (ToolMessage("a", tool_call_id="1", artifact={1: Client()}), "at value.artifact[1]:"),
        ({object(): 1}, "object at value.keys():"),
        ([{object()}], "object at value[0]{...}:"),
        (["\ud83d", Client()], "Client at value[1]:"),
        ([Zone()], "Zone at value[0]:"),
        ([Box], "type at value[0]:"),
        ([Ext(10, b"")], "Ext at value[0]:"),
        (UserDict(), "UserDict:"),
        (np.ma.masked_array([1]), "MaskedArray:"),
    ],
)
def test_a_refusal_names_the_type_and_the_place(value, message):
    with pytest.raises(UnsavableValueError) as refusal:
        pack(value)
    assert message in str(refusal.value)


def test_a_cycle_is_named():
    value = {"a": [Box(None)]}
    value["a"][0].content = value["a"]
    with pytest.raises(UnsavableValueError, match=r"\['a'\]\[0\].content: it contains itself"):
        pack(value)


@pytest.mark.parametrize(
    ("wrap", "deepest"),
    [(lambda v: [v], 256), (lambda v: {"a": v}, 256), (lambda v: (v,), 128), (Box, 85)],
)
def test_nesting_is_kept_up_to_the_limit_and_refused_past_it(wrap, deepest):
    data = pack(nested(deepest, wrap))
    assert pack(unpack(data)) == data
    for depth in (deepest + 1, 5000):
        with pytest.raises(UnsavableValueError, match="limit of 256 levels"):
            pack(nested(depth, wrap))


def test_pickle_is_used_only_when_asked_for():
    pickling = JsonPlusSerializer(pickle_fallback=True)
    data = pickling.pack({"a": (Client(),)})
    assert pickling.unpack(data) == {"a": (Client(),)}
    with pytest.raises(StorageError, match="pickle_fallback=True"):
        unpack(data)
    with pytest.raises(UnsavableValueError, match=r"lock at value\[0\]: pickle cannot"):
        pickling.pack([threading.Lock()])


def test_every_truncation_is_refused():
    data = pack([samples()[name] for name in ("messages", "models", "tuples")])
    for damaged in (*(data[:length] for length in range(len(data))), data + b"\0"):
        with pytest.raises(CorruptDataError):
            unpack(damaged)


def blobs_naming(module, name, argument):
    """Yield each way in which a blob can name `module.name`."""
    for tag in range(64, 71):
        parts = [f"{module}:{name}", {"value": argument, "args": argument}, None][: 2 + (tag > 68)]
        yield "stepgraph1", encode(Ext(tag, encode(parts)))
    for code, *payload in [(0, argument), (1, [argument]), (3, argument, "__call__")]:
        yield "msgpack", encode(Ext(code, encode([module, name, *payload])))
    for code in (2, 4, 5):
        yield "msgpack", encode(Ext(code, encode([module, name, {"args": argument}])))
    call = {"lc": 2, "type": "constructor", "id": [module, name], "args": [argument]}
    yield "json", json.dumps(call).encode()


@pytest.mark.parametrize("allowed", [{}, {"allowed_msgpack_modules": True}])
def test_a_blob_that_names_a_function_is_refused(tmp_path, allowed):
    for blob in blobs_naming("os", "mkdir", str(tmp_path / "made")):
        with pytest.raises(CorruptDataError, match=r"os\.mkdir.*never run"):
            JsonPlusSerializer(**allowed).loads_typed(blob)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::stepgraph.warnings.GraphWarning")
def test_a_blob_that_names_an_ordinary_class_does_not_construct_it(tmp_path):
    for blob in blobs_naming("logging", "FileHandler", str(tmp_path / "made")):
        try:
            loaded = JsonPlusSerializer().loads_typed(blob)
        except CorruptDataError:
            continue
        assert loaded.type_name == "logging.FileHandler"
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore")
def test_damaged_bytes_give_a_value_or_our_error():
    stored = json.loads((FIXTURES / "format1.json").read_text()).values()
    foreign = json.loads((FIXTURES / "langgraph.json").read_text()).values()
    blobs = [("stepgraph1", data) for data in stored] + [*foreign]
    serde, chance, refused = JsonPlusSerializer(), random.Random(1), 0
    for _ in range(20_000):
        name, data = chance.choice(blobs)
        damaged = bytearray.fromhex(data) or bytearray(1)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            serde.loads_typed((name, bytes(damaged)))
        except StorageError:
            refused += 1
    assert 5_000 < refused < 20_000


def test_huge_values_and_blobs_are_refused_under_a_memory_cap():
    subprocess.run([sys.executable, "-m", "tests.serde.capped"], check=True, timeout=60)
