from typing import Annotated
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage

from stepgraph.graph import START, MessageGraph, MessagesState, StateGraph
from stepgraph.graph.message import input_message_id, push_message
from stepgraph.graph.ui import delete_ui_message, push_ui_message, ui_message_reducer
from stepgraph.warnings import LangGraphDeprecatedSinceV10


class Screen(MessagesState):
    ui: Annotated[list, ui_message_reducer]


def graph_of(node):
    return StateGraph(Screen).add_node("node", node).add_edge(START, "node").compile()


def test_a_pushed_message_is_streamed_once_and_saved():
    def node(state):
        push_message(AIMessage("aside", id="1"), state_key=None)
        return {"messages": [push_message(AIMessage("kept", id="2"))]}

    chunks = list(graph_of(node).stream({"messages": []}, stream_mode=["messages", "values"]))
    assert [data[0].content for mode, data in chunks if mode == "messages"] == ["aside", "kept"]
    assert [m.content for m in chunks[-1][1]["messages"]] == ["kept"]


def test_a_pushed_message_needs_an_id():
    with pytest.raises(ValueError, match="with an id"):
        graph_of(lambda state: push_message("hello")).invoke({"messages": []})


def test_input_messages_get_ids_that_follow_from_the_run_id():
    run_id = str(uuid4())
    config = {"configurable": {"run_id": run_id}}
    out = graph_of(lambda state: None).invoke({"messages": ["a", ("ai", "b")]}, config)
    assert [m.id for m in out["messages"]] == [
        input_message_id(run_id, "messages", index) for index in (0, 1)
    ]


def test_ui_messages_are_streamed_merged_and_removed():
    def node(state):
        push_ui_message("chart", {"title": "Sales", "rows": 0}, id="c")
        push_ui_message("spinner", {}, id="s")
        push_ui_message("chart", {"rows": 3}, id="c", merge=True, message=AIMessage("", id="m"))
        delete_ui_message("s")

    chunks = list(graph_of(node).stream({"messages": []}, stream_mode=["custom", "values"]))
    assert [data["id"] for mode, data in chunks if mode == "custom"] == ["c", "s", "c", "s"]
    [chart] = chunks[-1][1]["ui"]
    assert chart["props"] == {"title": "Sales", "rows": 3}
    assert chart["metadata"]["message_id"] == "m"


def test_message_graph_still_runs():
    with pytest.warns(LangGraphDeprecatedSinceV10):
        builder = MessageGraph()
    builder.add_node("echo", lambda messages: ("ai", messages[-1].content.upper()))
    out = builder.add_edge(START, "echo").compile().invoke("hi")
    assert [m.content for m in out] == ["hi", "HI"]
