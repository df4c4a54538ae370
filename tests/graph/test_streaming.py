"""Stream modes, their shapes, and when their chunks arrive."""

import asyncio
import threading
from contextlib import aclosing

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from stepgraph.config import get_stream_writer
from stepgraph.constants import TAG_NOSTREAM
from stepgraph.graph import MessagesState
from stepgraph.types import Command, GraphOutput
from tests.graph.kit import PATIENCE, THREAD, Counted, asks, chain, names, only, saved


def reports(state):
    get_stream_writer()("working")
    return {"log": ["b"]}


def model(*lines):
    return GenericFakeChatModel(messages=iter(lines))


def test_the_default_mode_is_updates_and_a_silent_node_gives_none(run):
    graph = chain("a", quiet=lambda state: None).compile()
    assert run.stream(graph, {}) == [{"a": {"log": ["a"]}}, {"quiet": None}]


def test_several_modes_interleave(run):
    graph = chain("a", b=reports).compile()
    assert run.stream(graph, {"log": []}, stream_mode=["values", "updates", "custom"]) == [
        ("values", {"log": []}),
        ("updates", {"a": {"log": ["a"]}}),
        ("values", {"log": ["a"]}),
        ("custom", "working"),
        ("updates", {"b": {"log": ["b"]}}),
        ("values", {"log": ["a", "b"]}),
    ]


def test_invoke_collects_the_chunks_of_any_other_mode(run):
    assert run(only(reports).compile(), {}, stream_mode="custom") == ["working"]


def test_output_keys_narrow_the_values(run):
    graph = chain("a").compile()
    assert run(graph, {"value": 1}, output_keys="log") == ["a"]
    assert run(graph, {"value": 1}, output_keys=["value"]) == {"value": 1}


def test_print_mode_prints_without_changing_the_result(run, capsys):
    assert run(chain("a").compile(), {}, print_mode="updates") == {"log": ["a"]}
    assert "{'a': {'log': ['a']}}" in capsys.readouterr().out


def test_tasks_come_as_a_start_and_a_result(run):
    start, end = run.stream(chain("a").compile(), {"log": ["in"]}, stream_mode="tasks")
    assert (start["name"], start["input"]) == ("a", {"log": ["in"]})
    assert start["triggers"] == ("branch:to:a",)
    result = {"log": ["a"]}
    assert end == {
        "id": start["id"],
        "name": "a",
        "error": None,
        "result": result,
        "interrupts": [],
    }


def test_checkpoint_chunks_are_the_history(run):
    graph = saved(chain("a", "b"))
    chunks = run.stream(graph, {"log": ["in"]}, stream_mode="checkpoints")
    assert [(c["config"], c["values"], tuple(c["next"]), c["metadata"]) for c in chunks] == [
        (each.config, each.values, each.next, each.metadata) for each in run.history(graph)[::-1]
    ]


def test_debug_wraps_both_with_their_step(run):
    chunks = run.stream(saved(chain("a")), {}, stream_mode="debug")
    assert [(chunk["step"], chunk["type"]) for chunk in chunks] == [
        (-1, "checkpoint"),
        (0, "checkpoint"),
        (1, "task"),
        (1, "task_result"),
        (1, "checkpoint"),
    ]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_chunk_arrives_while_its_node_still_runs(run, is_nested):
    received = threading.Event()

    def node(state, writer):
        writer("ping")
        writer(received.wait(PATIENCE))

    def take(chunk):
        received.set()
        chunks.append(chunk[1] if is_nested else chunk)

    graph, chunks = only(only(node).compile() if is_nested else node).compile(), []
    run.each(take, graph, "stream", {}, stream_mode="custom", subgraphs=is_nested)
    assert chunks == ["ping", True]


def test_chunks_sent_before_a_failure_still_arrive(run):
    def node(state, writer):
        writer("last words")
        raise OSError("down")

    chunks = []
    with pytest.raises(OSError, match="down"):
        run.each(chunks.append, only(node).compile(), "stream", {}, stream_mode="custom")
    assert chunks == ["last words"]


def test_tokens_stream_from_a_plain_invoke_with_their_node(run):
    speaker = model("one two")
    graph = chain(talk=lambda s: {"messages": speaker.invoke("hi")}, schema=MessagesState).compile()
    chunks = run.stream(graph, {"messages": []}, stream_mode="messages")
    assert [token.content for token, _ in chunks] == ["one", " ", "two"]
    assert {metadata["langgraph_node"] for _, metadata in chunks} == {"talk"}


async def test_tokens_stream_from_an_async_node():
    async def talk(state):
        return {"messages": await model("one two").ainvoke("hi")}

    chunks = chain(talk=talk, schema=MessagesState).compile().astream({}, stream_mode="messages")
    assert [token.content async for token, _ in chunks] == ["one", " ", "two"]


