from uuid import uuid4

import pytest

from tests.server.harness import refused


def test_each_graph_has_an_assistant(client):
    [echo] = client.assistants.search(graph_id="echo", metadata={"created_by": "system"})
    assert (echo["name"], echo["description"]) == ("echo", "Shouts.")
    assert client.runs.wait(None, echo["assistant_id"], input={"text": "a"})["out"] == "A"
    with refused(409):
        client.assistants.delete(echo["assistant_id"])
    with refused(404, "'echo'"):
        client.runs.wait(None, "ecko", input={})


def test_runs_use_the_current_version(client):
    name = f"Mirror {uuid4()}"
    made = client.assistants.create("mirror", context={"model": "large"}, name=name)["assistant_id"]

    def model(**options):
        return client.runs.wait(None, made, input={}, **options)["seen"]["model"]

    assert (model(), model(context={"model": "own"})) == ("large", "own")
    assert client.assistants.update(made, context={"model": "huge"})["version"] == 2
    assert model() == "huge"
    assert client.assistants.set_latest(made, 1)["version"] == 1
    assert model() == "large"
    assert client.assistants.update(made, description="third")["version"] == 3
    assert [each["version"] for each in client.assistants.get_versions(made)] == [3, 2, 1]
    assert client.assistants.count(name=name[1:].upper()) == 1
    client.assistants.delete(made)
    with refused(404):
        client.assistants.get(made)


def test_a_factory_makes_its_graph_from_the_config(client):
    made = client.assistants.create("made", config={"configurable": {"suffix": "!"}})
    assert client.runs.wait(None, made["assistant_id"], input={"text": "a"})["out"] == "a!"
    assert client.runs.wait(None, "made", input={"text": "a"})["out"] == "a"


def test_a_search_says_where_the_next_page_is(client):
    page = client.assistants.search(limit=2, response_format="object")
    assert (len(page["assistants"]), page["next"]) == (2, "2")
    assert client.assistants.search(limit=1000, response_format="object")["next"] is None


def test_graphs_describe_themselves(client):
    nodes = {node["id"] for node in client.assistants.get_graph("chat", xray=True)["nodes"]}
    assert nodes == {"__start__", "triage:classify", "answer", "__end__"}
    assert list(client.assistants.get_subgraphs("chat")) == ["triage"]
    schemas = client.assistants.get_schemas("mirror")
    assert list(schemas["input_schema"]["properties"]) == ["seen"]
    assert schemas["context_schema"]["properties"]["model"]["default"] == "small"


def test_a_file_written_for_langgraph_runs_on_stepgraph(client):
    assert client.runs.wait(None, "imported", input={}) == {"engine": "stepgraph"}


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("value", 422, "no such model"),
        ("key", 422, "KeyError: 'model'"),
        ("field", 422, "Order.count"),
        ("permission", 403, "not on your plan"),
        ("http", 402, "pay first"),
        ("bug", 500, "RuntimeError"),
    ],
)
def test_a_factory_may_refuse(http, fault, status, words):
    body = {"assistant_id": "made", "input": {}, "config": {"configurable": {"fault": fault}}}
    reply = http.post("/runs/wait", json=body)
    assert (reply.status_code, words in reply.text, "secret" in reply.text) == (status, True, False)
