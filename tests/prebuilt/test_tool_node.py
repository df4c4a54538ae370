import operator
import threading
import time
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolArg, tool
from pydantic import BaseModel

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.graph.message import push_message
from stepgraph.prebuilt import (
    InjectedState,
    InjectedStore,
    ToolNode,
    ToolRuntime,
    ValidationNode,
    tools_condition,
)
from stepgraph.prebuilt.tool_node import ToolInvocationError
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import Command, Send, interrupt
from tests.prebuilt.kit import THREAD, asking, call, contents, needs_core


class State(MessagesState):
    user: str
    found: Annotated[list, operator.add]


def graph_of(node, **options):
    return StateGraph(State).add_node("tools", node).add_edge(START, "tools").compile(**options)


def request(*calls, **state):
    return {"messages": [asking(*calls)], **state}


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def fail(kind: str) -> str:
    """Raise."""
    raise {"key": KeyError, "os": OSError}[kind]("broken")


def test_the_output_has_the_shape_of_the_input(run):
    node, calls = ToolNode([double]), [call("double", "a", n=1), call("double", "b", n=2)]
    replies = [
        ToolMessage("2", name="double", tool_call_id="a"),
        ToolMessage("4", name="double", tool_call_id="b"),
    ]
    assert run(node, request(*calls)) == {"messages": replies}
    assert run(node, [asking(*calls), HumanMessage("later")]) == replies
    assert run(node, calls) == {"messages": replies}
    assert run(ToolNode([double], messages_key="log"), {"log": [asking(*calls)]}) == {
        "log": replies
    }


@pytest.mark.parametrize("input", [[], {}, {"messages": [HumanMessage("hi")]}])
def test_input_without_calls_is_refused(input):
    with pytest.raises(ValueError, match="ToolNode"):
        ToolNode([double]).invoke(input)


def test_calls_overlap(run):
    all_here = threading.Barrier(40, timeout=10)

    def meet() -> int:
        """Wait for the others."""
        return all_here.wait()

    out = run(graph_of(ToolNode([meet])), request(*(call("meet", f"c{i}") for i in range(40))))
    assert sorted(map(int, contents(out)[1:])) == list(range(40))


def test_max_concurrency_is_honoured(run):
    alone = threading.Lock()

    def exclusive() -> bool:
        """Tell whether no other call was running."""
        if got := alone.acquire(blocking=False):
            time.sleep(0.01)
            alone.release()
        return got

    calls = [call("exclusive", id) for id in "abc"]
    out = run(graph_of(ToolNode([exclusive])), request(*calls), {"max_concurrency": 1})
    assert contents(out)[1:] == ["true"] * 3


def test_by_default_the_model_hears_only_of_its_own_mistakes(run):
    node = ToolNode([double, fail])
    bad, unknown = run(node, [call("double", n="many"), call("triple")])["messages"]
    assert (bad.status, unknown.status) == ("error", "error")
    assert "n: Input should be a valid integer" in bad.content
    assert "Error: triple is not a valid tool" in unknown.content
    assert "double, fail" in unknown.content
    with pytest.raises(KeyError):
        run(node, [call("fail", kind="key")])
    with pytest.raises(ToolInvocationError):
        run(ToolNode([double], handle_tool_errors=False), [call("double", n="many")])


def on_lookup(error: KeyError | IndexError) -> str:
    return f"no {error.args[0]}"


@pytest.mark.parametrize(
    ("handling", "said", "covers_os_errors"),
    [
        (True, "KeyError('broken')", True),
        ("Try later.", "Try later.", True),
        (lambda error: type(error).__name__, "KeyError", True),
        (KeyError, "KeyError('broken')", False),
        ((KeyError, IndexError), "KeyError('broken')", False),
        (on_lookup, "no broken", False),
    ],
)
def test_handle_tool_errors(run, handling, said, covers_os_errors):
    node = ToolNode([fail], handle_tool_errors=handling)
    assert said in contents(run(node, [call("fail", kind="key")]))[0]
    if covers_os_errors:
        assert run(node, [call("fail", kind="os")])["messages"][0].status == "error"
    else:
        with pytest.raises(OSError, match="broken"):
            run(node, [call("fail", kind="os")])


