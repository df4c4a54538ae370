import shlex
from pathlib import Path

import pytest

GRAPH = """
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from stepgraph.graph import START, MessagesState, StateGraph

usage = {"input_tokens": 700, "output_tokens": 300, "total_tokens": 1000}
reply = AIMessage("More", usage_metadata=usage, response_metadata={"model_name": "large"})
model = FakeMessagesListChatModel(responses=[reply])
graph = StateGraph(MessagesState).add_node("think", lambda _: {"messages": model.invoke("Hi")})
graph.add_edge(START, "think").add_edge("think", "think")
"""


@pytest.mark.parametrize("how", [(), ("--sync",)])
def test_run_shows_its_tokens_and_keeps_to_a_budget(cli, how):
    Path("loop.py").write_text(GRAPH)
    first = cli("run", "loop.py:graph", "-m", "Hi", "--token-budget", 2500, "--json", *how)
    used = {"input_tokens": 2100, "output_tokens": 900, "total_tokens": 3000}
    assert (first.status, first.end["usage"]) == (3, used | {"by_model": {"large": used}})
    [command] = first.end["commands"]
    second = cli(*shlex.split(command.replace("ANSWER", "yes"))[1:])
    assert "tokens 2,100 in, 900 out (large)" in second.out
    assert "? This run has used 3000 tokens of a budget of 2500. Go on?" in second.out
