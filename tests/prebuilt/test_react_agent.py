from typing import Annotated

import pytest
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from pydantic import BaseModel

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import MessagesState
from stepgraph.prebuilt import InjectedState, create_react_agent
from stepgraph.prebuilt.chat_agent_executor import AgentState, AgentStatePydantic
from stepgraph.types import Command, interrupt
from tests.prebuilt.kit import THREAD, Scripted, asking, call, contents

HI = {"messages": [("user", "hi")]}


@tool
def double(n: int) -> int:
    """Double a number."""
    return 2 * n


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_model_and_tools_take_turns(run, version):
    model = Scripted(lines=[[call("double", "a", n=1), call("double", "b", n=2)], "done"])
    out = run(create_react_agent(model, [double], version=version, name="bob"), HI)
    assert contents(out) == ["hi", "", "2", "4", "done"]
    assert model.shown[1] == out["messages"][:4]
    assert out["messages"][-1].name == "bob"


@pytest.mark.parametrize(
    "prompt",
    [
        "Be brief.",
        SystemMessage("Be brief."),
        lambda state, config: [("system", "Be brief."), *state["messages"]],
        ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{messages}")]),
    ],
)
def test_the_prompt_reaches_the_model_but_not_the_history(run, prompt):
    model = Scripted(lines=["ok"])
    assert contents(run(create_react_agent(model, [], prompt=prompt), HI)) == ["hi", "ok"]
    assert [m.content for m in model.shown[0]] == ["Be brief.", "hi"]


class Named(AgentState):
    user: str


class NamedModel(AgentStatePydantic):
    user: str


@pytest.mark.parametrize("schema", [Named, NamedModel])
def test_hooks_change_what_the_model_sees_and_answer_calls(run, schema):
    def greet(user: Annotated[str, InjectedState("user")]) -> str:
        """Name the user."""
        return user

    def veto(state):
        if dict(state)["messages"][-1].tool_calls:
            return {"messages": [ToolMessage("vetoed", tool_call_id="double")]}
        return None

    model = Scripted(lines=[[call("double", n=1), call("greet")], "done"])
    agent = create_react_agent(
        model,
        [double, greet],
        state_schema=schema,
        pre_model_hook=lambda state: {"llm_input_messages": [SystemMessage("summary")]},
        post_model_hook=veto,
    )
    assert contents(run(agent, {**HI, "user": "ada"})) == ["hi", "", "vetoed", "ada", "done"]
    assert [[m.content for m in shown] for shown in model.shown] == [["summary"]] * 2


class Answer(BaseModel):
    value: int


def test_a_response_format_adds_a_last_call(run):
    model = Scripted(lines=[[call("double", n=2)], "four", [call("Answer", value=4)]])
    out = run(create_react_agent(model, [double], response_format=("Extract.", Answer)), HI)
    assert out["structured_response"] == Answer(value=4)
    assert model.shown[-1][0].content == "Extract."


async def test_the_model_can_be_chosen_for_each_turn():
    async def choose(state, runtime):
        return Scripted(lines=[runtime.context["say"]])

    agent = create_react_agent(choose, [])
    assert contents(await agent.ainvoke(HI, context={"say": "yo"})) == ["hi", "yo"]
    with pytest.raises(RuntimeError, match="ainvoke"):
        agent.invoke(HI)


def test_a_return_direct_tool_has_the_last_word():
    last = tool("last", description="Ends the run.", return_direct=True)(lambda: "bye")
    model = Scripted(lines=[[call("double", n=1)], [call("last")]])
    assert contents(create_react_agent(model, [double, last]).invoke(HI))[-3:] == ["2", "", "bye"]


def test_the_agent_stops_politely_before_the_recursion_limit():
    model = Scripted(lines=[[call("double", str(n), n=n)] for n in range(9)])
    last = create_react_agent(model, [double]).invoke(HI, {"recursion_limit": 6})["messages"][-1]
    assert "Sorry, need more steps" in last.content
    assert not last.tool_calls


def test_after_a_hook_a_call_whose_id_was_answered_before_is_not_run(run):
    model = Scripted(lines=[[call("double", "same", n=1)], [call("double", "same", n=2)]])
    agent = create_react_agent(model, [double], post_model_hook=lambda state: None)
    assert contents(run(agent, HI))[1:] == ["", "2", ""]


def test_parallel_calls_are_approved_by_id(run):
    approve = tool("approve", description="Ask.")(lambda what: interrupt(what))
    model = Scripted(lines=[[call("approve", w, what=w) for w in ("pay", "ship")], "done"])
    agent = create_react_agent(model, [approve], checkpointer=InMemorySaver())
    answers = {q.id: f"ok {q.value}" for q in run(agent, HI, THREAD)["__interrupt__"]}
    out = run(agent, Command(resume=answers), THREAD)
    assert contents(out)[2:] == ["ok pay", "ok ship", "done"]


def test_mistakes_are_named():
    model = Scripted(lines=[])
    with pytest.raises(ValueError, match="remaining_steps"):
        create_react_agent(model, [], state_schema=MessagesState)
    with pytest.raises(ValueError, match=r"lacks \['double'\]"):
        create_react_agent(model.bind_tools([Answer]), [double])
    with pytest.raises(ValueError, match=r"no ToolMessage.*'orphan'"):
        create_react_agent(model, []).invoke({"messages": [asking(call("orphan"))]})
