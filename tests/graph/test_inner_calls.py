"""Graphs and `@task`s that a node calls: what is streamed, and what a retry or a cache reuses."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from stepgraph.cache.memory import InMemoryCache
from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import NodeError
from stepgraph.func import task
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.types import CachePolicy, Command, RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "outer"}}
RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)


def single(node, *, checkpointer=None, cache=None, **options):
    builder = StateGraph(MessagesState).add_node("work", node, **options)
    return builder.add_edge(START, "work").compile(checkpointer, cache=cache)


def texts(graph, input, **options):
    chunks = graph.stream(input, THREAD, stream_mode="messages", version="v2", **options)
    return [chunk["data"][0].content for chunk in chunks]


def ask_model(state):
    return {"messages": GenericFakeChatModel(messages=iter(["tokens"])).invoke("go")}


@pytest.mark.parametrize(("subgraphs", "inner_texts"), [(False, []), (True, ["tokens", "whole"])])
def test_a_graph_on_its_own_thread_is_streamed_only_with_subgraphs(subgraphs, inner_texts):
    inner = single(lambda state: {"messages": [ask_model(state)["messages"], AIMessage("whole")]})

    def work(state):
        inner.invoke({"messages": []}, {"configurable": {"thread_id": "inner"}})
        return {"messages": AIMessage("outer")}

    assert texts(single(work), {"messages": []}, subgraphs=subgraphs) == [*inner_texts, "outer"]


def test_every_message_in_a_list_of_updates_is_streamed():
    updates = [{"messages": [AIMessage("one")]}, Command(update={"messages": [AIMessage("two")]})]
    assert texts(single(lambda state: updates), {"messages": []}) == ["one", "two"]


@pytest.mark.parametrize("kind", ["graph", "stateful graph", "task"])
@pytest.mark.parametrize(("prompts", "expected"), [("aa", ["a"]), ("ab", ["a", "b"])])
def test_a_retry_reuses_a_call_only_if_its_input_is_the_same(kind, prompts, expected, durability):
    asked, left = [], list(prompts)

    def reply(prompt):
        asked.append(prompt)
        return f"reply to {prompt}"

    inner = single(
        lambda state: {"messages": reply(state["messages"][-1].content)},
        checkpointer=True if kind == "stateful graph" else None,
    )

    def work(state):
        prompt = left.pop(0)
        if kind == "task":
            answer = task(reply)(prompt).result()
        else:
            answer = inner.invoke({"messages": [prompt]})["messages"][-1].content
        if left:
            raise ValueError("try again")
        return {"messages": answer}

    graph = single(work, retry_policy=RETRY, checkpointer=InMemorySaver())
    result = graph.invoke({"messages": []}, THREAD, durability=durability)
    assert (asked, result["messages"][-1].content) == (expected, f"reply to {prompts[-1]}")


@pytest.mark.parametrize(
    ("node", "copies"),
    [
        (ask_model, 2),
        (lambda state: {"messages": [AIMessage("tokens")]}, 2),
        (lambda state: {"messages": [("ai", "tokens")]}, 2),
        (lambda state: {"messages": [{"role": "ai", "content": "tokens"}]}, 2),
        (lambda state: {"messages": [AIMessage("tokens", id="fixed")]}, 1),
    ],
)
def test_a_cache_hit_adds_its_message_as_a_fresh_reply_would(node, copies):
    policy = CachePolicy(key_func=lambda state: "always the same")
    graph = single(node, cache_policy=policy, cache=InMemoryCache(), checkpointer=InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    [hit] = graph.stream({"messages": []}, THREAD, stream_mode="updates")
    assert hit["__metadata__"] == {"cached": True}
    assert [m.content for m in graph.get_state(THREAD).values["messages"]] == ["tokens"] * copies


def test_a_cache_hit_is_streamed():
    graph = single(ask_model, cache_policy=CachePolicy(), cache=InMemoryCache())
    assert [texts(graph, {"messages": []}) for _ in range(2)] == [["tokens"], ["tokens"]]


def test_a_handler_that_fails_or_pauses_still_gets_the_first_error():
    seen = []

    def work(state):
        raise ValueError("first")

    def recover(state, error: NodeError):
        seen.append(repr(error.error))
        if len(seen) == 1:
            raise OSError("second")
        return {"messages": interrupt("go on?")}

    graph = single(work, error_handler=recover, checkpointer=InMemorySaver())
    with pytest.raises(OSError, match="second"):
        graph.invoke({"messages": []}, THREAD)
    graph.invoke(None, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    assert seen == ["ValueError('first')"] * 3


@pytest.mark.parametrize(("pauses", "namespaces"), [(False, 1), (True, 2)])
def test_on_exit_a_finished_subgraph_is_stored_only_if_its_caller_is_unfinished(pauses, namespaces):
    runs, saver = [], InMemorySaver()
    inner = single(lambda state: runs.append(1) or {"messages": "inner"})

    def work(state):
        messages = inner.invoke({"messages": []})["messages"]
        messages.append(AIMessage("added"))
        return {"messages": [*messages, interrupt("?") if pauses else "yes"]}

    graph = single(work, checkpointer=saver)
    result = graph.invoke({"messages": []}, THREAD, durability="exit")
    assert len({c.config["configurable"]["checkpoint_ns"] for c in saver.list(None)}) == namespaces
    if pauses:
        result = graph.invoke(Command(resume="yes"), THREAD, durability="exit")
    assert (runs, [m.content for m in result["messages"]]) == ([1], ["inner", "added", "yes"])


def test_on_exit_a_thread_with_a_delta_channel_can_be_forked_before_its_first_input():
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(lambda old, writes: old + writes[0])]

    builder = StateGraph(State).add_node("work", lambda state: {"log": ["done"]})
    graph = builder.add_edge(START, "work").compile(InMemorySaver())
    graph.invoke({"log": ["first"]}, THREAD, durability="exit")
    latest, origin = graph.get_state_history(THREAD)
    assert (latest.metadata["step"], origin.values) == (1, {"log": []})
    assert graph.invoke({"log": ["other"]}, origin.config) == {"log": ["other", "done"]}
