"""`RemoteGraph`, beside LangGraph's own, against our server."""

import inspect
import operator
import re
from typing import Annotated
from uuid import uuid4

import pytest
from langgraph.pregel.remote import RemoteGraph as TheirRemoteGraph
from langgraph.types import Command as TheirCommand
from typing_extensions import TypedDict

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.pregel.remote import RemoteException, RemoteGraph
from stepgraph.testing import MockClock
from stepgraph.types import Command, Send, interrupt
from tests.server.harness import until

HI = {"messages": [{"role": "user", "content": "hi", "id": "1"}]}


@pytest.fixture(scope="module")
def sdk(dev):
    with dev.client() as client:
        yield client


@pytest.fixture
def remote(sdk):
    return lambda name: RemoteGraph(name, sync_client=sdk)


def new_thread():
    return {"configurable": {"thread_id": str(uuid4())}}


def without_ids(value):
    return re.sub(r"[0-9a-f-]{32,}|[0-9]{13}-[0-9]+|20[0-9]{2}-[0-9T:.+-]+", "*", repr(value))


def test_the_methods_take_langgraphs_arguments():
    for name, theirs in vars(TheirRemoteGraph).items():
        if inspect.isfunction(theirs) and not re.match("_[a-z]|.*(events|invoke)", name):
            ours = inspect.signature(getattr(RemoteGraph, name))
            assert list(ours.parameters) == list(inspect.signature(theirs).parameters), name


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", [None, "values", ["messages", "custom", "updates"]], ids=str)
def test_chunks_are_langgraphs(sdk, mode, subgraphs, version):
    def chunks(kind):
        options = {"stream_mode": mode, "subgraphs": subgraphs, "version": version}
        return [
            list(kind(name, sync_client=sdk).stream(given, new_thread(), **options))
            for name, given in (("chat", HI), ("approval", {"order": "A"}))
        ]

    assert without_ids(chunks(RemoteGraph)) == without_ids(chunks(TheirRemoteGraph))


def test_threads_and_drawings_are_langgraphs(sdk):
    def story(kind, command):
        graph, config = kind("approval", sync_client=sdk), new_thread()
        yield graph.invoke({"order": "A"}, config, version="v2")
        yield graph.get_state(config)
        yield graph.invoke(command(resume="yes"), config)
        yield graph.update_state(config, {"log": ["edit"]}, "pay")
        yield (history := list(graph.get_state_history(config, limit=3)))
        yield list(graph.get_state_history(config, before=history[1].config, filter={"step": 0}))
        yield graph.get_graph().to_json()

    theirs = list(story(TheirRemoteGraph, TheirCommand))
    assert without_ids(list(story(RemoteGraph, Command))) == without_ids(theirs)


def test_a_failure_is_raised(remote):
    with pytest.raises(RemoteException) as raised:
        remote("echo").invoke({"text": "boom"})
    assert raised.value.args == ({"error": "ValueError", "message": "boom requested"},)


def test_the_plain_part_of_a_config_is_sent(remote):
    graph = remote("mirror").with_config(configurable={"bound": 1})
    config = {"configurable": {"given": "x", "socket": object()}}
    seen = graph.invoke({}, config, context={"model": "large"})["seen"]
    assert seen["configurable"].items() >= {"bound": 1, "given": "x"}.items()
    assert seen["model"] == "large"


def test_a_past_checkpoint_and_a_send_are_passed_on(remote):
    graph, config = remote("echo"), new_thread()
    graph.invoke({"text": "a"}, config)
    past = list(graph.get_state_history(config))[1].config
    graph.invoke({"text": "b"}, config)
    assert graph.invoke(None, past)["out"] == "A"
    assert graph.invoke(Command(goto=Send("shout", {"text": "c"})), config)["out"] == "C"


class State(TypedDict, total=False):
    order: str
    folder: str
    kind: str
    seconds: float
    messages: list
    log: Annotated[list, operator.add]


def around(node):
    return StateGraph(State).add_node("far", node).add_edge(START, "far").compile(InMemorySaver())


