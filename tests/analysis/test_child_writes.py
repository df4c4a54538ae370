"""`add_node(name, subgraph, returns="writes")`."""

import operator
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from typing_extensions import TypedDict

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.graph.message import REMOVE_ALL_MESSAGES
from stepgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt
from tests.analysis.kit import THREAD, State, build, note

pytestmark = pytest.mark.filterwarnings("error")


def writes(builder, checkpointer=None, **options):
    return builder.compile(checkpointer), {"returns": "writes", **options}


@pytest.mark.anyio
async def test_only_what_the_child_wrote_comes_up():
    total = lambda state: {"total": state["total"] + 1}  # noqa: E731
    graph = build("> first team", team=writes(build("> a b c d", b=total, c=total))).compile()
    given = {"log": ["given"], "total": 1, "pick": "kept"}
    wanted = {"log": ["given", "first", "a", "d"], "total": 3, "pick": "kept"}
    assert graph.invoke(given) == await graph.ainvoke(given) == wanted
    assert list(graph.stream(given))[-1]["team"] == [{"log": ["a"]}, {"log": ["d"]}, {"total": 3}]


def test_parallel_children_do_not_collide_on_keys_they_only_read():
    graph = build("> x", "> y", x=writes(build("> a")), y=writes(build("> b"))).compile()
    assert graph.invoke({"log": ["given"], "total": 1}) == {"log": ["given", "a", "b"], "total": 1}


def test_nested_and_sent_children():
    builder = build(team=writes(build("> a inner", inner=writes(build("> b")))))
    builder.add_conditional_edges(START, lambda state: [Send("team", state)] * 2)
    assert builder.compile().invoke({"log": ["given"]})["log"] == ["given", "a", "b", "a", "b"]


def message(id):
    return HumanMessage(id, id=id)


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ([[RemoveMessage("1")], [message("3")]], "23"),
        ([[message("3")], [RemoveMessage("3"), RemoveMessage("2")]], "1"),
        ([[RemoveMessage(REMOVE_ALL_MESSAGES), message("3")], [message("4")]], "34"),
        ([Overwrite([message("3")]), [message("4")]], "34"),
    ],
)
def test_removals_come_up(steps, left):
    nodes = {
        name: lambda s, step=step: {"messages": step}
        for name, step in zip("ab", steps, strict=True)
    }
    child = build("> a b", schema=MessagesState, **nodes)
    graph = build("> team", schema=MessagesState, team=writes(child)).compile()
    done = graph.invoke({"messages": [message("1"), message("2")]})
    assert "".join(each.id for each in done["messages"]) == left


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_writes_outlast_a_pause_and_an_edit(saver, durability):
    child = build("> a ask b", ask=lambda state: {"log": [interrupt("?")]})
    graph = build("> first team", team=writes(child)).compile(saver)
    graph.invoke({}, THREAD, durability=durability)
    [waiting] = graph.get_state(THREAD, subgraphs=True).tasks
    assert waiting.state.values == {"log": ["first", "a"]}
    graph.update_state(waiting.state.config, {"log": ["edit"]})
    done = graph.invoke(Command(resume="yes"), THREAD, durability=durability)
    assert done["log"] == ["first", "a", "edit", "yes", "b"]


@pytest.mark.parametrize("saves", [False, True])
def test_a_retry_repeats_no_write(saver, saves):
    failures = [ConnectionError()]

    def flaky(state):
        if failures:
            raise failures.pop()

    retried = RetryPolicy(initial_interval=0, jitter=False)
    builder = build("> team", team=writes(build("> a b c", b=flaky), retry_policy=retried))
    assert builder.compile(saver if saves else None).invoke({}, THREAD)["log"] == ["a", "c"]


def test_a_child_that_remembers_passes_up_each_calls_own_writes(saver):
    graph = build("> team", team=writes(build("> a"), True)).compile(saver)
    graph.invoke({}, THREAD)
    assert graph.invoke({}, THREAD)["log"] == ["a", "a"]


@pytest.mark.parametrize(("write", "log"), [(["a"], ["first", "a"]), (Overwrite(["a"]), ["a"])])
def test_a_handoff_brings_the_earlier_writes_with_it(write, log):
    def leave(state):
        return Command(graph=Command.PARENT, goto="after", update={"log": ["leave"], "total": 2})

    child = build("> a leave", a=lambda s: {"log": write, "total": 1, "pick": "a"}, leave=leave)
    graph = build("> first team", "after", team=writes(child)).compile()
    assert graph.invoke({}) == {"log": [*log, "leave", "after"], "total": 2, "pick": "a"}


class Private(TypedDict):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    scratch: str


class LogOnly(TypedDict):
    log: Annotated[list, operator.add]


def test_the_childs_schemas_and_reducers_hold():
    def add(state):
        return {"total": 2, "scratch": "x", "log": ["add"]}

    graph = build("> team", team=writes(build("> a b", schema=Private, a=add, b=add))).compile()
    assert graph.invoke({"total": 1}) == {"log": ["add", "add"], "total": 5}
    narrow = StateGraph(State, output_schema=LogOnly).add_edge(START, "a")
    narrow.add_node("a", lambda state: {"log": ["a"], "total": 9})
    graph = build("> team", team=writes(narrow)).compile()
    assert graph.invoke({"total": 1}) == {"log": ["a"], "total": 1}


def test_the_child_still_streams_and_is_drawn():
    graph = build("> team", team=writes(build("> a"))).compile()
    spaces = [space for space, _ in graph.stream({}, subgraphs=True)]
    assert [len(space) for space in spaces] == [1, 0]
    assert [name for name, _ in graph.get_subgraphs()] == ["team"]


@pytest.mark.parametrize(
    ("node", "returns"), [(note("a"), "writes"), (build("> a").compile(), "x")]
)
def test_other_uses_are_refused(node, returns):
    with pytest.raises(ValueError, match='for a subgraph, "writes"'):
        StateGraph(State).add_node("a", node, returns=returns)
