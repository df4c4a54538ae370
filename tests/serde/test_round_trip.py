"""What was saved comes back: the same value, with the same type at every depth."""

import json
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from stepgraph.checkpoint.serde.capture import private_copy, unchanged
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, pack, unpack
from stepgraph.errors import FormatVersionError, StorageError
from stepgraph.types import Send
from tests.serde.samples import Box, Frozen, Order, Point, account, anatomy, samples

FORMAT_1 = json.loads((Path(__file__).parent / "fixtures/format1.json").read_text())

hashables = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.binary()),
        *(st.text(st.characters(exclude_categories=())), st.uuids(), st.dates()),
        *(st.fractions(), st.timedeltas(), st.decimals(allow_nan=False)),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner) | inner.map(Frozen),
    max_leaves=3,
)
values = st.recursive(
    hashables | st.floats() | st.binary().map(bytearray) | st.datetimes(timezones=st.timezones()),
    lambda inner: st.one_of(
        *(st.lists(inner), st.lists(inner).map(tuple), st.sets(hashables)),
        *(st.dictionaries(st.text(), inner), st.dictionaries(hashables, inner)),
        *(inner.map(Box), inner.map(Point), inner.map(lambda arg: Send("a", arg))),
        inner.map(lambda note: Order(price=1, note=note)),
        inner.map(lambda note: AIMessage("a", id="1", additional_kwargs={"note": note})),
    ),
    max_leaves=10,
)


@pytest.mark.parametrize("name", samples())
def test_value_comes_back_exactly(name):
    serde, value = JsonPlusSerializer(), samples()[name]
    assert anatomy(serde.loads_typed(serde.dumps_typed(value))) == anatomy(samples()[name])


@pytest.mark.parametrize("name", samples())
def test_format_1_is_still_read(name):
    stored = ("stepgraph1", bytes.fromhex(FORMAT_1[name]))
    assert anatomy(JsonPlusSerializer().loads_typed(stored)) == anatomy(samples()[name])


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(values)
def test_any_nesting_comes_back_exactly(value):
    assert anatomy(unpack(pack(value))) == anatomy(value)
    assert unchanged(value, private_copy(value))


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(FormatVersionError, match="format 2"):
        JsonPlusSerializer().loads_typed(("stepgraph2", b"\x01"))


def test_an_unknown_format_is_named():
    with pytest.raises(StorageError, match="'yaml'"):
        JsonPlusSerializer().loads_typed(("yaml", b"a: 1"))


def test_a_message_costs_little_more_than_its_text_and_id():
    assert len(pack(AIMessage("x" * 200, id=str(uuid4())))) < 250


def test_loaded_values_share_nothing():
    shared = [1] * 5000
    first, second, one, other = unpack(pack([AIMessage("a"), AIMessage("b"), shared, shared]))
    first.tool_calls.append({})
    first.additional_kwargs["a"] = first.name = "changed"
    assert (second.tool_calls, second.additional_kwargs) == ([], {})
    assert "name" not in second.model_fields_set
    assert one == other
    assert one is not other


def test_packing_leaves_the_value_alone():
    value = {"a": [(1,), {"b": {2}}] * 100}
    pack(value)
    assert value == {"a": [(1,), {"b": {2}}] * 100}


def test_a_message_edited_into_an_invalid_one_is_kept_as_it_is():
    message = HumanMessage("a")
    message.content, message.additional_kwargs = None, []
    del message.name
    assert anatomy(unpack(pack(message))) == anatomy(message)


def test_a_cached_property_is_left_to_be_computed_again():
    value = account()
    list(value.shout)
    assert "".join(unpack(pack(value)).shout) == "<ada>"


def test_a_loaded_array_can_be_written_to():
    array = unpack(pack(np.zeros(2)))
    array[0] = 1
    assert array.tolist() == [1, 0]


def test_an_exception_is_kept_as_its_repr():
    assert unpack(pack({"error": ValueError("a", 1)})) == {"error": "ValueError('a', 1)"}