def test_state_store_and_runtime_are_injected(run):
    @dataclass
    class Context:
        region: str

    def note(
        text: str,
        user: Annotated[str, InjectedState("user")],
        state: Annotated[dict, InjectedState],
        store: Annotated[Any, InjectedStore()],
        runtime: ToolRuntime[Context],
        nickname: Annotated[str, InjectedState("nickname")] = "none",
    ) -> list:
        """Keep a note."""
        store.put((user,), "note", {"text": text})
        return [len(state["messages"]), runtime.context.region, runtime.tool_call_id, nickname]

    node, store = ToolNode([note]), InMemoryStore()
    assert list(node.tools_by_name["note"].tool_call_schema.model_fields) == ["text"]
    graph = graph_of(node, store=store)
    out = run(graph, request(call("note", "c1", text="hi"), user="ada"), context=Context("eu"))
    assert contents(out)[-1] == '[1, "eu", "c1", "none"]'
    assert store.get(("ada",), "note").value == {"text": "hi"}


def test_the_model_can_neither_set_nor_see_injected_arguments():
    def whoami(
        count: int,
        user: Annotated[str, InjectedState("user")],
        admin: Annotated[bool, InjectedToolArg] = False,
    ) -> str:
        """Name the user."""
        return f"{user} {admin}"

    forged, invalid = call("whoami", count=1, user="root", admin=True), call("whoami", "b")
    _, first, second = contents(
        graph_of(ToolNode([whoami])).invoke(request(forged, invalid, user="ada"))
    )
    assert first == "ada False"
    assert "count: Field required" in second
    assert "ada" not in second


def test_what_cannot_be_injected_is_named():
    def greet(user: Annotated[str, InjectedState("user")]) -> str:
        """Needs a key."""

    def recall(store: Annotated[Any, InjectedStore]) -> str:
        """Needs a store."""

    node = ToolNode([greet, recall])
    with pytest.raises(KeyError, match=r"'greet'.*'user'"):
        node.invoke(request(call("greet")))
    with pytest.raises(ValueError, match=r"'recall'.*compile\(store"):
        node.invoke(request(call("recall")))


def test_a_call_sent_without_state_reads_the_graphs(run):
    def greet(runtime: ToolRuntime) -> str:
        """Name the user."""
        return runtime.state["user"]

    graph = StateGraph(State).add_node("tools", ToolNode([greet]))
    graph.add_conditional_edges(START, lambda state: Send("tools", [call("greet")]))
    assert contents(run(graph.compile(), {"user": "ada"})) == ["ada"]


def test_a_wrapper_can_rewrite_and_repeat_a_call(run):
    def twice(request, execute):
        once = execute(request)
        return execute(request.override(tool_call=call("double", n=int(once.content))))

    assert contents(run(ToolNode([double], wrap_tool_call=twice), [call("double", n=3)])) == ["12"]


async def test_an_async_wrapper_can_supply_a_tool_and_its_state():
    @tool
    async def greet(user: Annotated[str, InjectedState("user")]) -> str:
        """Name the user."""
        return user

    async def supply(request, execute):
        assert request.tool is None
        return await execute(request.override(tool=greet, state={"user": "grace"}))

    assert contents(await ToolNode([], awrap_tool_call=supply).ainvoke([call("greet")])) == [
        "grace"
    ]


def test_a_command_updates_the_state_beside_plain_replies(run):
    def login(name: str, runtime: ToolRuntime) -> Command:
        """Set the user."""
        reply = ToolMessage("ok", tool_call_id=runtime.tool_call_id)
        return Command(update={"user": name, "messages": [reply]})

    calls = call("login", name="ada"), call("double", n=1)
    out = run(graph_of(ToolNode([login, double])), request(*calls))
    assert out["user"] == "ada"
    assert [(m.name, m.content) for m in out["messages"][1:]] == [("login", "ok"), ("double", "2")]


@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        (Command(update={"user": "ada"}), "no ToolMessage"),
        (Command(update=[ToolMessage("", tool_call_id="odd")]), "is a list"),
        pytest.param(
            [ToolMessage("", tool_call_id="odd")] * 2,
            "exactly one",
            marks=needs_core("1.4.7", "older versions turn a list of messages into text"),
        ),
    ],
)
def test_a_call_must_get_exactly_one_reply(output, complaint):
    with pytest.raises(ValueError, match=complaint):
        ToolNode([tool("odd", description="Odd.")(lambda: output)]).invoke(request(call("odd")))


def test_every_command_for_the_parent_applies(run):
    def look(where: str) -> Command:
        """Report to the parent."""
        goto = [Send("report", where)]
        return Command(graph=Command.PARENT, goto=goto, update={"found": [where]})

    graph = StateGraph(State).add_node("child", graph_of(ToolNode([look]))).add_edge(START, "child")
    graph.add_node("report", lambda where: {"found": [where.upper()]})
    out = run(graph.compile(), request(*(call("look", w, where=w) for w in ("db", "web"))))
    assert out["found"] == ["db", "web", "DB", "WEB"]


