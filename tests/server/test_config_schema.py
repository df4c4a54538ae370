"""Every key in the schema of `langgraph-cli` is read, or only concerns building an image."""

import re
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import pytest
from pydantic import BaseModel

from stepgraph.server.config import IMAGE_KEYS, Config
from tests.conftest import unavailable

MANUAL = Path(__file__).parents[2] / "docs" / "config.md"
GRAPHS = {"graphs": {"g": "g.py:g"}}


def section_in(annotation, is_section):
    """Find the section that a type holds, alone, in a union or as a dict's values."""
    if get_origin(annotation) is None and is_section(annotation):
        return annotation
    return next(filter(None, (section_in(x, is_section) for x in get_args(annotation))), None)


def their_keys(section):
    for name, annotation in get_type_hints(section).items():
        yield (name,)
        if inner := section_in(annotation, is_typeddict):
            yield from ((name, *rest) for rest in their_keys(inner))


def our_keys(section):
    for name, field in section.model_fields.items():
        yield (name,)
        if inner := section_in(field.annotation, lambda x: isinstance(x, type(BaseModel))):
            yield from ((name, *rest) for rest in our_keys(inner))


@pytest.fixture(scope="module")
def keys():
    if find_spec("langgraph_cli") is None:
        unavailable("langgraph-cli is not installed")
    from langgraph_cli.schemas import Config as Theirs

    found = set(their_keys(Theirs))
    assert ("http", "cors", "max_age") in found
    return found


def test_only_ui_is_neither_read_nor_for_an_image(keys):
    unread = keys - set(our_keys(Config))
    assert {key for key in unread if key[0] not in IMAGE_KEYS} == {("ui",)}
    given = dict.fromkeys([*IMAGE_KEYS, "ui", "$schema"], "any")
    assert list(Config.model_validate(GRAPHS | given).ignored()) == ["ui"]


def test_the_manual_names_every_key(keys):
    table = "\n".join(re.findall(r"^\|.*", MANUAL.read_text("utf-8"), re.MULTILINE))
    words = set(re.findall(r"\w+", table))
    assert {key for key in keys if key[0] != "source" and key[-1] not in words} == set()


def test_any_optional_key_may_be_null(keys):
    required = {"graphs", "encryption", "priority", "index"}
    for key in keys:
        if required.isdisjoint(key[:-1]) and key != ("graphs",):
            given = reduce(lambda inner, name: {name: inner}, reversed(key), None)
            assert set(Config.model_validate(GRAPHS | given).ignored()) <= {"ui"}, key
