import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import langgraph.graph
import langgraph.types
import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.sqlite import SqliteSaver as LangGraphSqlite
from typing_extensions import TypedDict

import stepgraph.graph
import stepgraph.types
from stepgraph.analysis import Change, Recording, areplay, blame, record, replay
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import CorruptDataError, FormatVersionError
from stepgraph.graph import END, MessagesState, Migration
from stepgraph.managed import RemainingSteps
from stepgraph.prebuilt import ToolNode, tools_condition
from stepgraph.types import CachePolicy, Command, Overwrite, RetryPolicy, Send, interrupt
from tests.analysis.kit import THREAD, State, build

pytestmark = pytest.mark.filterwarnings("error")

FORMAT_1 = Path(__file__).with_name("fixtures") / "recording-1.json"


def never(state):
    pytest.fail("A node that is not live was called.")


def counter(limit, *, schema=State, add=lambda state: {"total": state["total"] + 1, "log": ["+"]}):
    builder = build("> add", "done", schema=schema, add=add)
    return builder.add_conditional_edges("add", lambda s: "add" if s["total"] < limit else "done")


def recorded(builder, *inputs, **options):
    graph = builder.compile(saver := InMemorySaver(), **options)
    for each in inputs or [{"total": 0}]:
        graph.invoke(each, THREAD)
    return record(saver, "t")


def test_a_changed_router_is_caught_at_its_step_with_no_node_called(database):
    counter(5).compile(database).invoke({"total": 0}, THREAD)
    stored, recording = list(database.list(None)), record(database, "t")
    same = replay(counter(5, add=never).compile(database), recording)
    assert (bool(same), same.matched, same.skipped) == (True, 7, 0)

    result = replay(counter(3, add=never).compile(database), recording)
    found = result.divergence
    assert (bool(result), found.step, found.kind, found.nodes) == (False, 3, "route", ("add",))
    assert found.message == "After 'add', the thread went to 'add', and now goes to 'done'."
    assert (
        database.get_tuple(
            {"configurable": {"thread_id": "t", "checkpoint_id": found.checkpoint_id}}
        ).metadata["step"]
        == 3
    )
    assert list(database.list(None)) == stored


class NewestTwo(TypedDict):
    log: Annotated[list, lambda old, new: (old + new)[-2:]]
    total: int


class InPlace(TypedDict):
    log: Annotated[list, lambda old, new: old.extend(new) or old]
    total: int


class Failing(TypedDict):
    log: Annotated[list, lambda old, new: old + new if len(old) < 1 else 1 / 0]
    total: int


def test_a_changed_reducer_is_caught():
    recording = recorded(counter(5))
    found = replay(counter(5, schema=NewestTwo).compile(), recording).divergence
    assert (found.step, found.kind) == (3, "state")
    assert found.changes == (Change("log[2]", "removed", "+"),)
    found = replay(counter(5, schema=Failing).compile(), recording).divergence
    assert (found.step, found.kind) == (2, "error") and "ZeroDivisionError" in found.message
    assert all(replay(counter(5, schema=InPlace).compile(), recording) for _ in range(2))


@pytest.mark.parametrize(
    ("paths", "step", "now"),
    [
        (["> a b", "c"], 2, "END"),
        (["> a b c d"], 3, "'d'"),
        (["> a x c"], 1, "'x'"),
        (["> b c"], 0, "'b'"),
    ],
)
def test_a_changed_edge_is_caught(paths, step, now):
    found = replay(build(*paths).compile(), recorded(build("> a b c"))).divergence
    assert (found.step, found.kind) == (step, "route")
    assert found.message.endswith(f"now goes to {now}.")


@pytest.mark.parametrize(
    "options",
    [{}, {"retry_policy": RetryPolicy()}, {"cache_policy": CachePolicy(key_func=lambda s: "k")}],
)
def test_a_nodes_own_goto_is_told_from_its_routers_choice(options):
    def graph(node, choice):
        builder = build("> a", "b", "c", a=(node, options))
        return builder.add_conditional_edges("a", lambda state: choice)

    original = graph(lambda state: Command(goto="b"), "c")
    recording = recorded(original, {}, {}, cache=InMemoryCache())
    assert replay(graph(never, "c").compile(), recording).matched == 6
    found = replay(graph(never, END).compile(), recording).divergence
    assert found.message == "After 'a', the thread went to 'b', 'c', and now goes to 'b'."


