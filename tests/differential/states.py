"""The public names of either library, the states made with them, and writes to those states."""

import operator
import zlib
from dataclasses import field, make_dataclass
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

from pydantic import Field, create_model

from tests.differential.cases import END, SEND

MODULES = (
    *("graph", "types", "config", "runtime", "channels", "func", "errors", "prebuilt"),
    *("checkpoint.memory", "cache.memory"),
)


def recent(old, new):
    """Bounded, since a subgraph hands its whole log back to its parent."""
    return (old + new)[-8:]


@cache
def library(name):
    """Return the public names of `stepgraph` or `langgraph`, and `schemas` made with them."""
    modules = [import_module(f"{name}.{module}") for module in MODULES]
    names = {key: getattr(each, key) for each in modules for key in vars(each) if key[0] != "_"}
    lib = SimpleNamespace(**names)
    keys = {
        "log": Annotated[list, recent],
        "total": Annotated[int, operator.add],
        "last": str,
        "note": Annotated[str, lib.EphemeralValue(str, guard=False)],
        "topic": Annotated[list, lib.Topic(object)],
    }
    chat = keys | {"messages": Annotated[list, lib.add_messages]}
    empty = {"log": list, "total": int, "last": str, "note": str, "topic": list, "messages": list}
    lib.schemas = {
        "plain": TypedDict("State", keys, total=False),
        "chat": TypedDict("Chat", chat, total=False),
        "model": create_model(
            "Model",
            **{key: (hint, Field(default_factory=empty[key])) for key, hint in chat.items()},
        ),
        "dataclass": make_dataclass(
            "Data", [(key, hint, field(default_factory=empty[key])) for key, hint in chat.items()]
        ),
    }
    lib.is_ours = name == "stepgraph"
    return lib


def items(state):
    """Return any kind of state as sorted pairs, without the random ids of its messages."""
    values = dict(state if isinstance(state, dict) else vars(state))
    if "messages" in values:
        values["messages"] = [(each.type, each.content[:12]) for each in values["messages"]]
    return sorted(values.items())


def digest(*parts):
    return zlib.crc32(repr(parts).encode())


def update(lib, keys, word):
    values = {"log": [word], "total": len(word), "last": word, "note": word, "topic": word}
    written = {key: values[key] for key in keys if key in values}
    return {**written, "log": lib.Overwrite([word])} if "reset" in keys else written


def destinations(lib, targets, names, word):
    """Turn targets into names and `Send`s, leaving out the nodes that shrinking has removed."""
    return [
        lib.Send(target[1:], {"log": [f"{word}{SEND}{position}"]}) if SEND in target else target
        for position, target in enumerate(targets)
        if target.lstrip(SEND) in (*names, END)
    ]
