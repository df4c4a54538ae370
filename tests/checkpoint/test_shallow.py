"""The Postgres savers that keep no history."""

from importlib import import_module

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.interchange import export_threads
from stepgraph.checkpoint.postgres import ShallowPostgresSaver
from stepgraph.checkpoint.postgres.aio import AsyncShallowPostgresSaver
from stepgraph.errors import StorageError
from stepgraph.types import Command
from tests.checkpoint.driver import config


def interview(package, saver):
    """Each turn asks a question from inside a subgraph."""
    graphs, ask = import_module(f"{package}.graph"), import_module(f"{package}.types").interrupt

    def around(node):
        return graphs.StateGraph(graphs.MessagesState).add_node("n", node).set_entry_point("n")

    return around(around(lambda state: {"messages": [ask("Why?")]}).compile()).compile(saver)


def texts(state):
    return [message.content for message in state["messages"]]


async def test_history_is_the_latest_checkpoint_and_storage_does_not_grow_with_it(postgres_url):
    async with AsyncShallowPostgresSaver.from_conn_string(postgres_url) as saver:
        graph, counts = interview("stepgraph", saver), []
        for turn in "abc":
            await graph.ainvoke({"messages": [turn]}, config())
            state = await graph.ainvoke(Command(resume=turn.upper()), config())
            counts.append(len(saver.list_headers(config())))
        [only] = [each async for each in graph.aget_state_history(config())]
        assert texts(only.values) == texts(state) == list("aAbBcC")
        assert counts == [2, 2, 2]
        assert list(graph.get_state_history(config(), before=only.config)) == []
        assert list(graph.get_state_history(config(), filter={"source": "input"})) == []


@pytest.mark.filterwarnings("ignore:ShallowPostgresSaver is deprecated")
def test_a_thread_that_langgraphs_shallow_saver_paused_goes_on(postgres_url):
    theirs = import_module("langgraph.checkpoint.postgres").ShallowPostgresSaver
    with theirs.from_conn_string(postgres_url) as saver:
        saver.setup()
        interview("langgraph", saver).invoke({"messages": ["a"]}, config())
    with ShallowPostgresSaver.from_conn_string(postgres_url) as saver:
        graph = interview("stepgraph", saver)
        assert texts(graph.invoke(Command(resume="A"), config())) == ["a", "A"]
        assert "__interrupt__" in graph.invoke({"messages": ["b"]}, config("new"))
    with open_saver(postgres_url) as saver, pytest.raises(StorageError, match="shallow"):
        export_threads(saver, postgres_url)
