import pytest

from tests.server.harness import refused


@pytest.mark.parametrize(
    ("graph", "options", "field"),
    [
        ("echo", {"input": {"text": 1}}, "input.text: expected a string"),
        ("echo", {"input": {"times": "2"}}, "input.times"),
        ("echo", {"input": {"times": True}}, "input.times"),
        ("echo", {"input": {"tone": "shrill"}}, "input.tone"),
        ("echo", {"input": {"tags": ["a", 2]}}, "input.tags.1"),
        ("echo", {"input": "hello"}, "input: expected an object"),
        ("typed", {"input": {"count": "many"}}, "input.count"),
        ("chat", {"input": {"messages": [{"text": "hi"}]}}, "input.messages"),
        ("steps", {"input": {"log": "a"}}, "input.log"),
        ("echo", {"command": {"update": {"text": []}}}, "command.update.text"),
        ("echo", {"command": {"goto": "shoot"}}, "'shout'"),
        ("echo", {"input": {"text": "a"}, "command": {"resume": 1}}, "not both"),
        ("echo", {"input": {}, "interrupt_before": ["nowhere"]}, "interrupt_before"),
        ("echo", {"input": {}, "config": {"recursion_limit": 0}}, "config.recursion_limit"),
        ("echo", {"input": {}, "metadata": {"a": "\0"}}, "metadata"),
    ],
)
def test_a_wrong_field_is_named_and_makes_no_run(client, thread, graph, options, field):
    with refused(422, field):
        client.runs.create(thread, graph, **options)
    assert client.runs.list(thread) == []


def test_what_a_graph_can_take_is_let_through(client):
    assert client.runs.wait(None, "typed", input={"count": "2"}) == {"count": 4}
    assert client.runs.wait(None, "echo", input={"text": "\0é", "tags": None})["out"] == "\0É"
    assert len(client.runs.wait(None, "chat", input={"messages": "hi"})["messages"]) == 2


def test_a_wrong_edit_is_refused(client, thread):
    client.runs.wait(thread, "echo", input={"text": "a"})
    with refused(422, "values.text"):
        client.threads.update_state(thread, {"text": 1})
    with refused(422, "nobody"):
        client.threads.update_state(thread, {"text": "b"}, as_node="nobody")


def nested(levels):
    return b'{"metadata": ' + b'{"a":' * levels + b"1" + b"}" * levels + b"}"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (nested(98), 200, ""),
        (nested(100), 422, "deeper than 100"),
        (nested(100_000), 422, "deeper than 100"),
        (b'{"metadata": ', 422, "not JSON"),
        (b'{"metadata": {"a": NaN}}', 422, "not JSON"),
        (b'{"metadata": {"a": "\xff"}}', 422, "not JSON"),
        (b'{"metadata": {"a": 1e999}}', 200, ""),
        (b'{"metadata": {"a": 123456789012345678901234567890}}', 200, ""),
    ],
    ids=lambda each: repr(each)[:24],
)
def test_bodies_are_held_to_json_and_its_limits(http, body, status, words):
    reply = http.post("/threads", content=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, words in reply.text) == (status, True)


def test_a_body_or_page_past_its_limit_is_refused(http):
    def pieces():
        yield b'{"metadata": {"a": "'
        yield from [b"x" * 2**20] * 33
        yield b'"}}'

    reply = http.post("/threads", content=pieces(), headers={"Content-Type": "application/json"})
    assert reply.status_code == 413
    assert http.post("/threads/search", json={"limit": 1001}).json()["errors"][0]["loc"] == [
        "limit"
    ]
