"""What tracers and `astream_events` are told of chains, tasks and trace policies."""

import asyncio
import itertools
import re
from functools import partial
from typing import TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import END, START, StateGraph
from stepgraph.pregel import Pregel
from stepgraph.types import Command, TracePolicy, interrupt
from stepgraph.utils.runnable import RunnableCallable


class State(TypedDict):
    text: str


def only(node, **options):
    return StateGraph(State).add_node("node", node, **options).add_edge(START, "node").compile()


def traced(graph, input):
    collector = RunCollectorCallbackHandler()
    result = graph.invoke(input, {"callbacks": [collector]})
    return result, collector.traced_runs[0].child_runs[0]


def chain():
    model = GenericFakeChatModel(messages=iter(["two words"]))
    question = RunnableLambda(lambda state: state["text"], name="question")
    return (
        question
        | model
        | StrOutputParser()
        | RunnableLambda(lambda text: {"text": text}, name="put")
    )


def test_the_steps_of_a_chain_hang_directly_below_its_node():
    result, node = traced(only(chain()), {"text": "?"})
    assert result == {"text": "two words"}
    assert [(run.name, run.tags) for run in node.child_runs] == [
        ("question", ["seq:step:1"]),
        ("GenericFakeChatModel", ["seq:step:2"]),
        ("StrOutputParser", ["seq:step:3"]),
        ("put", ["seq:step:4"]),
    ]


async def test_the_parser_of_a_chain_streams_under_astream_events():
    events = [event async for event in only(chain()).astream_events({"text": "?"})]
    parsed = [event["data"]["chunk"] for event in events if event["event"] == "on_parser_stream"]
    assert parsed == ["two", " ", "words"]
    assert events[-1]["data"]["output"] == {"text": "two words"}


HIDING = TracePolicy(process_inputs=lambda _: {"in": "-"}, process_outputs=lambda _: {"out": "-"})


async def test_a_trace_policy_changes_the_trace_and_not_the_events():
    graph, collector = (
        only(lambda _: {"text": "b"}, trace_policy=HIDING),
        RunCollectorCallbackHandler(),
    )
    events = [e async for e in graph.astream_events({"text": "a"}, {"callbacks": [collector]})]
    [ended] = [e["data"] for e in events if (e["event"], e["name"]) == ("on_chain_end", "node")]
    assert ended == {"input": {"text": "a"}, "output": {"text": "b"}}
    [node] = collector.traced_runs[0].child_runs
    assert (node.inputs, node.outputs) == ({"in": "-"}, {"out": "-"})


def test_a_failing_trace_policy_is_logged_and_the_run_goes_on(caplog):
    graph = only(lambda _: {"text": "b"}, trace_policy=TracePolicy(process_inputs=lambda _: 1 / 0))
    result, node = traced(graph, {"text": "a"})
    assert (result, node.inputs) == ({"text": "b"}, {"text": "a"})
    assert "TracePolicy" in caplog.text


@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_model_in_a_nested_task_streams_under_its_graph(subgraphs):
    @task
    def ask():
        return GenericFakeChatModel(messages=iter(["word"])).invoke("?").content

    @entrypoint()
    def workflow(_):
        return task(lambda: ask().result())().result()

    parts = workflow.stream(1, stream_mode="messages", subgraphs=subgraphs, version="v2")
    assert [(part["ns"], part["data"][0].content) for part in parts] == [((), "word")]


@pytest.mark.parametrize(("trace", "names"), [(True, ["pick"]), (False, [])])
def test_a_router_has_a_run_unless_it_asks_for_none(trace, names):
    router = RunnableCallable(lambda state: END, name="pick", trace=trace)
    builder = StateGraph(State).add_node("node", lambda state: {}).add_edge(START, "node")
    _, node = traced(builder.add_conditional_edges("node", router).compile(), {"text": ""})
    assert [run.name for run in node.child_runs] == names


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("stream_mode", ["values", "updates"])
async def test_invoke_goes_through_a_stream_that_is_wrapped(monkeypatch, version, stream_mode):
    builder = StateGraph(State).add_node("write", lambda state: {"text": "draft"})
    builder.add_node("ask", lambda state: {"text": interrupt("ok?")}).add_edge("write", "ask")
    graph = builder.add_edge(START, "write").compile(InMemorySaver())
    threads = itertools.count()

    async def results():
        found = []
        for invoke in (partial(asyncio.to_thread, graph.invoke), graph.ainvoke):
            config = {"configurable": {"thread_id": next(threads)}}
            for input in ({"text": ""}, Command(resume="yes")):
                found.append(await invoke(input, config, version=version, stream_mode=stream_mode))
        return re.sub(r"id='\w+'", "", repr(found))

    expected, seen = await results(), []
    for name in ("stream", "astream"):

        def wrapper(*args, name=name, method=getattr(Pregel, name), **kwargs):  # noqa: B008
            seen.append(name)
            return method(*args, **kwargs)

        monkeypatch.setattr(Pregel, name, wrapper)
    assert await results() == expected
    assert seen == ["stream", "stream", "astream", "astream"]
