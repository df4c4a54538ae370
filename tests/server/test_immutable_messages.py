"""`--immutable-messages`, which `dev` checks."""

from tests.server.harness import Server

GRAPH = """
from stepgraph.graph import START, MessagesState, StateGraph

def reply(state):
    if state["messages"][-1].content == "meddle":
        state["messages"][0].content = "Edited"
    return {"messages": [("ai", "Yes.")]}

graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
"""


def test_dev_fails_the_run_that_breaks_the_promise(tmp_path):
    (tmp_path / "chat.py").write_text(GRAPH)
    options = ["--db", tmp_path / "a.db", "--immutable-messages", "--no-browser", "--no-reload"]
    with (
        Server("dev", "chat.py:graph", *options, cwd=tmp_path) as server,
        server.client() as client,
    ):
        thread = client.threads.create()["thread_id"]

        def say(*texts):
            return client.runs.wait(thread, "graph", input={"messages": texts}, raise_error=False)

        say(*"abcdefghijkl")
        assert say("meddle")["__error__"]["error"] == "MessageEditedError"
        assert say("again")["messages"][0]["content"] == "a"