def test_changed_sends_are_caught():
    def graph(items):
        builder = build("> a", work=lambda item: {"log": [item]})
        return builder.add_conditional_edges("a", lambda s: [Send("work", n) for n in items])

    recording = recorded(graph(range(12)))
    assert replay(graph(range(12)).compile(), recording)
    assert "'work' ×11" in replay(graph(range(11)).compile(), recording).divergence.message
    found = replay(graph([*range(11), 99]).compile(), recording).divergence
    assert found.changes == (Change("sends[11].arg", "changed", 11, 99),)


def approve(state):
    return {"log": [interrupt("first?"), interrupt("second?")]}


def eventful(**nodes):
    child = build("> approve", approve=approve).compile()
    builder = build(
        "> fails",
        "> ask team reset",
        "> short",
        "merge",
        "rescue",
        **{
            "ask": approve,
            "team": (child, {"returns": "writes"}),
            "reset": lambda state: {"log": Overwrite(state["log"][-3:])},
            "fails": (lambda state: 1 / 0, {"error_handler": lambda s: Command(goto="rescue")}),
            "last": (lambda state: {"total": len(state["log"])}, {"defer": True}),
        }
        | nodes,
    )
    return builder.add_edge(["short", "reset"], "merge").add_edge("short", "last")


def run_eventful(saver):
    graph = eventful().compile(saver)
    graph.invoke({"log": ["given"]}, THREAD)
    for answer in "abcd":
        graph.invoke(Command(resume=answer, update={"pick": answer}), THREAD)
    graph.update_state(THREAD, {"log": ["edit"]}, as_node="merge")
    graph.invoke(None, THREAD)
    return graph


def test_pauses_edits_handlers_joins_and_subgraphs(saver):
    graph = run_eventful(saver)
    assert graph.get_state(THREAD).values["log"] == ["rescue", "c", "d", "merge", "edit"]
    recording = record(saver, "t")
    nothing_runs = eventful(ask=never, team=never, reset=never, fails=never).compile()
    assert replay(nothing_runs, recording).matched == 6
    assert replay(graph, recording, live=list(graph.builder.nodes)).matched == 6


def test_a_live_node_is_the_only_one_called_and_is_compared(saver):
    run_eventful(saver)
    recording = record(saver, "t")
    shouts = lambda state: {"log": [interrupt("?").upper(), interrupt("?")]}  # noqa: E731
    found = replay(eventful(ask=shouts, team=never).compile(), recording, live=["ask"]).divergence
    assert (found.step, found.changes) == (1, (Change("log[1]", "changed", "a", "A"),))
    asks_more = lambda state: approve(state) | {"pick": interrupt("third?")}  # noqa: E731
    found = replay(eventful(ask=asks_more).compile(), recording, live="ask").divergence
    assert found.message == "Node 'ask' asks 'third?', with no recorded answer."


def test_a_fork_is_replayed_along_its_own_branch(saver):
    graph = counter(3).compile(saver)
    graph.invoke({"total": 0}, THREAD)
    history = list(graph.get_state_history(THREAD))
    graph.invoke(None, graph.update_state(history[-3].config, {"total": 5}))
    assert replay(graph, record(saver, "t")).matched == 3
    first_end = history[0].config["configurable"]["checkpoint_id"]
    assert replay(graph, record(saver, "t", checkpoint_id=first_end)).matched == 5


class Chat(MessagesState):
    at: Any
    remaining: RemainingSteps


def double(n: int):
    """Double a number."""
    return 2 * n


def agent(reply="done"):
    def model(state):
        if state["messages"][-1].type == "tool":
            return {"messages": [AIMessage(reply), RemoveMessage(state["messages"][0].id)]}
        calls = [{"name": "double", "args": {"n": 2}, "id": "c"}]
        return {"messages": [AIMessage("", tool_calls=calls)], "at": (uuid4(), datetime.now(UTC))}

    builder = build("> model", "tools model", schema=Chat, model=model, tools=ToolNode([double]))
    return builder.add_conditional_edges("model", tools_condition)


def record_agent():
    return recorded(agent(), {"messages": ["two?"]}, {"messages": ["again? ✓"]})


def test_live_nodes_may_make_new_ids_and_ignored_keys():
    recording, live = record_agent(), ["model", "tools"]
    assert replay(agent().compile(), recording, live=live, ignore=["at"]).matched == 8
    assert replay(agent().compile(), recording, live=live).divergence.changes[0].path == "at[0]"
    found = replay(agent("other").compile(), recording, live=live, ignore=["at"]).divergence
    assert found.changes == (Change("messages[2].content", "changed", "done", "other"),)


