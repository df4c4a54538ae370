"""Which classes are rebuilt, and what happens when one is missing or has changed."""

import copy
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import uuid4

import pytest
from pydantic import BaseModel

from stepgraph.checkpoint.serde.event_hooks import register_serde_event_listener
from stepgraph.checkpoint.serde.jsonplus import (
    JsonPlusSerializer,
    UnknownClassWarning,
    UnknownObject,
    pack,
    unpack,
)
from stepgraph.checkpoint.serde.known import register_schema
from stepgraph.warnings import GraphWarning

HEADER = """
from dataclasses import dataclass, field
from enum import Enum, Flag
from typing import *
from pydantic import BaseModel, v1
"""
STYLES = {
    "dataclass": "@dataclass\nclass Thing:",
    "slots": "@dataclass(slots=True)\nclass Thing:",
    "model": "class Thing(BaseModel):",
    "v1": "class Thing(v1.BaseModel):",
    "named tuple": "class Thing(NamedTuple):",
}
styles = pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)


@pytest.fixture
def deploy(monkeypatch):
    """Replace one module's source, as a new release of a program does."""
    name = f"app_{uuid4().hex}"

    def run(source):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(HEADER + source, vars(module))
        return module

    return run


def elsewhere(data, module):
    """Return `data` as if a module that this process has never seen had saved it."""
    return data.replace(module.__name__.encode(), module.__name__.upper().encode())


@styles
def test_a_gained_field_takes_its_default(deploy, style):
    data = pack(deploy(f"{style}\n a: int").Thing(a=1))
    new = deploy(f"{style}\n a: int\n b: str = 'new'")
    assert unpack(data) == new.Thing(a=1, b="new")


@styles
def test_a_lost_field_is_left_out_with_a_warning(deploy, style):
    data = pack(deploy(f"{style}\n a: int\n b: int").Thing(a=1, b=2))
    new = deploy(f"{style}\n a: int")
    with pytest.warns(GraphWarning, match=r"Thing has the fields \['b'\]"):
        assert unpack(data) == new.Thing(a=1)


@styles
def test_a_gained_field_without_a_default_gives_the_stored_fields(deploy, style):
    data = pack(deploy(f"{style}\n a: int").Thing(a=1))
    new = deploy(f"{style}\n a: int\n b: int")
    with pytest.warns(UnknownClassWarning, match="gained the field 'b'"):
        fields = unpack(data)
    assert fields == {"a": 1}
    fields["b"] = 2
    assert unpack(pack(fields)) == new.Thing(a=1, b=2)


@styles
def test_a_dataclass_may_become_another_kind_of_record(deploy, style):
    data = pack(deploy("@dataclass\nclass Thing:\n a: int").Thing(1))
    new = deploy(f"{style}\n a: int")
    assert unpack(data) == new.Thing(a=1)


def test_enum_members_are_found_by_name_and_then_by_value(deploy):
    data = pack(list(deploy("class Thing(Enum):\n A = 1\n B = 2\n C = 3").Thing))
    new = deploy("class Thing(Enum):\n A = 7\n RENAMED = 2")
    with pytest.warns(UnknownClassWarning, match="member 'C'"):
        assert unpack(data) == [new.Thing.A, new.Thing.RENAMED, {"name": "C", "value": 3}]


def test_combined_flags_follow_their_names(deploy):
    data = pack(deploy("class Thing(Flag):\n A = 1\n B = 2").Thing(3))
    new = deploy("class Thing(Flag):\n X = 1\n Y = 2\n XY = 3\n A = 4\n B = 8")
    assert unpack(data) == new.Thing.A | new.Thing.B


@styles
def test_an_unknown_class_gives_its_fields_and_keeps_its_tag(deploy, style):
    module = deploy(f"{style}\n a: Any")
    data, events = elsewhere(pack([module.Thing(a=(1, 2))]), module), []
    unregister = register_serde_event_listener(events.append)
    with pytest.warns(UnknownClassWarning, match="Thing came back as a dict"):
        [fields] = unpack(data)
    unregister()
    assert (type(fields), fields) == (UnknownObject, {"a": (1, 2)})
    assert pack([copy.deepcopy(fields)]) == data
    assert events == [
        {"kind": "msgpack_blocked", "module": module.__name__.upper(), "name": "Thing"}
    ]


def test_unknown_objects_can_be_keys(deploy):
    module = deploy("class Thing(Enum):\n A = 1\n B = 2")
    data = elsewhere(pack(dict.fromkeys(module.Thing, 0)), module)
    with pytest.warns(UnknownClassWarning):
        assert pack(unpack(data)) == data


def make_classes():
    class Colour(Enum):
        RED = 1

    class Line(BaseModel):
        colour: Literal[Colour.RED] = Colour.RED

    @dataclass
    class Cart:
        lines: dict[str, Line | None]

    class State(TypedDict):
        carts: NotRequired[Annotated[list[Cart], max]]

    return State, Cart({"a": Line()})


def test_namesakes_made_in_a_function_are_told_apart():
    carts = [make_classes()[1], make_classes()[1]]
    assert carts[0] != carts[1]
    assert unpack(pack(carts)) == carts


def test_the_classes_of_a_newer_schema_take_over():
    data = pack(make_classes()[1])
    state, cart = make_classes()
    register_schema(state)
    assert JsonPlusSerializer(allowed_msgpack_modules=None).unpack(data) == cart


def test_another_process_rebuilds_what_it_has_imported_or_has_in_its_schema():
    from tests.serde.samples import Order, Page

    data = pack([Page[Order](items=[Order(price=1)]), make_classes()[1]])
    program = f"""
        from stepgraph.checkpoint.serde.jsonplus import unpack
        from stepgraph.checkpoint.serde.known import register_schema
        from tests.serde.samples import Order, Page
        from tests.serde.test_classes import make_classes
        state, cart = make_classes()
        register_schema(state)
        assert unpack({data!r}) == [Page[Order](items=[Order(price=1)]), cart]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)


def test_a_module_is_imported_only_if_the_user_allows_it(deploy, tmp_path, monkeypatch):
    module = deploy("@dataclass\nclass Thing:\n a: int")
    data, name = elsewhere(pack(module.Thing(1)), module), module.__name__.upper()
    (tmp_path / f"{name}.py").write_text(HEADER + "@dataclass\nclass Thing:\n a: int")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UnknownClassWarning):
        unpack(data)
    assert name not in sys.modules
    loaded = JsonPlusSerializer(allowed_msgpack_modules=[(name, "Thing")]).unpack(data)
    assert loaded == sys.modules.pop(name).Thing(1)


@pytest.mark.parametrize("by", ["argument", "environment"])
def test_a_strict_serializer_rebuilds_only_what_is_listed(deploy, monkeypatch, by):
    thing = deploy("@dataclass\nclass Thing:\n a: int").Thing(1)
    if by == "environment":
        monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    strict = JsonPlusSerializer(**{"allowed_msgpack_modules": []} if by == "argument" else {})
    with pytest.warns(UnknownClassWarning, match="allowed_msgpack_modules"):
        assert strict.unpack(pack(thing)) == {"a": 1}
    assert strict.with_msgpack_allowlist([type(thing)]).unpack(pack(thing)) == thing
