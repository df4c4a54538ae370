"""Prints the findings for each example, and for graphs that LangGraph's libraries build."""

import json
import sys
from importlib import import_module
from pathlib import Path

from stepgraph import compat
from stepgraph.analysis import check
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.pregel import Pregel

EXAMPLES = Path(__file__).parents[2] / "examples"


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def library_graphs():
    from deepagents import create_deep_agent
    from langchain.agents import create_agent, middleware
    from langchain.agents.structured_output import ToolStrategy
    from langgraph.prebuilt import create_react_agent
    from langgraph_supervisor import create_supervisor
    from langgraph_swarm import create_handoff_tool, create_swarm
    from pydantic import BaseModel

    from tests.prebuilt.kit import Scripted

    class Answer(BaseModel):
        text: str

    model = Scripted(lines=[])
    stacked = [
        middleware.HumanInTheLoopMiddleware({"double": True}),
        middleware.ModelCallLimitMiddleware(run_limit=3),
        middleware.ToolCallLimitMiddleware(run_limit=3),
        middleware.TodoListMiddleware(),
        middleware.PIIMiddleware("email"),
        middleware.SummarizationMiddleware(model, trigger=("messages", 9)),
    ]
    workers = [create_react_agent(model, [double], name=name) for name in ("ann", "bob")]
    members = [
        create_agent(model, [create_handoff_tool(agent_name=other)], name=name)
        for name, other in (("ann", "bob"), ("bob", "ann"))
    ]
    return {
        "bare agent": create_agent(model),
        "agent with tools": create_agent(model, [double]),
        "structured agent": create_agent(model, [double], response_format=ToolStrategy(Answer)),
        "agent with middleware": create_agent(model, [double], middleware=stacked),
        "deep agent": create_deep_agent(model, [double]),
        "react agent": create_react_agent(model, [double], post_model_hook=lambda state: None),
        "supervisor": create_supervisor(workers, model=model).compile(),
        "swarm": create_swarm(members, default_active_agent="ann").compile(),
    }


def example_graphs():
    """Each with a checkpointer, as the CLI and the server run it."""
    sys.path.insert(0, str(EXAMPLES))
    return {
        f"{file.name}:{name}": value.copy({"checkpointer": InMemorySaver()})
        for file in sorted(EXAMPLES.glob("*.py"))
        for name, value in vars(import_module(file.stem)).items()
        if isinstance(value, Pregel)
    }


if __name__ == "__main__":
    compat.install()
    graphs = library_graphs() | example_graphs()
    print(json.dumps({name: [f.message for f in check(graph)] for name, graph in graphs.items()}))