@pytest.mark.anyio
async def test_routers_get_context_and_remaining_steps_and_may_be_async(saver):
    async def route(state, runtime):
        return "a" if state["remaining"] > runtime.context["spare"] else END

    builder = build("> a", schema=Chat, a=lambda state: None).add_conditional_edges("a", route)
    graph, config = builder.compile(saver), {**THREAD, "recursion_limit": 9}
    await graph.ainvoke({"at": 1}, config, context={"spare": 4})
    recording = record(saver, "t")
    assert await areplay(graph, recording, config=config, context={"spare": 4})
    assert (
        await areplay(graph, recording, config=config, context={"spare": 6})
    ).divergence.step == 3


def test_only_what_was_stored_by_this_version_is_replayed(saver):
    old = build("> a b").compile(saver, interrupt_before=["b"])
    old.invoke({}, THREAD, durability="exit")
    with pytest.raises(ValueError, match="no step to replay"):
        replay(old, record(saver, "t"))
    old.invoke({}, THREAD)
    new = build("> a c d").compile(saver, version=2, migrations={2: Migration(None, {"b": "c"})})
    new.invoke(None, THREAD)
    result = replay(new, record(saver, "t"))
    assert (bool(result), result.matched, result.skipped) == (True, 2, 3)


def test_a_thread_that_langgraph_saved(tmp_path):
    def program(graphs, types, items):
        def jump(state):
            return types.Command(goto="fan", update={"log": ["jump"]})

        builder = graphs.StateGraph(State).add_node(jump).add_node("fan", lambda state: None)
        builder.add_node("work", lambda item: {"log": [item]}).set_entry_point("jump")
        return builder.add_conditional_edges(
            "fan", lambda s: [types.Send("work", n) for n in items]
        )

    with LangGraphSqlite.from_conn_string(str(tmp_path / "t.db")) as theirs:
        program(langgraph.graph, langgraph.types, [1, 2]).compile(theirs).invoke(
            {"log": []}, THREAD
        )
    with open_saver(str(tmp_path / "t.db")) as saver:
        recording = record(saver, "t")
        authors = [author.label for author in blame(saver, "t")["log"].items]
    assert authors == ["jump", "work", "work"]
    assert (
        replay(program(stepgraph.graph, stepgraph.types, [1, 2]).compile(), recording).matched == 4
    )
    assert (
        replay(program(stepgraph.graph, stepgraph.types, [1]).compile(), recording).divergence.step
        == 2
    )


def test_unknown_names_are_refused():
    graph, recording = counter(1).compile(), recorded(counter(1))
    with pytest.raises(ValueError, match=r"live names 'ad', which is no node. Did you mean 'add'"):
        replay(graph, recording, live=["ad"])
    with pytest.raises(ValueError, match="ignore names 'totle'"):
        replay(graph, recording, ignore=["totle"])


class Box(TypedDict):
    value: Any


AWKWARD = [(1, 2), {1: 2}, {"$": "packed"}, {3}, b"\0", 2**70, -0.0, float("inf"), "\ud800", 1.0]


def test_a_file_gives_every_value_back_exactly(tmp_path):
    seen = []
    builder = build("> a", schema=Box, a=lambda state: {"value": AWKWARD})
    builder.add_conditional_edges("a", lambda state: seen.append(repr(state["value"])) or END)
    recorded(builder, {"value": None}).save(tmp_path / "r.json")
    json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert replay(builder.compile(), Recording.load(tmp_path / "r.json"))
    assert seen == [repr(AWKWARD)] * 2


@pytest.mark.parametrize(
    "as_saved", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")]
)
def test_a_file_of_format_1_still_replays(tmp_path, as_saved):
    (tmp_path / "r.json").write_bytes(as_saved(FORMAT_1.read_bytes()))
    recording = Recording.load(tmp_path / "r.json")
    assert replay(agent().compile(), recording, live=["model"], ignore=["at"]).matched == 8
    assert not replay(agent("other").compile(), recording, live=["model"], ignore=["at"])
    recording.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == FORMAT_1.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ('recording": 1', 'recording": 2', FormatVersionError, "format 2.* Upgrade stepgraph"),
        ("stepgraph_recording", "other", CorruptDataError, "has no 'stepgraph_recording'"),
        ("\n]}", "", CorruptDataError, r"line \d+ column"),
        ('"node":"model"', '"node":1', CorruptDataError, r"steps\[2\].tasks\[0\].node"),
        ('"AIMessage"', '"os.system"', CorruptDataError, "step 1 has a value that is not valid"),
        ('"messages":[[0,', '"messages":[[9,', CorruptDataError, "items that 'messages' does not"),
        ('"steps": [', '"steps": ' + "[" * 10**5, CorruptDataError, "while decoding a JSON array"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, error, message):
    text = FORMAT_1.read_text(encoding="utf-8")
    assert old in text
    (tmp_path / "r.json").write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(error, match=message):
        Recording.load(tmp_path / "r.json")