def test_as_a_node_its_questions_and_their_answers_pass_through(remote):
    graph, config = around(remote("twice")), new_thread()
    [first] = graph.invoke({"order": "A"}, config)["__interrupt__"]
    assert first.value == {"order": "A"}
    assert graph.get_state(config, subgraphs=True).tasks[0].state.next == ("ask",)
    assert graph.invoke(None, config)["__interrupt__"] == [first]
    [second] = graph.invoke(Command(resume="yes"), config)["__interrupt__"]
    assert second.value == "sure?"
    assert graph.invoke(Command(resume={second.id: "sure"}), config)["log"] == ["yes", "sure"]
    [again] = graph.invoke({"order": "B"}, config)["__interrupt__"]
    assert again.value == {"order": "B"}


def test_as_a_node_its_deadline_is_left_to_its_own_server(remote):
    graph, config = around(remote("waits")), new_thread()
    with MockClock() as clock:  # The server's clock does not move.
        graph.invoke({"kind": "question", "seconds": 3600}, config)
        for seconds in (4000, 1):
            clock.advance(seconds)
            assert graph.resume_due(config)
            assert [each.kind for each in graph.get_state(config).interrupts] == ["sleep"]


def test_as_a_node_it_goes_on_once_its_own_server_has_woken_it(remote, sdk):
    graph, config = around(remote("waits")), new_thread()
    graph.invoke({"kind": "question", "seconds": 0}, config)
    until(lambda: sdk.threads.get(config["configurable"]["thread_id"])["status"] == "idle")
    assert graph.resume_due(config)
    assert graph.get_state(config).values["log"][0] == "no"


def test_as_a_node_it_gets_the_callers_events(remote):
    graph, config = around(remote("waits")), new_thread()
    graph.invoke({"kind": "event"}, config)
    for amount in (1, 2):
        graph.send_event(config, "paid", amount)
    graph.resume_due(config)
    assert graph.get_state(config).values["log"][0] == [1, 2]


async def test_parallel_questions_pass_through_asynchronously(dev):
    async with dev.async_client() as client:
        graph, config = around(RemoteGraph("both", client=client)), new_thread()
        a, b = (await graph.ainvoke({}, config))["__interrupt__"]
        assert (await graph.ainvoke(Command(resume={b.id: "b"}), config))["__interrupt__"] == [a]
        assert (await graph.ainvoke(Command(resume="a"), config))["log"] == ["a", "b"]


def test_a_node_that_runs_again_does_not_repeat_the_remote_work(remote, folder):
    def node(state, config):
        paid = remote("approval").invoke(state, config)
        return {"log": [*paid["log"], interrupt("thanks?")]}

    graph, config = around(node), new_thread()
    graph.invoke(folder.order("A"), config)
    graph.invoke(Command(resume="yes"), config)
    assert graph.invoke(Command(resume="thanks"), config)["log"] == ["yes", "paid", "thanks"]
    assert folder.effects == ["paid A"]


def test_a_node_that_has_not_run_has_an_empty_state(remote):
    graph, config = around(remote("approval")), new_thread()
    graph.invoke({"order": "A"}, config, interrupt_before=["far"])
    assert graph.get_state(config, subgraphs=True).tasks[0].state.values == {}
    assert graph.invoke(None, config)["__interrupt__"][0].value == {"order": "A"}


def test_as_a_node_its_chunks_reach_the_stream_around_it(remote):
    graph = around(remote("chat"))
    chunks = list(
        graph.stream(HI, new_thread(), stream_mode=["custom", "messages"], subgraphs=True)
    )
    assert without_ids(chunks[0]) == "(('far:*', 'triage:*'), 'custom', 'classifying')"
    assert "".join(data[0]["content"] for _, _, data in chunks[1:]) == "How can I help?"
    assert "far:answer" in graph.get_graph(xray=True).nodes


def test_a_served_graph_may_call_another_but_not_on_its_own_thread(dev, sdk):
    config = {"configurable": {"url": dev.url, "far_thread": str(uuid4())}}
    options = {"config": config, "stream_mode": "messages", "stream_subgraphs": True}
    parts = list(sdk.runs.stream(None, "relay", input=HI, **options))
    grown = [part.data[0] for part in parts if part.event.startswith("messages/partial|far:")]
    assert (grown[-1]["content"], parts[-1].event) == ("How can I help?", "end")
    del config["configurable"]["far_thread"]
    with pytest.raises(Exception, match="would wait for itself"):
        sdk.runs.wait(None, "relay", input=HI, config=config)
