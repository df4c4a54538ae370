import itertools
import json
from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum

import pytest
from langchain_core.messages import AIMessage, BaseMessage
from langgraph_sdk.schema import ThreadState, ThreadTask
from pydantic import BaseModel, SecretStr

from stepgraph._json import dumps, jsonable
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.loading import load_graph
from stepgraph.types import Interrupt, Send
from tests.cli.harness import GRAPHS


@dataclass
class Box:
    content: object


class Chat(BaseModel):
    messages: list[BaseMessage]


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Box(Interrupt("Why?", "a1")), {"content": {"value": "Why?", "id": "a1"}}),
        (Send("node", {1}), {"node": "node", "input": [1]}),
        (namedtuple("Point", "x y")(1, deque([2])), {"x": 1, "y": [2]}),
        (Enum("Colour", {"RED": "red"}).RED, "red"),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00+00:00"),
        (
            [timedelta(minutes=1), Decimal("1.10"), b"\xff", float("nan")],
            [60, "1.10", "/w==", None],
        ),
        (KeyError("k"), {"error": "KeyError", "message": "'k'"}),
        (SecretStr("hunter2"), "**********"),
        ({1: 2, (3, 4): 2**70, None: "\ud800"}, {"1": 2, "[3,4]": 2**70, "null": "?"}),
        (Box(LOOP), {"content": ["..."]}),
        (itertools.count(), "count(0)"),
    ],
)
def test_any_value_becomes_strict_json(value, expected):
    assert json.loads(dumps(value), parse_constant=pytest.fail) == expected


def test_depth_is_cut_short():
    nested = []
    for _ in range(5000):
        nested = [nested]
    assert dumps(nested) == b"[" * 200 + b'"..."' + b"]" * 200


def test_a_message_keeps_the_fields_of_its_own_class():
    message = AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}])
    assert jsonable(Chat(messages=[message])) == {"messages": [message.model_dump()]}


def test_a_snapshot_has_the_keys_that_the_sdk_declares(workspace):
    graph = load_graph(f"{GRAPHS}:interview").copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({}, config)
    state = jsonable(graph.get_state(config, subgraphs=True))
    [task] = state["tasks"]
    assert state.keys() == task["state"].keys() == ThreadState.__annotations__.keys()
    assert task.keys() >= ThreadTask.__annotations__.keys()
    assert task["state"]["checkpoint"]["checkpoint_ns"] == f"inner:{task['id']}"
