"""What LangGraph saves is saved here too, also when it cannot be kept exactly."""

import logging
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import PureWindowsPath
from typing import Annotated, Any

import pytest
from dateutil import tz
from msgspec.msgpack import Ext, encode
from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, PrivateAttr, v1

from stepgraph.checkpoint.serde.capture import private_copy, unchanged
from stepgraph.checkpoint.serde.jsonplus import (
    JsonPlusSerializer,
    UnknownClassWarning,
    pack,
    unpack,
)
from stepgraph.errors import UnsavableValueError
from tests.serde.samples import Box, Point

LOCK = type(threading.Lock())


@dataclass
class Logged:
    inner: Any = None

    def __post_init__(self):
        self.logger = logging.getLogger("orders")


class Guarded(BaseModel):
    note: Any = None
    client: Any = Field(None, exclude=True)
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Legacy(v1.BaseModel):
    size: int
    _lock: Any = v1.PrivateAttr(default_factory=threading.Lock)


class Ticket:
    def __init__(self, number):
        self.number = number

    def dict(self):
        return {"number": self.number}


class Colour:
    def __init__(self, name):
        self.name = name


class Theme(BaseModel, arbitrary_types_allowed=True):
    colour: Annotated[
        Colour,
        PlainSerializer(lambda colour: colour.name),
        BeforeValidator(lambda given: Colour(given) if type(given) is str else given),
    ]


class Registry(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.lock = threading.Lock()


class Payday(date):
    def __new__(cls, year, month, _day=None):
        return super().__new__(cls, year, month, 28)


@dataclass
class Folder:
    children: list = field(default_factory=list)

    def __post_init__(self):
        for child in self.children:
            child.parent = self


def through(value):
    return unpack(pack(value))


@pytest.mark.parametrize("fold", [0, 1])
def test_a_third_partys_time_zone_becomes_its_offset(fold):
    moment = datetime(2025, 10, 26, 2, 30, tzinfo=tz.gettz("Europe/Paris"), fold=fold)
    assert through(moment).isoformat() == moment.isoformat()
    assert through(moment).utcoffset() == timedelta(hours=2 - fold)


def test_a_factory_function_and_a_view_are_given_up_and_the_data_kept():
    found = through([defaultdict(lambda: 0, a=(1,)), memoryview(b"a"), Registry(a=1)])
    assert found == [{"a": (1,)}, b"a", {"a": 1}]


def test_a_live_helper_is_made_again_by_the_constructor():
    logged, guarded, legacy = through(
        [Logged(Point(1)), Guarded(note=Box((1,)), client=threading.Lock()), Legacy(size=2)]
    )
    assert (logged, logged.logger.name) == (Logged(Point(1)), "orders")
    assert (guarded.note, guarded.client, type(guarded._lock)) == (Box((1,)), None, LOCK)
    assert (legacy.size, type(legacy._lock)) == (2, LOCK)


def test_a_reference_to_the_parent_is_made_again_too():
    root = through(Folder([Folder(), Folder([Folder()])]))
    assert root.children[1].children[0].parent.parent is root


def test_a_live_object_in_the_data_is_still_refused():
    with pytest.raises(UnsavableValueError, match=r"lock at value\.inner\.note:"):
        pack(Logged(Guarded(note=threading.Lock())))


def test_a_fields_serializer_and_an_objects_dict_method_are_used():
    theme, ticket = through([Theme(colour="red"), Ticket(7)])
    assert (theme.colour.name, type(ticket), ticket.number) == ("red", Ticket, 7)


def test_no_constructor_runs_for_a_class_that_is_not_allowed():
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    with pytest.warns(UnknownClassWarning):
        assert strict.unpack(pack(Ticket(7))) == {"number": 7}
    found = strict.unpack(pack(Payday(2025, 3)))
    assert (type(found), found) == (date, date(2025, 3, 28))


def test_a_constructor_that_would_change_the_value_is_not_used():
    assert through(date.__new__(Payday, 2025, 3, 1)) == date(2025, 3, 1)


def test_deeply_nested_helpers_do_not_take_exponential_time():
    value = None
    for _ in range(60):
        value = Logged(value)
    assert through(value) == value


def test_an_edit_beside_a_helper_is_noticed():
    value = Guarded(note=[1])
    copy = private_copy(value)
    assert unchanged(value, copy)
    value.note.append(2)
    assert not unchanged(value, copy)


def test_pickle_is_preferred_when_it_is_allowed():
    serde = JsonPlusSerializer(pickle_fallback=True)
    moment = datetime(2025, 1, 1, tzinfo=tz.tzutc())
    assert type(serde.unpack(serde.pack(moment)).tzinfo) is tz.tzutc


def test_a_path_that_was_saved_on_windows_is_read_anywhere():
    assert unpack(encode(Ext(33, encode(["C:\\a"])))) == PureWindowsPath("C:/a")
