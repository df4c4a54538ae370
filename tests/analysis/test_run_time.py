"""Mistakes that only a run shows: one warning for each site, or an error in a strict graph."""

import asyncio
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphBubbleUp, InvalidUpdateError, UnknownInterruptError
from stepgraph.graph import END, MessagesState
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command, Overwrite, RetryPolicy, interrupt
from stepgraph.warnings import GraphWarning
from tests.analysis.kit import THREAD, build

pytestmark = pytest.mark.filterwarnings("error")


def ask(state):
    return {"pick": interrupt("?")}


def swallows(state):
    try:
        return ask(state)
    except Exception:
        return {"pick": "failed"}


async def swallows_async(state):
    return swallows(state)


def careless_tool():
    """Ask, and hide the question."""
    return swallows({})["pick"]


def careless_tools():
    calls = [{"name": "careless_tool", "args": {}, "id": "1"}]
    return build(
        "> model a",
        schema=MessagesState,
        model=lambda state: {"messages": [AIMessage("", tool_calls=calls)]},
        a=ToolNode([careless_tool]),
    )


def swallows_a_subgraphs(state):
    try:
        return ASKS.invoke({})
    except Exception:
        return None


ASKS = build("> ask", ask=ask).compile()


def half_join():
    builder = build("> a", "b", "merge").add_edge(["a", "b"], "merge")
    return builder.add_conditional_edges("a", lambda state: END, ["b", END])


def run(graph):
    graph.invoke({}, THREAD)


def run_async(graph):
    asyncio.run(graph.ainvoke({}, THREAD))


def paused_then(command):
    return lambda graph: (graph.invoke({}, THREAD), graph.invoke(command, THREAD))


NEAREST = "'totle', which is not in the state.* Did you mean 'total'"
SWALLOWED = "'a' called interrupt.. but did not pause"
MISTAKES = {
    "key of a node": (lambda: build("> a", a=lambda s: {"totle": 1}), run, NEAREST),
    "key of a goto": (lambda: build("> a", a=lambda s: Command(update={"totle": 1})), run, NEAREST),
    "key of the input": (lambda: build("> a"), lambda g: g.invoke({"totle": 1}, THREAD), NEAREST),
    "key of an edit": (
        lambda: build("> a"),
        lambda graph: graph.update_state(THREAD, {"totle": 1}, as_node="a"),
        NEAREST,
    ),
    "key of a resume": (
        lambda: build("> a", a=ask),
        paused_then(Command(resume=1, update={"totle": 1})),
        NEAREST,
    ),
    "interrupt id": (
        lambda: build("> a", a=ask),
        paused_then(Command(resume={"f" * 32: 1})),
        "f{32} is not pending",
    ),
    "swallowed": (lambda: build("> a", a=swallows), run, SWALLOWED),
    "swallowed async": (lambda: build("> a", a=swallows_async), run_async, SWALLOWED),
    "swallowed by a tool": (careless_tools, run, SWALLOWED),
    "swallowed from below": (lambda: build("> a", a=swallows_a_subgraphs), run, SWALLOWED),
    "half-filled join": (half_join, run, r"'merge' still waiting for \['b'\]"),
}


