import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)
from langgraph.graph import message as oracle

from stepgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages, input_message_id

ids = st.sampled_from("abcde")
texts = st.sampled_from(["x", "y", "z"])
kept = st.one_of(
    st.builds(HumanMessage, texts, id=ids),
    st.builds(AIMessageChunk, texts, id=ids),
    st.builds(ChatMessage, texts, id=ids, role=st.just("critic")),
    st.fixed_dictionaries({"role": st.just("assistant"), "content": texts, "id": ids}),
)


def outcome(reducer, left, right):
    try:
        return reducer(left, right)
    except ValueError:
        return ValueError


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(kept, max_size=5), st.lists(kept | ids.map(RemoveMessage), max_size=4))
def test_merges_as_langgraph_does_and_leaves_its_arguments_alone(left, right):
    before = list(left), list(right)
    merged = outcome(add_messages, left, right)
    assert (left, right) == before
    assert merged is not left
    assert merged == outcome(oracle.add_messages, left, right)


def test_every_form_of_message_is_converted_and_given_an_id():
    merged = add_messages(HumanMessage("a"), ["b", ("ai", "c"), {"role": "user", "content": "d"}])
    assert [(m.type, m.content) for m in merged] == [
        ("human", "a"),
        ("human", "b"),
        ("ai", "c"),
        ("human", "d"),
    ]
    assert len({m.id for m in merged} - {None}) == 4


def test_what_follows_remove_all_is_still_merged_by_id():
    update = [
        AIMessage("dropped", id="0"),
        RemoveMessage(REMOVE_ALL_MESSAGES),
        AIMessage("draft", id="1"),
        AIMessage("final", id="1"),
        AIMessage("scratch", id="2"),
        RemoveMessage("2"),
    ]
    assert [m.content for m in add_messages([HumanMessage("old")], update)] == ["final"]


def test_removing_by_id_beside_remove_all_is_not_an_error():
    old = HumanMessage("old", id="0")
    assert add_messages([old], [RemoveMessage(REMOVE_ALL_MESSAGES), RemoveMessage("0")]) == []


def test_removing_an_unknown_message_names_its_id():
    with pytest.raises(ValueError, match="'ghost'"):
        add_messages([], RemoveMessage("ghost"))


def test_format_rewrites_content_blocks():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QQ"}}
    [message] = add_messages(format="langchain-openai")([], [HumanMessage([image])])
    assert message.content == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,QQ"}}
    ]


def test_formatted_messages_keep_their_ids_so_they_can_be_replaced():
    reducer = add_messages(format="langchain-openai")
    merged = reducer(reducer([], AIMessage("draft", id="1")), AIMessage("final", id="1"))
    assert [(m.id, m.content) for m in merged] == [("1", "final")]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="'klingon'"):
        add_messages([], [], format="klingon")
    with pytest.raises(ValueError, match="'right' is None"):
        add_messages([], None)


def test_input_ids_are_the_ones_langgraph_derives():
    run_id = "1ef4f797-8335-6428-8001-8a1503f9b875"
    assert input_message_id(run_id, "messages", 2) == oracle.input_message_id(run_id, "messages", 2)


def test_the_openai_format_changes_only_content_and_tool_calls():
    use = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "found"}
    asking = AIMessage([use], id="a", additional_kwargs={"card": 1}, response_metadata={"n": 2})
    failed = ToolMessage("no", id="b", tool_call_id="c0", status="error", artifact=[3])
    mixed = HumanMessage([{"type": "text", "text": "and"}, result], id="c", mood="calm")
    a, b, c, split = add_messages([asking, failed], [mixed], format="langchain-openai")
    assert (a.additional_kwargs, a.response_metadata) == ({"card": 1}, {"n": 2})
    assert (a.tool_calls[0]["name"], asking.content) == ("look", [use])
    assert (b, c.content, c.mood) == (failed, "and", "calm")
    assert (split.content, len({a.id, b.id, c.id, split.id})) == ("found", 4)
