import operator
from copy import deepcopy
from types import SimpleNamespace
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages

from stepgraph.cache.memory import InMemoryCache
from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, MessageGraph, MessagesState, StateGraph
from stepgraph.graph.message import input_message_id, push_message
from stepgraph.graph.ui import delete_ui_message, push_ui_message, ui_message_reducer
from stepgraph.types import CachePolicy, Overwrite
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


def test_an_overwrite_keeps_dicts_and_pairs_as_they_were_written():
    plain = [{"type": "human", "content": "a"}, ("ai", "b")]
    graph = graph_of(lambda state: {"messages": Overwrite([*deepcopy(plain), AIMessage("c")])})
    *kept, message = graph.invoke({"messages": ["old"]})["messages"]
    assert kept == plain
    assert message.id is not None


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


def test_messages_that_a_delta_reducer_makes_get_stable_ids():
    def extend(history, writes):
        return [*history, *convert_to_messages([item for write in writes for item in write])]

    class Chat(TypedDict):
        messages: Annotated[list, DeltaChannel(extend)]

    builder = StateGraph(Chat).add_node("idle", lambda _: {}).add_edge(START, "idle")
    graph, thread = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    result = graph.invoke({"messages": [("user", "a"), "b"]}, thread)
    ids = [message.id for message in graph.get_state(thread).values["messages"]]
    assert None not in ids and ids == [message.id for message in result["messages"]]


async def test_a_thread_can_be_read_through_a_wrapper_that_is_no_subclass():
    builder = StateGraph(MessagesState).add_node("idle", lambda _: {}).add_edge(START, "idle")
    graph, thread = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    graph.invoke({"messages": "hi"}, thread)
    methods = {
        name: getattr(graph.checkpointer, name) for name in ("aget_tuple", "get_next_version")
    }
    graph.checkpointer = SimpleNamespace(**methods)
    assert (await graph.aget_state(thread)).values["messages"][0].content == "hi"


class Log(TypedDict):
    log: Annotated[list, operator.add]
    last: AIMessage


def log_graph(node, **options):
    builder = StateGraph(Log).add_node("node", node, cache_policy=CachePolicy())
    return builder.add_edge(START, "node").compile(**options)


def question():
    return HumanMessage("q", id=None)  # Only recent releases of langchain-core make an id up.


def test_messages_in_keys_without_add_messages_are_left_as_they_are():
    reply = AIMessage("a", id=None)
    graph = log_graph(lambda _: {"log": [reply], "last": reply}, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    for state in graph.invoke({"log": [question()]}, thread), graph.get_state(thread).values:
        assert [message.id for message in (*state["log"], state["last"])] == [None, None, None]


def test_an_equal_message_hits_the_cache_and_each_reply_has_its_own_id():
    calls = []

    def node(state):
        calls.append(state)
        return {"log": [AIMessage("a", id="lc_generated")]}

    graph = log_graph(node, cache=InMemoryCache())
    ids = {graph.invoke({"log": [question()]})["log"][-1].id for _ in range(3)}
    assert len(calls) == 1
    assert len(ids - {None}) == 3


def test_a_returned_input_message_is_streamed_only_if_it_had_no_id():
    graph = log_graph(lambda state: state)
    chunks = graph.stream({"log": [AIMessage("old", id="1"), question()]}, stream_mode="messages")
    assert [message.content for message, _ in chunks] == ["q"]


@pytest.mark.parametrize("wrap", [list, Overwrite])
def test_messages_written_to_a_delta_channel_get_ids(wrap):
    def extend(history, writes):
        return [*history, *(item for write in writes for item in write)]

    class Chat(TypedDict):
        log: Annotated[list, DeltaChannel(extend)]

    builder = StateGraph(Chat).add_node("node", lambda _: {"log": wrap([1, question(), 2])})
    first, message, last = builder.add_edge(START, "node").compile().invoke({"log": []})["log"]
    assert (first, message.content, last) == (1, "q", 2)
    assert message.id is not None
