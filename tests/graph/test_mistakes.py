"""A mistake is named, and leaves the thread usable."""

import threading
from contextlib import suppress
from typing import Annotated

import pytest
from langgraph import types as langgraph_types
from typing_extensions import TypedDict

from stepgraph.channels.transcript import TranscriptChannel
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import (
    EmptyInputError,
    InvalidUpdateError,
    StorageError,
    UnknownNodeError,
    UnsavableValueError,
)
from stepgraph.graph import END, START, StateGraph
from stepgraph.stream import StreamTransformer
from stepgraph.types import Command, Send, interrupt
from stepgraph.warnings import GraphWarning, LangGraphDeprecationWarning
from tests.graph.kit import THREAD, Counted, Log, asks, chain, fan, only, saved, says


def unary_reducer():
    class State(TypedDict):
        total: Annotated[int, lambda only_one: only_one]

    return StateGraph(State)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: chain("review").add_edge("review", "reveiw").compile(), "reveiw.*'review'"),
        (lambda: chain("review").add_edge("reveiw", END).compile(), "reveiw.*'review'"),
        (lambda: chain("review").add_edge(["review", "reveiw"], END), "reveiw.*'review'"),
        (lambda: chain("review").compile(interrupt_before=["reveiw"]), "reveiw.*'review'"),
        (lambda: chain("a").add_conditional_edges("a", str, ["gone"]).compile(), "gone"),
        (lambda: StateGraph(Log).add_node("a", says("a")).compile(), "START"),
        (lambda: chain("a").add_node("a", says("a")), "`a` already"),
        (lambda: chain("a").add_node(END, says("a")), "reserved"),
        (lambda: chain("a|b"), "reserved character"),
        (lambda: chain("a").add_edge(END, "a"), "END"),
        (lambda: chain("a").add_edge("a", START), "START"),
        (lambda: only(says("a"), returns="writes"), "for a subgraph"),
        (unary_reducer, "reducer for key 'total'"),
    ],
)
def test_a_graph_that_cannot_work_is_refused_while_it_is_built(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()


def once(mistake):
    """A node that returns `mistake`, and does better the next time."""
    results = [{"log": ["mended"]}, mistake]
    return lambda state: results.pop()


@pytest.mark.parametrize(
    ("mistake", "error", "complaint"),
    [
        ("done", InvalidUpdateError, "'node' returned 'done', a str"),
        ({"log", "x"}, InvalidUpdateError, "'node' returned .* a set"),
        (Command(goto="frist"), UnknownNodeError, "'frist'.*Did you mean 'first'"),
        (Command(goto=Send("frist", {})), UnknownNodeError, "'frist'.*Did you mean 'first'"),
        ({"value": [threading.Lock()]}, UnsavableValueError, "value.*lock"),
        (langgraph_types.Command(goto="first"), InvalidUpdateError, r"compat\.install"),
    ],
    ids=["string", "set", "goto", "send", "unsavable", "other engine"],
)
def test_a_bad_result_fails_its_node_and_the_thread_goes_on(run, mistake, error, complaint):
    graph = saved(chain("first", node=once(mistake)))
    with pytest.raises(error, match=complaint):
        run(graph, {})
    assert run.state(graph)[:2] == ({"log": ["first"]}, ("node",))
    assert run(graph, None) == {"log": ["first", "mended"]}


@pytest.mark.parametrize("choice", ["frist", ["frist"], Send("frist", {})], ids=repr)
def test_a_route_to_an_unknown_node_suggests_the_nearest(run, choice):
    graph = chain("first").add_conditional_edges("first", lambda state: choice).compile()
    with pytest.raises(UnknownNodeError, match=r"'frist'.*Did you mean 'first'"):
        run(graph, {})


def test_a_route_that_is_not_in_the_path_map_names_the_node_and_the_choices(run):
    builder = chain("triage").add_conditional_edges("triage", lambda s: "nope", {"yes": END})
    with pytest.raises(KeyError, match=r"nope.*triage.*yes"):
        run(builder.compile(), {})


def test_two_writes_to_a_plain_key_name_it_and_its_writers(run, durability):
    def write(state):
        return {"value": 1} if state["value"] == 0 else None

    graph = saved(fan(left=write, right=write))
    with pytest.raises(InvalidUpdateError, match="'value'") as failure:
        run(graph, {"value": 0}, durability=durability)
    assert all(word in str(failure.value) for word in ("left", "right", "reducer"))
    assert run.state(graph).values.get("value") != 1
    assert run(graph, {"value": 2})["value"] == 2


def test_a_nodes_own_error_is_raised_with_a_note_of_where(run):
    error = OSError("down")
    with pytest.raises(OSError, match="down") as failure:
        run(chain(outer=chain(inner=Counted("", error)).compile()).compile(), {})
    assert failure.value is error
    assert [note.split()[2] for note in error.__notes__] == ["'inner'", "'outer'"]


@pytest.mark.parametrize("config", [None, {}, {"configurable": {}}, {"configurable": {"id": 1}}])
def test_a_saver_needs_a_thread_id(run, config):
    with pytest.raises(ValueError, match="thread_id"):
        run(saved(chain("a")), {}, config)


def test_bad_input_is_refused_and_the_thread_takes_the_next(run):
    graph = saved(chain("a"))
    with pytest.raises(EmptyInputError, match="'t'"):
        run(graph, None)
    with pytest.raises(InvalidUpdateError, match="input is 'hello', a str"):
        run(graph, "hello")
    with pytest.raises(UnsavableValueError, match="lock"):
        run(graph, {"value": threading.Lock()})
    with pytest.raises(ValueError, match=r"durability.*'never'"):
        run(graph, {}, durability="never")
    assert run(graph, {}) == {"log": ["a"]}


def test_an_unsavable_answer_or_edit_leaves_the_question_pending(run):
    graph = saved(only(asks("q")))
    run(graph, {})
    with pytest.raises(UnsavableValueError, match="lock"):
        run(graph, Command(resume=threading.Lock()))
    with pytest.raises(UnsavableValueError, match="lock"):
        run.update(graph, {"value": threading.Lock()})
    assert run(graph, Command(resume=1)) == {"log": ["q=1"]}


def test_what_needs_a_saver_says_so(run):
    graph = only(asks("q")).compile()
    with pytest.warns(GraphWarning, match="'node'.*no checkpointer"):
        run(graph, {})
    with pytest.raises(RuntimeError, match="checkpointer"):
        run(graph, Command(resume=1))
    with pytest.raises(ValueError, match="checkpointer"):
        run.state(graph)
    with pytest.raises(RuntimeError, match="for subgraphs"):
        run(chain("a").compile(checkpointer=True), {})
    with pytest.raises(TypeError, match="checkpointer"):
        chain("a").compile(checkpointer="threads.db")


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("shopping list\n" * 100)
    with (
        pytest.raises(StorageError, match=r"notes\.txt"),
        SqliteSaver.from_conn_string(str(path)) as saver,
    ):
        chain("a").compile(saver).invoke({}, THREAD)
    assert path.read_text() == "shopping list\n" * 100


def test_an_async_node_under_invoke_says_what_to_call():
    async def fetch(state):
        return None

    with pytest.raises(TypeError, match=r"'fetch'.*ainvoke"):
        chain(fetch=fetch).compile().invoke({})


def test_an_unknown_key_is_dropped_with_one_warning_or_refused_if_strict(run):
    builder = only(lambda state: {"lgo": ["x"], "value": 1})
    graph = builder.compile()
    with pytest.warns(GraphWarning, match="'node' wrote the key 'lgo'.*'log'") as warned:
        assert run(graph, {}) == run(graph, {}) == {"log": [], "value": 1}
    assert len(warned) == 1
    with pytest.raises(InvalidUpdateError, match="'lgo'"):
        run(builder.compile(strict=True), {})


def test_a_strict_graph_checks_types_at_the_node_that_wrote(run):
    class State(TypedDict):
        scores: list[int]

    builder = chain(grade=lambda state: {"scores": [1, "2"]}, schema=State)
    assert run(builder.compile(), {}) == {"scores": [1, "2"]}
    with pytest.raises(InvalidUpdateError, match=r"'grade' wrote '2' to scores\[1\]"):
        run(builder.compile(strict=True), {})


def test_a_join_that_never_completes_is_pointed_out(run):
    builder = chain("ran").add_node("skipped", says("x")).add_node("join", says("join"))
    with pytest.warns(GraphWarning, match=r"'join' still waiting for \['skipped'\]"):
        run(builder.add_edge(["ran", "skipped"], "join").compile(), {})


def test_a_swallowed_interrupt_is_pointed_out(run):
    def node(state):
        with suppress(Exception):
            interrupt("q")

    with pytest.warns(GraphWarning, match="'node' called interrupt.*did not pause"):
        run(saved(only(node)), {})


def test_a_langgraph_graph_as_a_node_is_refused():
    from langgraph.graph import StateGraph as Theirs

    child = Theirs(Log).add_node("a", says("a")).add_edge(START, "a").compile()
    with pytest.raises(TypeError, match=r"compat\.install"):
        only(child)


def test_old_argument_names_work_with_a_warning():
    class Output(TypedDict):
        value: int

    with pytest.warns(LangGraphDeprecationWarning, match="output_schema"):
        builder = StateGraph(Log, output=Output)
    graph = builder.add_node("a", says("a")).set_entry_point("a").set_finish_point("a").compile()
    assert graph.invoke({"value": 1}) == {"value": 1}


def test_what_is_left_out_says_what_to_use():
    graph = chain("a").compile()
    with pytest.raises(NotImplementedError, match="add_messages"):
        TranscriptChannel()
    for method in (graph.stream_events, graph.astream_events):
        with pytest.raises(NotImplementedError, match='version="v2"'):
            method({}, version="v3")
    with pytest.raises(NotImplementedError, match='version="v2"'):
        type("Mine", (StreamTransformer,), {})()
