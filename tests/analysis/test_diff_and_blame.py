import random
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from typing_extensions import TypedDict

from stepgraph.analysis import Change, blame, diff
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import CheckpointNotFoundError
from stepgraph.graph import END, START, MessagesState
from stepgraph.types import Command, Overwrite, Send, interrupt
from tests.analysis.kit import THREAD, build


class Box(TypedDict):
    value: Any


@dataclass
class Point:
    x: int
    y: int


def checkpoint(config):
    return config["configurable"]["checkpoint_id"]


def labels(found):
    return [author.label for author in found.items]


def said(text, id):
    return HumanMessage(text, id=id)


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        (1, True, [("value", "changed", 1, True)]),
        ([1], (1,), [("value", "changed", [1], (1,))]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, []),
        ({1, 2}, {2, 1}, []),
        (float("nan"), float("nan"), []),
        (
            {"a": {"b c": 1}, "gone": None},
            {"a": {"b c": 2}, 3: None},
            [
                ("value.a['b c']", "changed", 1, 2),
                ("value.gone", "removed", None, None),
                ("value[3]", "added", None, None),
            ],
        ),
        ([Point(1, 2)], [Point(1, 3)], [("value[0].y", "changed", 2, 3)]),
        (
            list("abcd"),
            list("bxcdd"),
            [
                ("value[0]", "removed", "a", None),
                ("value[1]", "added", None, "x"),
                ("value[4]", "added", None, "d"),
            ],
        ),
        (
            [said("old", "1"), said("two", "2")],
            [said("new", "3"), said("2", "2")],
            [
                ("value[0]", "removed", said("old", "1"), None),
                ("value[0]", "added", None, said("new", "3")),
                ("value[1].content", "changed", "two", "2"),
            ],
        ),
    ],
)
def test_diff_finds_the_smallest_differences(saver, before, after, changes):
    graph = build("> a", schema=Box, a=lambda state: None).compile(saver)
    ids = [checkpoint(graph.update_state(THREAD, {"value": each})) for each in (before, after)]
    assert diff(saver, "t", *ids) == [Change(*change) for change in changes]


def test_diff_across_forks_and_from_nothing(saver):
    graph = build("> a b").compile(saver)
    graph.invoke({"total": 1}, THREAD)
    last, after_a = list(graph.get_state_history(THREAD))[:2]
    fork = graph.update_state(after_a.config, {"log": ["edit"], "pick": "x"})
    assert diff(saver, "t", checkpoint(last.config), checkpoint(fork)) == [
        Change("log[1]", "changed", "b", "edit"),
        Change("pick", "added", None, "x"),
    ]
    assert [change.path for change in diff(saver, "t", None, checkpoint(fork))] == [
        "log",
        "pick",
        "total",
    ]
    assert labels(blame(saver, "t")["log"]) == ["a", "edit"]
    assert labels(blame(saver, "t", checkpoint_id=checkpoint(last.config))["log"]) == ["a", "b"]


def test_blame_names_every_kind_of_author(database):
    builder = build(
        "> left ask fails",
        "> right ask",
        ask=lambda state: {"pick": interrupt("?"), "total": state["total"]},
        fails=(lambda state: 1 / 0, {"error_handler": lambda state: {"log": ["handled"]}}),
        worker=lambda item: {"log": [item]},
    )
    builder.add_conditional_edges(START, lambda state: [Send("worker", "left"), Send("worker", 2)])
    graph = builder.compile(database)
    graph.invoke({"log": ["given"], "total": 1}, THREAD)
    graph.update_state(THREAD, {"log": ["edited"]}, as_node="left")
    graph.invoke(None, THREAD)
    graph.invoke(Command(resume="yes", update={"log": ["told"]}), THREAD)
    found = blame(database, "t")
    log = found["log"]
    assert [(item, by.label, by.step) for item, by in zip(log.value, log.items, strict=True)] == [
        ("given", "input", 0),
        ("left", "left", 1),
        ("right", "right", 1),
        ("left", "worker", 1),
        (2, "worker", 1),
        ("edited", "edit as left", 2),
        ("told", "command", 3),
        ("handled", "__error_handler__fails", 4),
    ]
    assert (found["pick"].author.nodes, found["pick"].items) == (("ask",), None)
    assert found["total"].author.source == "input"
    first = graph.get_state(
        {"configurable": {"thread_id": "t", "checkpoint_id": log.items[1].checkpoint_id}}
    )
    assert first.values["log"] == log.value[:5]


