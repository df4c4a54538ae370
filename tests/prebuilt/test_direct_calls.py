"""With no handler attached a plain tool is called directly. Nothing may differ but the speed."""

import contextvars
import functools
import traceback
from datetime import date
from typing import Annotated, Any

import pytest
from langchain_core.callbacks import BaseCallbackHandler, dispatch_custom_event
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, ToolException, tool
from langchain_core.tracers.context import collect_runs
from pydantic import BaseModel, ConfigDict, Field

from stepgraph.config import get_config
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from stepgraph.types import Command
from tests.prebuilt.kit import asking, call, needs_core


class Point(BaseModel):
    x: int
    y: int = 0


class Aliased(BaseModel):
    sender: str = Field(alias="from")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    n: int


class Partial(BaseModel):
    n: int
    secret: str = Field("s", exclude=True)


def coerced(n: int, day: date, at: Point, tags: tuple[str, ...] = ("a",)):
    return repr((n, day, at, tags))


def injected(
    id: Annotated[str, InjectedToolCallId],
    state: Annotated[dict, InjectedState],
    runtime: ToolRuntime,
):
    return [id, state is runtime.state, runtime.tool_call_id]


def configured(settings: RunnableConfig):
    dispatch_custom_event("needs a parent run", None)
    return [
        [
            sorted(c),
            sorted(c["metadata"]),
            sorted(c["configurable"]),
            c["tags"],
            c["recursion_limit"],
        ]
        for c in (settings, get_config())
    ]


def reserved(config: str, callbacks=None):
    return [config, callbacks is None]


def refusing():
    raise ToolException("no")


def echo(**given):
    return given


def returning(output):
    return lambda: output


OUTPUTS = [
    *("", "é", None, 1.5, True, b"", b"bytes", {"é": [1]}, {1, 2}, Point(x=1), range(0)),
    *([], (), ["a", "b"], [1], [{"type": "text", "text": "t"}], ({"type": "text", "text": "t"},)),
    *(["a", {"type": "text", "text": "t"}], [{"type": "other"}], [{"type": ["unhashable"]}]),
    ToolMessage(["x"], tool_call_id="t"),
    Command(goto=[]),
    [Command(), ToolMessage("x", tool_call_id="t")],
    [Command(), "mixed"],
]
CASES = [
    (coerced, {}, {"n": "3", "day": "2024-02-29", "at": {"x": "1"}, "unknown": 1}),
    (coerced, {}, {"n": "x", "at": {}}),
    (coerced, {"handle_validation_error": "bad"}, {}),
    (injected, {}, {"id": "forged"}),
    (configured, {"tags": ["own"], "metadata": {"own": 1}}, {}),
    (reserved, {}, {"config": "mine"}),
    (refusing, {}, {"ignored": 1}),
    (refusing, {"handle_tool_error": True}, {}),
    (lambda: ("text", {"big": 1}), {"response_format": "content_and_artifact"}, {}),
    (echo, {}, {"a": 1}),
    (echo, {"args_schema": Point}, {"x": 1}),
    (echo, {"args_schema": Aliased}, {"from": "me"}),
    (echo, {"args_schema": Open}, {"n": 1, "more": 2}),
    (echo, {"args_schema": Partial}, {"n": 1}),
    (echo, {"args_schema": {"type": "object", "properties": {}}}, {"n": 1}),
    *((returning(output), {}, {}) for output in OUTPUTS),
]


def make(function, is_async=False, **options):
    @functools.wraps(function)
    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    either = {"coroutine": coroutine} if is_async else {"func": function}
    return StructuredTool.from_function(**either, name="t", description="A tool.", **options)


def graph_of(made, **options):
    node = ToolNode([made], handle_tool_errors=True, **options)
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()


def replies(state):
    return [message.model_dump(exclude={"id"}) for message in state["messages"][1:]]


@pytest.mark.parametrize(("function", "options", "args"), CASES)
async def test_both_routes_give_the_same_reply(function, options, args):
    watched = {"callbacks": [BaseCallbackHandler()]}
    input = {"messages": [asking(call("t", **args))]}
    graph = graph_of(make(function, **options))
    assert replies(graph.invoke(input)) == replies(graph.invoke(input, watched))
    graph = graph_of(make(function, is_async=True, **options))
    assert replies(await graph.ainvoke(input)) == replies(await graph.ainvoke(input, watched))


def route():
    return (
        "invoke"
        if any(f.name == "invoke" and "tools" in f.filename for f in traceback.extract_stack())
        else "direct"
    )


def reply_of(graph, config=None):
    return graph.invoke({"messages": [asking(call("t"))]}, config)["messages"][-1].content


@needs_core("1.4.7", "older versions have no fast path")
def test_the_route_is_direct_only_while_nobody_watches(monkeypatch):
    def collecting(request, execute):
        with collect_runs():
            return execute(request)

    graph = graph_of(make(route))
    assert reply_of(graph) == "direct"
    assert reply_of(graph, {"callbacks": [BaseCallbackHandler()]}) == "invoke"
    assert reply_of(graph_of(make(route, callbacks=[BaseCallbackHandler()]))) == "invoke"
    assert reply_of(graph_of(make(route), wrap_tool_call=collecting)) == "invoke"
    monkeypatch.setattr(
        BaseTool, "run", lambda *args, **kw: ToolMessage("patched", tool_call_id="t")
    )
    assert reply_of(graph) == "patched"


def test_a_tool_changed_after_the_node_was_built_is_called_as_changed():
    made = make(route)
    graph = graph_of(made)
    made.func = refusing
    made.handle_tool_error = "declined"
    assert reply_of(graph) == "declined"


def test_a_tools_context_variables_stay_its_own():
    variable = contextvars.ContextVar[Any]("variable", default="unset")

    def after(request, execute):
        execute(request)
        return ToolMessage(variable.get(), tool_call_id="t")

    made = tool("t", description="Sets it.")(lambda: variable.set("leaked"))
    assert reply_of(graph_of(made, wrap_tool_call=after)) == "unset"