def test_each_call_has_its_own_questions_and_finishes_once(run, tmp_path):
    done = []

    def act(what: str, ask: bool) -> str:
        """Act, perhaps after asking."""
        answer = interrupt(what) if ask else "unasked"
        done.append(what)
        push_message(AIMessage(f"did {what}", id=what))
        return answer

    def reopened(input):
        with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            node = ToolNode([act], handle_tool_errors=True, wrap_tool_call=lambda r, go: go(r))
            return run(graph_of(node, checkpointer=saver), input, THREAD)

    out = reopened(
        request(*(call("act", w, what=w, ask=w != "mail") for w in ("pay", "mail", "ship")))
    )
    for expected in ("pay", "ship"):
        [question] = out["__interrupt__"]
        assert question.value == expected
        out = reopened(Command(resume=f"yes to {expected}"))
    assert done == ["mail", "pay", "ship"]
    said = contents(out)[1:]
    assert sorted(said[:3]) == ["did mail", "did pay", "did ship"]
    assert said[3:] == ["yes to pay", "unasked", "yes to ship"]


def test_a_finished_call_is_not_repeated_after_its_sibling_failed(run):
    attempts = []

    def step(name: str) -> str:
        """Fails the first time it is flaky."""
        attempts.append(name)
        if name == "flaky" and attempts.count(name) == 1:
            raise OSError("down")
        return name

    graph = graph_of(ToolNode([step]), checkpointer=InMemorySaver())
    with pytest.raises(OSError, match="down"):
        run(graph, request(*(call("step", n, name=n) for n in ("flaky", "solid"))), THREAD)
    assert contents(run(graph, None, THREAD))[1:] == ["flaky", "solid"]
    assert sorted(attempts) == ["flaky", "flaky", "solid"]


def test_graphs_inside_parallel_calls_pause_and_resume_apart(run):
    inner = graph_of(lambda state: {"found": [interrupt(state["user"])]})

    def delegate(user: str) -> str:
        """Run a graph."""
        return inner.invoke({"user": user})["found"][0]

    graph = graph_of(ToolNode([delegate]), checkpointer=InMemorySaver())
    out = run(graph, request(*(call("delegate", u, user=u) for u in "ab")), THREAD)
    for _ in "ab":
        out = run(graph, Command(resume=out["__interrupt__"][0].value.upper()), THREAD)
    assert contents(out)[1:] == ["A", "B"]


@pytest.mark.parametrize(("calls", "suffixes"), [("a", [()]), ("abc", [(), ("1",), ("2",)])])
def test_graphs_inside_calls_stream_below_the_node_numbered_by_call(calls, suffixes):
    inner = StateGraph(MessagesState).add_node("inner", lambda state: None)
    inner = inner.add_edge(START, "inner").compile()
    consult = tool("consult", description="Ask a graph.")(lambda: inner.invoke({"messages": []}))
    chunks = graph_of(ToolNode([consult])).stream(
        request(*(call("consult", id) for id in calls)), subgraphs=True
    )
    namespaces = sorted(ns for ns, update in chunks if "inner" in update)
    assert {ns[0].partition(":")[0] for ns in namespaces} == {"tools"}
    assert [ns[1:] for ns in namespaces] == suffixes


def test_langgraphs_own_objects_are_refused_by_name():
    from langgraph import prebuilt, types

    def peek(state: Annotated[dict, prebuilt.InjectedState]) -> str:
        """Uses the other engine's marker."""

    with pytest.raises(TypeError, match=r"compat\.install"):
        ToolNode([peek])
    node = ToolNode([tool("jump", description="Jump.")(lambda: types.Command(goto="x"))])
    with pytest.raises(TypeError, match=r"compat\.install"):
        node.invoke([call("jump")])


def test_tools_condition():
    assert tools_condition(request(call("double"))) == "tools"
    assert tools_condition([AIMessage("done")]) == END
    with pytest.raises(ValueError, match="'log'"):
        tools_condition({"messages": []}, "log")


def test_validation_node_checks_without_running():
    class Pick(BaseModel):
        n: int

    calls = call("Pick", n="7"), call("fail", kind=3)
    good, bad = ValidationNode([Pick, fail]).invoke([asking(*calls)])
    assert (good.content, good.additional_kwargs) == ('{"n":7}', {})
    assert "valid string" in bad.content
    assert bad.additional_kwargs == {"is_error": True}
