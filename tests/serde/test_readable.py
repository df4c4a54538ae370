"""Whatever can be saved can be read: a value either comes back as it was, or is refused."""

import json
import os
import subprocess
import sys
import time
from collections import namedtuple
from importlib.resources import files
from pathlib import Path
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, pack, unpack
from stepgraph.errors import UnsavableValueError
from stepgraph.graph import START, StateGraph
from stepgraph.types import Send
from tests.serde import standard_values

# Written by release 0.1.0, which could not read them back.
UNREADABLE = json.loads((Path(__file__).parent / "fixtures/format1-unreadable.json").read_text())
RESULTS = standard_values.results_of_the_standard_library()


def describe(value):
    # repr() also tells NaNs and zeros apart. A set's order is not part of its value.
    shown = sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)
    return type(value), shown


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_of_the_standard_library_is_kept_or_refused(name):
    value = RESULTS[name]
    try:
        data = pack(value)
    except UnsavableValueError:
        return
    if name in ("isocalendar", "version", "header"):  # These become a plain tuple or string.
        assert unpack(data) == value
    else:
        assert describe(unpack(data)) == describe(value)


@pytest.mark.parametrize("base", standard_values.ARGUMENTS, ids=lambda base: base.__name__)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(data=st.data())
def test_a_standard_type_or_a_subclass_of_one_comes_back(base, data):
    value = data.draw(standard_values.instances(base))
    assert describe(unpack(pack(value))) == describe(value)


def test_a_struct_sequence_keeps_the_fields_that_are_not_items():
    moment, status = unpack(pack([time.gmtime(0), RESULTS["stat"]]))
    assert (moment.tm_zone, moment.tm_gmtoff) == (time.gmtime(0).tm_zone, 0)
    assert status.st_mtime_ns == RESULTS["stat"].st_mtime_ns


def test_a_named_tuple_with_a_computed_field_is_kept():
    assert unpack(pack(RESULTS["platform"])) == RESULTS["platform"]


def test_a_strict_serializer_rebuilds_a_struct_time():
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    assert type(strict.unpack(pack(time.gmtime(0)))) is time.struct_time


def test_a_thread_that_holds_a_struct_time_can_be_read():
    class Feed(TypedDict):
        entry: Any

    builder = StateGraph(Feed).add_node("fetch", lambda _: {"entry": {"at": time.gmtime(0)}})
    graph = builder.add_edge(START, "fetch").compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    graph.invoke({"entry": None}, thread)
    assert graph.get_state(thread).values["entry"]["at"].tm_year == 1970


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("struct_time", time.gmtime(0)),
        ("stat_result", os.stat_result(range(10))),
        ("terminal_size", os.terminal_size((80, 24))),
    ],
)
def test_what_the_first_release_stored_and_could_not_read_is_read(name, expected):
    found = unpack(bytes.fromhex(UNREADABLE[name]))
    assert (type(found), found) == (type(expected), expected)


def test_a_secret_that_holds_none_is_read():
    assert unpack(bytes.fromhex(UNREADABLE["empty secret"])).get_secret_value() is None


def test_a_value_that_its_own_constructor_would_reject_is_refused():
    packet = Send("a", 1)
    packet.timeout = "soon"
    with files("tzdata.zoneinfo").joinpath("UTC").open("rb") as file:
        zone = ZoneInfo.from_file(file, key="Office/Basement")
    for value in (zone, packet):
        with pytest.raises(UnsavableValueError, match="could not be rebuilt"):
            pack(value)


def test_a_class_named_like_a_function_is_readable_in_another_process():
    value = namedtuple("join", "left", module="os.path")(1)
    script = "import sys; from stepgraph.checkpoint.serde.jsonplus import unpack; "
    script += "print(unpack(sys.stdin.buffer.read()))"
    done = subprocess.run([sys.executable, "-c", script], input=pack(value), capture_output=True)
    assert done.stdout.strip() == b"{'left': 1}"
