"""An edit in place is always noticed, and an equal value is not taken for one."""

from collections import OrderedDict

import numpy as np
import pytest
from langchain_core.messages import AIMessage, AIMessageChunk

from stepgraph.checkpoint.serde.capture import count_unchanged, private_copy, unchanged
from stepgraph.checkpoint.serde.jsonplus import pack, unpack
from tests.serde.samples import Box, Name, Order, account, samples

LOOKALIKES = [
    *(1, True, 1.0, 0.0, -0.0, 2**70, np.float64(1), np.int64(0), np.float64(0), None),
    *("a", Name("a"), "\ud83d", b"a", bytearray(b"a"), [], (), set(), frozenset()),
    *({}, OrderedDict(), {"a": 1, "b": 1}, {"b": 1, "a": 1}, {Name("a"): 1, "b": 1}),
    *({1: 0}, {True: 0}, np.zeros((2, 1)), np.zeros((1, 2))),
]
HOLDERS = {
    "bare": lambda value: value,
    "list": lambda value: [0.1, "żółć", [value]],
    "dict": lambda value: {"a": value},
    "dataclass": Box,
    "model": lambda value: Order(price=1, note=value),
    "message": lambda value: AIMessage("a", id="1", additional_kwargs={"a": value}),
    "extra field": lambda value: AIMessage("a", id="1", mood=value),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_only_the_same_value_of_the_same_type_is_unchanged(hold):
    for old in LOOKALIKES:
        copy = private_copy(hold(old))
        assert [new is old for new in LOOKALIKES if unchanged(hold(new), copy)] == [True], old


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_change_is_found_among_many(hold):
    before, after = [hold(n) for n in range(17)], [hold("last")]
    for old in LOOKALIKES:
        copies = [*map(private_copy, [*before, hold(old), *after])]
        counts = [count_unchanged([*before, hold(new), *after], copies) for new in LOOKALIKES]
        assert counts == [19 if new is old else 17 for new in LOOKALIKES], old


def test_a_message_of_another_class_is_a_change():
    message = AIMessage("a")
    copies, chunk = [private_copy(message)] * 9, AIMessageChunk("a")
    chunk.__dict__ = vars(message)
    assert count_unchanged([message] * 8 + [chunk], copies) == 8


@pytest.mark.parametrize("name", samples())
def test_a_reloaded_value_is_unchanged(name):
    for item in samples()[name]:
        assert unchanged(unpack(pack(item)), private_copy(item))


@pytest.mark.parametrize(
    "edit",
    [
        lambda message: setattr(message, "content", "b"),
        lambda message: setattr(message, "name", None),
        lambda message: setattr(message, "mood", "calm"),
        lambda message: message.tool_calls[0]["args"].update(order=8),
        lambda message: message.response_metadata.update(me=message),
        lambda message: message.response_metadata.update(client=(n for n in ())),
    ],
)
def test_an_edit_of_a_message_is_noticed(edit):
    message = AIMessage("a", tool_calls=[{"name": "refund", "args": {"order": 7}, "id": "c"}])
    copy = private_copy(message)
    edit(message)
    assert not unchanged(message, copy)
    assert count_unchanged([message] * 9, [copy] * 9) == 0


def test_an_edit_of_a_private_attribute_is_noticed():
    value = account()
    copy = private_copy(value)
    value._visits.clear()
    assert not unchanged(value, copy)


def test_what_cannot_be_recorded_always_counts_as_changed():
    value = [lambda: 1]
    assert not unchanged(value, private_copy(value))
