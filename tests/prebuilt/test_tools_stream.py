import pytest
from langchain_core.tools import tool

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, ToolRuntime
from stepgraph.types import interrupt
from tests.prebuilt.kit import THREAD, asking, call, needs_core

pytestmark = needs_core("1.2", "older versions do not give callbacks the id of a tool call")


def graph_of(node, **options):
    builder = StateGraph(MessagesState).add_node("node", node)
    return builder.add_edge(START, "node").compile(**options)


def outline(events):
    return [(e["event"], e["tool_call_id"], e.get("delta")) for e in events]


@tool
def count(to: int, runtime: ToolRuntime) -> str:
    """Count aloud."""
    for n in range(to):
        runtime.emit_output_delta(n)
    return "counted"


def test_each_call_streams_its_start_deltas_and_end():
    input = {"messages": [asking(call("count", "a", to=2), call("count", "b", to=1))]}
    events = list(graph_of(ToolNode([count])).stream(input, stream_mode="tools"))
    start, *deltas, end = (event for event in events if event["tool_call_id"] == "a")
    assert start == {
        "event": "tool-started",
        "tool_call_id": "a",
        "tool_name": "count",
        "input": {"to": 2},
    }
    assert outline(deltas) == [("tool-output-delta", "a", 0), ("tool-output-delta", "a", 1)]
    assert (end["event"], end["output"].content) == ("tool-finished", "counted")
    assert len(events) == 7


async def test_deltas_after_an_inner_tool_belong_to_the_outer_call():
    @tool
    async def inner() -> str:
        """Do nothing."""

    @tool
    async def outer(runtime: ToolRuntime) -> str:
        """Use another tool."""
        await inner.ainvoke(call("inner"))
        runtime.emit_output_delta("late")

    stream = graph_of(ToolNode([outer])).astream(
        {"messages": [asking(call("outer"))]}, stream_mode="tools"
    )
    assert outline([event async for event in stream])[2:4] == [
        ("tool-finished", "inner", None),
        ("tool-output-delta", "outer", "late"),
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [(lambda: 1 / 0, ["tool-started", "tool-error"]), (lambda: interrupt("?"), ["tool-started"])],
)
def test_an_error_is_an_event_but_a_pause_is_not(body, expected):
    node = ToolNode([tool("t", description="Stops.")(body)], handle_tool_errors=True)
    graph = graph_of(node, checkpointer=InMemorySaver())
    events = graph.stream({"messages": [asking(call("t"))]}, THREAD, stream_mode="tools")
    assert [event["event"] for event in events] == expected


def test_nested_streams_each_get_every_event_once():
    child, heard_inside = graph_of(ToolNode([count])), []
    parent = graph_of(lambda state: heard_inside.extend(child.stream(state, stream_mode="tools")))
    input = {"messages": [asking(call("count", to=1))]}
    heard = [event for _, event in parent.stream(input, stream_mode="tools", subgraphs=True)]
    assert len(heard) == 3
    assert outline(heard) == outline(heard_inside)