def test_each_new_message_streams_once_and_old_or_muted_ones_never(run):
    def talk(state):
        model("aside").with_config(tags=[TAG_NOSTREAM]).invoke("hi")
        return {"messages": [model("said").invoke("hi"), AIMessage("x"), AIMessage("y")]}

    child = chain(talk=talk, schema=MessagesState).compile()
    graph, past = saved(chain(child=child, schema=MessagesState)), [HumanMessage("old")]
    chunks = run.stream(graph, {"messages": past}, stream_mode="messages", subgraphs=True)
    assert [message.content for _, (message, _) in chunks] == ["said", "x", "y"]
    stored = run.state(graph).values["messages"]
    assert [message.id for _, (message, _) in chunks] == [message.id for message in stored[1:]]


def test_subgraph_chunks_come_only_when_asked_for_and_carry_their_namespace(run):
    graph = chain(outer=chain(middle=chain(b=reports).compile()).compile()).compile()
    modes = ["updates", "custom"]
    assert run.stream(graph, {}, stream_mode=modes) == [("updates", {"outer": {"log": ["b"]}})]
    chunks = run.stream(graph, {}, stream_mode=modes, subgraphs=True)
    assert [(names(ns), mode, data) for ns, mode, data in chunks] == [
        (("outer", "middle"), "custom", "working"),
        (("outer", "middle"), "updates", {"b": {"log": ["b"]}}),
        (("outer",), "updates", {"middle": {"log": ["b"]}}),
        ((), "updates", {"outer": {"log": ["b"]}}),
    ]


def test_a_pause_is_the_last_chunk(run):
    graph = saved(chain("a", ask=asks("q")))
    *_, (_, update), (_, values) = run.stream(graph, {}, stream_mode=["updates", "values"])
    pending = run.state(graph).interrupts
    assert update == {"__interrupt__": pending}
    assert values == {"log": ["a"], "__interrupt__": pending}


def test_leaving_a_stream_stops_the_run_where_it_can_go_on(durability):
    later = Counted("b")
    graph = saved(chain("a", b=later))
    chunks = graph.stream({}, THREAD, durability=durability)
    assert next(chunks) == {"a": {"log": ["a"]}}
    chunks.close()
    assert later.calls == 0
    assert graph.invoke(None, THREAD) == {"log": ["a", "b"]}


def test_a_node_in_flight_when_its_stream_is_left_is_not_repeated(durability):
    work = Counted("x")
    graph = saved(only(lambda state, writer: writer("started") or work(state)))
    chunks = graph.stream({}, THREAD, stream_mode="custom", durability=durability)
    assert next(chunks) == "started"
    chunks.close()
    assert (graph.invoke(None, THREAD), work.calls) == ({"log": ["x"]}, 1)


async def test_leaving_an_async_stream_cancels_its_node():
    has_stopped = asyncio.Event()

    async def node(state, writer):
        writer("started")
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            has_stopped.set()

    async with aclosing(only(node).compile().astream({}, stream_mode="custom")) as chunks:
        assert await anext(chunks) == "started"
    assert has_stopped.is_set()


def test_v2_parts_have_one_shape(run):
    graph = only(reports).compile()
    assert run.stream(graph, {"log": []}, stream_mode=["custom", "values"], version="v2") == [
        {"type": "values", "ns": (), "data": {"log": []}, "interrupts": ()},
        {"type": "custom", "ns": (), "data": "working"},
        {"type": "values", "ns": (), "data": {"log": ["b"]}, "interrupts": ()},
    ]


def test_a_v2_result_keeps_questions_apart_from_the_state(run):
    graph = saved(chain("a", ask=asks("q")))
    paused = run(graph, {}, version="v2")
    assert (paused.value, paused.interrupts) == ({"log": ["a"]}, run.state(graph).interrupts)
    assert run(graph, Command(resume=1), version="v2") == GraphOutput({"log": ["a", "q=1"]})


def test_v2_values_are_instances_of_the_schema(run):
    class Count(BaseModel):
        n: int

    graph = chain(add=lambda count: {"n": count.n + 1}, schema=Count).compile()
    assert run(graph, {"n": 1}, version="v2").value == Count(n=2)
    parts = run.stream(graph, {"n": 1}, stream_mode="values", version="v2")
    assert [part["data"] for part in parts] == [Count(n=1), Count(n=2)]


async def test_astream_events_reports_the_graph_its_nodes_and_their_tokens():
    async def talk(state):
        return {"log": [(await model("hi").ainvoke("hello")).content]}

    graph = chain(talk=talk).compile(name="Main")
    events = [event async for event in graph.astream_events({}, version="v2")]
    assert [(event["event"], event["name"]) for event in events] == [
        ("on_chain_start", "Main"),
        ("on_chain_start", "talk"),
        ("on_chat_model_start", "GenericFakeChatModel"),
        ("on_chat_model_stream", "GenericFakeChatModel"),
        ("on_chat_model_end", "GenericFakeChatModel"),
        ("on_chain_stream", "talk"),
        ("on_chain_end", "talk"),
        ("on_chain_stream", "Main"),
        ("on_chain_end", "Main"),
    ]
    assert events[3]["metadata"]["langgraph_node"] == "talk"
    assert events[-1]["data"]["output"] == {"log": ["hi"]}