@pytest.mark.parametrize(("make", "use", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_warns_once_and_raises_when_strict(make, use, message):
    graph = make().compile(InMemorySaver())
    with pytest.warns(GraphWarning, match=message) as caught:
        use(graph)
        use(graph)
    assert len(caught) == 1
    assert Path(caught[0].filename).parent == Path(__file__).parent
    with pytest.raises((InvalidUpdateError, UnknownInterruptError), match=message):
        use(make().compile(InMemorySaver(), strict=True))


def test_a_question_with_no_checkpointer():
    builder = build("> a", a=ask)
    graph = builder.compile()
    with pytest.warns(GraphWarning, match="no checkpointer") as caught:
        assert all("__interrupt__" in graph.invoke({}) for _ in range(2))
    assert [each.lineno for each in caught] == [ask.__code__.co_firstlineno]
    with pytest.raises(InvalidUpdateError, match="no checkpointer"):
        builder.compile(strict=True).invoke({})


def test_each_site_has_its_own_warning():
    graph = build("> a b", a=lambda s: {"x": 1, "y": 1}, b=lambda s: {"x": 1}).compile()
    with pytest.warns(GraphWarning) as caught:
        graph.invoke({})
    assert len(caught) == 3


def test_a_strict_graph_makes_its_subgraphs_mistakes_errors():
    child = build("> a", a=lambda state: {"totle": 1}).compile()
    with pytest.raises(InvalidUpdateError, match=NEAREST):
        build("> team", team=child).compile(strict=True).invoke({})


def test_a_strict_error_is_neither_retried_nor_handled():
    calls = []
    policies = {
        "retry_policy": RetryPolicy(initial_interval=0, jitter=False),
        "error_handler": lambda state: None,
    }
    builder = build("> a", a=(lambda state: calls.append(1) or {"total": "x"}, policies))
    with pytest.raises(InvalidUpdateError):
        builder.compile(strict=True).invoke({})
    assert calls == [1]


def test_sound_graphs_pass_strict_mode(saver):
    def careful(state):
        try:
            return ask(state)
        except GraphBubbleUp:
            raise
        except Exception:
            return None

    class Wider(TypedDict):
        total: int
        own: str

    child = build("> x", schema=Wider, x=lambda state: {"own": "x", "total": 2}).compile()
    builder = build("> a", "> b", "merge team", a=careful, team=child).add_edge(["a", "b"], "merge")
    graph = builder.compile(saver, strict=True)
    [question] = graph.invoke({"total": 1}, THREAD)["__interrupt__"]
    done = graph.invoke(Command(resume={question.id: "yes"}), THREAD)
    assert done == {"log": ["b", "merge"], "pick": "yes", "total": 2}


def append(items: list[int], item: int) -> list[int]:
    return [*items, item]


@dataclass
class Point:
    x: int


class Typed(MessagesState):
    total: int
    ratio: float
    names: Annotated[list[str], operator.add]
    each: Annotated[list[int], append]
    loose: Annotated[list, lambda old, new: [*old, new]]
    mode: NotRequired[Literal["a", "b"] | None]
    point: Point
    anything: Any


class Model(BaseModel):
    total: int = Field(0, ge=0)
    names: Annotated[list[str], operator.add] = []


def strict_run(schema, update):
    return build("> a", schema=schema, a=lambda state: update).compile(strict=True).invoke({})


@pytest.mark.parametrize(
    ("schema", "update"),
    [
        (Typed, {"total": 1, "ratio": 1, "names": ["a"], "each": 1, "loose": 1, "mode": None}),
        (Typed, {"point": Point(1), "anything": object(), "each": Overwrite([1])}),
        (Typed, {"names": {"__overwrite__": ["a"]}}),
        (Typed, {"messages": ["hi", ("ai", "yo"), {"role": "user", "content": "x"}]}),
        (Typed, {"messages": [AIMessage("x", id="1"), RemoveMessage("1")]}),
        (Typed, {"messages": AIMessage("x")}),
        (Model, {"total": "3"}),
    ],
)
def test_strict_mode_takes_writes_that_fit(schema, update):
    assert strict_run(schema, update).keys() >= update.keys()


@pytest.mark.parametrize(
    ("schema", "update", "message"),
    [
        (Typed, {"total": "3"}, "wrote '3' to total: Input should be a valid integer"),
        (Typed, {"names": "abc"}, "wrote 'abc' to names: Input should be a valid list"),
        (Typed, {"names": ["a", 2]}, r"wrote 2 to names\[1\]"),
        (Typed, {"each": [1]}, r"wrote \[1\] to each"),
        (Typed, {"each": Overwrite(1)}, "wrote 1 to each"),
        (Typed, {"mode": "c"}, "wrote 'c' to mode"),
        (Typed, {"point": {"x": 1}}, "to point"),
        (Typed, Command(update={"total": None}), "wrote None to total"),
        (Model, {"total": -1}, "wrote -1 to total: .*greater than or equal to 0"),
    ],
)
def test_strict_mode_refuses_a_write_at_its_node(schema, update, message):
    with pytest.raises(InvalidUpdateError, match=f"Node 'a' .*{message}"):
        strict_run(schema, update)


def test_strict_mode_checks_what_callers_write(saver):
    graph = build("> a", a=ask).compile(saver, strict=True)
    with pytest.raises(InvalidUpdateError, match=r"The input .*'x' to total"):
        graph.invoke({"total": "x"}, THREAD)
    graph.invoke({"total": 1}, THREAD)
    with pytest.raises(InvalidUpdateError, match="'x' to total"):
        graph.update_state(THREAD, {"total": "x"})
    with pytest.raises(InvalidUpdateError, match=r"The input Command .*'x' to total"):
        graph.invoke(Command(resume="yes", update={"total": "x"}), THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": [], "total": 1, "pick": "yes"}


def test_a_graph_that_is_not_strict_checks_no_types():
    assert build("> a", a=lambda s: {"total": "3"}).compile().invoke({})["total"] == "3"
