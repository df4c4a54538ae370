"""Uses the libraries built on LangGraph, and prints what each scenario gave as JSON."""

import asyncio
import importlib.util
import json
import sqlite3
import traceback
from dataclasses import dataclass
from importlib.metadata import distribution

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import create_react_agent
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from pydantic import BaseModel

from tests.prebuilt.kit import THREAD, Scripted, call, contents

SCENARIOS = []
scenario = SCENARIOS.append


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


@tool
def double(n: int) -> int:
    """Double a number."""
    return 2 * n


@scenario
def engine():
    return type(create_agent(Scripted(lines=[]))).__module__.partition(".")[0]


@scenario
def agent_with_context_store_and_structured_output():
    @dataclass
    class Context:
        user: str

    class Answer(BaseModel):
        value: int

    @tool
    def remember(text: str, runtime: ToolRuntime[Context]) -> str:
        """Keep a note."""
        runtime.store.put((runtime.context.user,), "note", {"text": text})
        return f"seen {len(runtime.state['messages'])}"

    store = InMemoryStore()
    lines = [[call("double", n=2), call("remember", text="tea")], [call("Answer", value=4)]]
    agent = create_agent(
        Scripted(lines=lines),
        [double, remember],
        response_format=ToolStrategy(Answer),
        context_schema=Context,
        store=store,
    )
    out = agent.invoke(say("hi"), context=Context("ada"))
    return [contents(out)[2:4], out["structured_response"].value, store.get(("ada",), "note").value]


@scenario
def human_in_the_loop():
    lines = [[call("double", "a", n=1), call("double", "b", n=2)], "done"]
    review = mw.HumanInTheLoopMiddleware({"double": True})
    agent = create_agent(
        Scripted(lines=lines), [double], middleware=[review], checkpointer=InMemorySaver()
    )
    [question] = agent.invoke(say("hi"), THREAD)["__interrupt__"]
    waiting = agent.get_state(THREAD).next
    edit = {"type": "edit", "edited_action": {"name": "double", "args": {"n": 50}}}
    resume = Command(resume={"decisions": [{"type": "approve"}, edit]})
    steps = [list(chunk) for chunk in agent.stream(resume, THREAD)]
    said = contents(agent.get_state(THREAD).values)
    return {"said": said, "question": question.value, "waiting": waiting, "steps": steps}


@scenario
def stacked_middleware_async():
    attempts = []

    @tool
    async def flaky() -> str:
        """Fails once."""
        attempts.append(1)
        if len(attempts) == 1:
            raise OSError("down")
        return "up"

    todos = [{"content": "check", "status": "pending"}]
    lines = [[call("flaky")], [call("write_todos", todos=todos)], "never said"]
    middleware = [
        mw.PIIMiddleware("email"),
        mw.ToolRetryMiddleware(initial_delay=0, jitter=False),
        mw.TodoListMiddleware(),
        mw.ModelCallLimitMiddleware(run_limit=2, exit_behavior="end"),
    ]
    agent = create_agent(
        Scripted(lines=lines), [flaky], middleware=middleware, checkpointer=InMemorySaver()
    )
    out = asyncio.run(agent.ainvoke(say("I am ada@example.com"), THREAD))
    return {"said": contents(out), "todos": out["todos"], "keys": sorted(out)}


@scenario
def summarization():
    summarize = mw.SummarizationMiddleware(
        Scripted(lines=["gist"]), trigger=("messages", 5), keep=("messages", 1)
    )
    agent = create_agent(
        Scripted(lines=["1", "2", "3"]), middleware=[summarize], checkpointer=InMemorySaver()
    )
    return [contents(agent.invoke(say(text), THREAD)) for text in "abc"][-1]


@scenario
def deep_agent():
    def write(name):
        return call("write_file", name, file_path=f"/{name}", content=f"text of {name}")

    helper = {
        "name": "helper",
        "description": "Helps.",
        "system_prompt": "Help.",
        "model": Scripted(lines=[[write("b")], "wrote b"]),
        "interrupt_on": {"write_file": True},
    }
    lines = [
        [write("a"), write("c")],
        [call("task", description="write b", subagent_type="helper")],
        [call("read_file", file_path="/b")],
        "done",
    ]
    agent = create_deep_agent(
        Scripted(lines=lines), subagents=[helper], checkpointer=InMemorySaver()
    )
    [question] = agent.invoke(say("hi"), THREAD)["__interrupt__"]
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    state = agent.get_state(THREAD).values
    asked = [action["name"] for action in question.value["action_requests"]]
    return {"said": contents(state), "files": sorted(state["files"]), "asked": asked}


@scenario
def supervisor():
    def worker(name):
        model = Scripted(lines=[[call("double", name, n=2)], f"{name} says 4"])
        return create_react_agent(model, [double], name=name)

    lines = [[call("transfer_to_ann")], [call("transfer_to_bob")], "all done"]
    team = create_supervisor([worker("ann"), worker("bob")], model=Scripted(lines=lines))
    out = team.compile(checkpointer=InMemorySaver()).invoke(say("hi"), THREAD)
    return [[message.name, message.content] for message in out["messages"]]


@scenario
def swarm():
    def member(name, other, lines):
        return create_agent(
            Scripted(lines=lines), [create_handoff_tool(agent_name=other)], name=name
        )

    members = [
        member("ann", "bob", [[call("transfer_to_bob")]]),
        member("bob", "ann", ["bob here", "still bob"]),
    ]
    app = create_swarm(members, default_active_agent="ann").compile(checkpointer=InMemorySaver())
    app.invoke(say("hi"), THREAD)
    out = app.invoke(say("again"), THREAD)
    return {"said": contents(out), "active": out["active_agent"]}


@scenario
def saver_written_for_langgraph():
    # By its file, because stepgraph has a SqliteSaver of its own under this module's name.
    file = distribution("langgraph-checkpoint-sqlite").locate_file(
        "langgraph/checkpoint/sqlite/__init__.py"
    )
    spec = importlib.util.spec_from_file_location("official_sqlite", file)
    spec.loader.exec_module(official := importlib.util.module_from_spec(spec))
    database = sqlite3.connect(":memory:", check_same_thread=False)

    ask = tool("ask", description="Ask.")(lambda: interrupt("sure?"))
    model = Scripted(lines=[[call("ask"), call("double", n=1)], "done"])

    def agent():
        return create_agent(model, [ask, double], checkpointer=official.SqliteSaver(database))

    agent().invoke(say("hi"), THREAD)
    said = contents(agent().invoke(Command(resume="yes"), THREAD))
    history = [[s.metadata["step"], s.next] for s in agent().get_state_history(THREAD)]
    [rows] = database.execute("select count(*) from checkpoints").fetchone()
    return {"said": said, "history": history, "rows": rows}


def outcome(run):
    try:
        return run()
    except Exception:
        return {"failed": traceback.format_exc()}


print(json.dumps({run.__name__: outcome(run) for run in SCENARIOS}))