def test_blame_follows_messages_that_are_replaced_removed_and_echoed(saver):
    child = build("> reply", schema=MessagesState, reply=lambda s: {"messages": [said("c", "3")]})
    builder = build(
        "> answer team trim fix",
        schema=MessagesState,
        answer=lambda state: {"messages": [AIMessage("b", id="2"), said("x", "4")]},
        team=child.compile(),
        trim=lambda state: {"messages": [RemoveMessage("4")]},
        fix=lambda state: {"messages": [AIMessage("B", id="2")]},
    )
    builder.compile(saver).invoke({"messages": ["a"]}, THREAD)
    assert labels(blame(saver, "t")["messages"]) == ["input", "fix", "team"]
    [namespace] = {header.namespace for header in saver.list_headers(THREAD)} - {""}
    inner = blame(saver, "t", namespace=namespace)["messages"]
    assert labels(inner) == ["input", "input", "input", "reply"]


def spliced(items, edit):
    start, count, new = edit
    return items[:start] + new + items[start + count :]


class Edited(TypedDict):
    items: Annotated[list, spliced]
    step: int


@pytest.mark.parametrize("padding", [0, 200])
def test_blame_agrees_with_items_that_name_their_step(saver, padding):
    rng = random.Random(padding)

    def edit(state):
        step, size = state["step"] + 1, len(state["items"])
        start = rng.choice([0, size, size, rng.randint(0, size)])
        new = [{"step": step, "n": n, "pad": "x" * padding} for n in range(rng.randint(0, 3))]
        change = (
            Overwrite(state["items"][1:]) if step % 97 == 0 else (start, rng.randint(0, 1), new)
        )
        return {"step": step, "items": change}

    builder = build("> edit", schema=Edited, edit=edit)
    builder.add_conditional_edges("edit", lambda state: "edit" if state["step"] < 400 else END)
    result = builder.compile(saver).invoke({"step": 0}, THREAD)
    found = blame(saver, "t", "items")["items"]
    assert found.value == result["items"] and len(found.value) > 300
    assert [author.step for author in found.items] == [item["step"] for item in found.value]


def test_blame_tells_equal_items_apart(saver):
    window = lambda state: {"value": [*state["value"], "ab"[len(state["value"]) % 2]]}  # noqa: E731
    shift = lambda state: {"value": [*state["value"][1:], "a"]}  # noqa: E731
    graph = build(
        "> w x y z shift", schema=Box, w=window, x=window, y=window, z=window, shift=shift
    )
    graph.compile(saver).invoke({"value": []}, THREAD)
    found = blame(saver, "t")["value"]
    assert (found.value, labels(found)) == (list("baba"), ["x", "y", "z", "shift"])


def test_blame_admits_what_was_not_stored(saver):
    graph = build("> a b").compile(saver)
    graph.invoke({"log": []}, THREAD, durability="exit")
    graph.invoke({"log": []}, THREAD)
    assert labels(blame(saver, "t")["log"]) == ["unknown", "unknown", "a", "b"]
    saver.prune(["t"], keep=2)
    assert labels(blame(saver, "t")["log"]) == ["unknown", "unknown", "unknown", "b"]


def test_what_is_not_there_is_named(saver):
    build("> a").compile(saver).invoke({"total": 1}, THREAD)
    with pytest.raises(ValueError, match=r"no key 'totle'. Did you mean 'total'"):
        blame(saver, "t", "totle")
    with pytest.raises(CheckpointNotFoundError, match="'u' has no checkpoints"):
        blame(saver, "u")
    with pytest.raises(CheckpointNotFoundError, match="no checkpoint 'x'"):
        blame(saver, "t", checkpoint_id="x")
    with pytest.raises(CheckpointNotFoundError, match="no checkpoint 'x'"):
        diff(saver, "t", None, "x")
    with pytest.raises(TypeError, match="own savers"):
        blame(BaseCheckpointSaver(), "t")
