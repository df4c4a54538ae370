"""The thread-streaming protocol. `test_javascript.py` drives it with the React hook too."""

import asyncio
import json
from contextlib import contextmanager
from itertools import pairwise
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk

from stepgraph._json import jsonable
from stepgraph.server.thread_streaming.messages import MessageTranslation

pytestmark = pytest.mark.filterwarnings("ignore:.*(threads.stream|v3|protocol).*")

EVERYTHING = [
    "values",
    "updates",
    "messages",
    "tools",
    "lifecycle",
    "input",
    "checkpoints",
    "custom",
]


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def command(http, thread, method, **params):
    return http.post(
        f"/threads/{thread}/commands", json={"id": 7, "method": method, "params": params}
    )


def start(http, thread, assistant, given, **params):
    reply = command(http, thread, "run.start", assistant_id=assistant, input=given, **params)
    assert reply.status_code == 200, reply.text
    return reply.json()


@contextmanager
def listening(http, thread, channels, **filters):
    body = {"channels": channels, **filters}
    with http.stream("POST", f"/threads/{thread}/stream/events", json=body) as reply:
        assert reply.status_code == 200, reply.read()
        yield (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))


def to_the_end(events):
    """Read events up to the end of a run."""
    read = []
    for event in events:
        read.append(event)
        is_root_lifecycle = event["method"] == "lifecycle" and not event["params"]["namespace"]
        if is_root_lifecycle and event["params"]["data"]["event"] != "running":
            return read
    raise AssertionError(f"the stream ended after {read}")


def replay(http, thread, channels=EVERYTHING, **filters):
    with listening(http, thread, channels, **filters) as events:
        return to_the_end(events)


def data(events, method):
    return [each["params"]["data"] for each in events if each["method"] == method]


def test_the_python_sdk_streams_tokens_and_gets_each_turns_own_output(server):
    async def chat():
        async with server.async_client() as client:
            async with client.threads.stream(assistant_id="support") as thread:
                await thread.run.start(input=say("one"))
                messages = [each async for each in thread.messages]
                texts = [await each.text for each in messages]
            async with client.threads.stream(thread.thread_id, assistant_id="support") as thread:
                await thread.run.start(input=say("two"))
                return texts, await thread.output

    texts, output = asyncio.run(chat())
    assert texts == ["You said: one"]
    assert output["messages"][-1]["content"] == "You said: two"


def test_a_run_is_told_in_order_and_the_same_to_every_connection(http):
    start(http, thread := str(uuid4()), "support", say("hi"))
    events = replay(http, thread)
    assert [(each["event"], each["graph_name"]) for each in data(events, "lifecycle")] == [
        ("running", "support"),
        ("started", "triage"),
        ("completed", "triage"),
        ("completed", "support"),
    ]
    assert [each["event"] for each in data(events, "messages")] == [
        "message-start",
        "content-block-start",
        *["content-block-delta"] * 3,
        "content-block-finish",
        "message-finish",
    ]
    assert data(events, "custom") == [{"payload": "classifying"}]
    assert [each["node"] for each in data(events, "updates")] == ["classify", "triage", "reply"]
    before_values = {a["method"] for a, b in pairwise(events) if b["method"] == "values"}
    assert before_values == {"checkpoints"}

    def ids(found):
        return [(each["seq"], each["event_id"]) for each in found]

    assert [each["seq"] for each in events] == sorted({each["seq"] for each in events})
    for place in (0, len(events) // 2, len(events) - 2):
        assert ids(replay(http, thread, since=events[place]["seq"])) == ids(events[place + 1 :])
    at_root = [each for each in events if not each["params"]["namespace"]]
    assert ids(replay(http, thread, depth=0)) == ids(at_root)


def test_only_the_latest_run_is_replayed_but_for_subgraphs_that_are_named(http, thread):
    for text in "one", "two":
        since = start(http, thread, "support", say(text))["meta"]["applied_through_seq"]
        replay(http, thread, since=since)
    assert len(data(replay(http, thread), "custom")) == 1
    events = replay(http, thread, namespaces=[[], ["triage"]], depth=0)
    assert len(data(events, "custom")) == 2
    assert [each["event"] for each in data(events, "messages")].count("message-start") == 1


def test_a_subgraphs_question_is_answered_once(http, thread):
    start(http, thread, "nested", {"order": "A"})
    *_, asked, ended = replay(http, thread, ["input", "lifecycle", "tools"])
    assert ended["params"]["data"]["event"] == "interrupted"
    assert asked["params"]["namespace"][0].startswith("inner:")
    assert asked["params"]["data"]["payload"] == {"order": "A"}
    answer = {"interrupt_id": asked["params"]["data"]["interrupt_id"], "response": False}
    assert command(http, thread, "input.respond", **answer).status_code == 200
    events = replay(http, thread)
    assert data(events, "input.answered") == [{"interrupt_ids": [answer["interrupt_id"]]}]
    assert data(events, "values")[-1]["log"] == [False, "paid"]
    again = command(http, thread, "input.respond", **answer)
    assert again.status_code == 409
    assert "not waiting" in again.json()["message"]


def test_several_questions_are_answered_together(http, thread):
    start(http, thread, "both", {})
    responses = [
        {"interrupt_id": each["interrupt_id"], "response": each["payload"]["order"]}
        for each in data(replay(http, thread), "input.requested")
    ]
    command(http, thread, "input.respond", responses=responses)
    assert data(replay(http, thread), "values")[-1]["log"] == ["a", "b"]


def test_an_answer_keeps_the_settings_of_the_run_that_asked(http, thread):
    start(http, thread, "support", say("refund A"), config={"configurable": {"suffix": "!"}})
    [asked] = data(replay(http, thread), "input.requested")
    command(http, thread, "input.respond", interrupt_id=asked["interrupt_id"], response="yes")
    assert data(replay(http, thread), "tools")[-1]["output"]["content"] == "refunded A!"


def test_an_answer_does_not_inherit_the_headers_of_the_run_that_asked(http, client, thread):
    client.runs.wait(thread, "approval", input={"order": "A"}, headers={"x-tenant": "anns"})
    [asked] = data(replay(http, thread), "input.requested")
    command(http, thread, "input.respond", interrupt_id=asked["interrupt_id"], response="yes")
    settings = [run["kwargs"]["config"]["configurable"] for run in client.runs.list(thread)]
    assert ["x-tenant" in each for each in settings] == [False, True]


def test_a_message_to_a_paused_thread_approves_nothing(http, thread, folder):
    for order in "AB":
        start(http, thread, "approval", folder.order(order))
        [asked] = data(replay(http, thread), "input.requested")
        assert asked["payload"] == {"order": order}
    assert folder.effects == []


def test_a_question_is_offered_when_no_events_tell_of_it(http, client, thread):
    [asked] = client.runs.wait(thread, "approval", input={"order": "A"})["__interrupt__"]
    copy = client.threads.copy(thread)["thread_id"]
    for each in thread, copy:
        [offered] = data(replay(http, each), "input.requested")
        assert (offered["interrupt_id"], offered["payload"]) == (asked["id"], {"order": "A"})
        command(http, each, "input.respond", interrupt_id=asked["id"], response="yes")
        assert data(replay(http, each), "values")[-1]["log"] == ["yes", "paid"]


def test_state_that_was_edited_since_is_not_replayed(http, client, thread):
    start(http, thread, "echo", {"text": "a"})
    assert data(replay(http, thread), "values")
    client.threads.update_state(thread, {"out": "edited"})
    assert {each["method"] for each in replay(http, thread)} == {"lifecycle"}


def test_a_run_that_another_client_starts_is_seen(http, client, thread):
    with listening(http, thread, ["values", "lifecycle"]) as events:
        client.runs.create(thread, "echo", input={"text": "a"})
        assert data(to_the_end(events), "values")[-1]["out"] == "A"


@pytest.mark.parametrize(
    ("method", "params", "status", "code", "words"),
    [
        ("run.begin", {}, 400, "unknown_command", "run.start"),
        ("state.get", {}, 400, "not_supported", "/state"),
        ("run.start", {}, 422, "invalid_argument", "params.assistant_id"),
        ("run.start", {"assistant_id": "ecko"}, 404, "unknown_error", "echo"),
        (
            "run.start",
            {"assistant_id": "echo", "input": {"text": 1}},
            422,
            "invalid_argument",
            "text",
        ),
        ("input.respond", {"response": 1}, 422, "invalid_argument", "params.interrupt_id"),
        ("input.respond", {"interrupt_id": "x"}, 422, "invalid_argument", "not an interrupt's id"),
        ("input.respond", {"responses": []}, 422, "invalid_argument", "params.responses"),
        ("input.respond", {"interrupt_id": "0" * 32}, 409, "unknown_error", "no answer"),
    ],
)
def test_a_bad_command_is_refused_by_name(dev, method, params, status, code, words):
    with dev.http() as http:
        thread = http.post("/threads", json={}).json()["thread_id"]
        reply = command(http, thread, method, **params)
    error = reply.json()
    assert (reply.status_code, error["type"], error["id"], error["error"]) == (
        status,
        "error",
        7,
        code,
    )
    assert words in error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "channels"),
        ({"channels": ["value"]}, "no channel 'value'"),
        ({"channels": ["values"], "since": -1}, "since"),
        ({"channels": ["values"], "namespaces": ["a"]}, "namespaces"),
    ],
)
def test_a_bad_subscription_is_refused_by_name(dev, body, words):
    with dev.http() as http:
        reply = http.post("/threads/any/stream/events", json=body)
    assert reply.status_code == 422
    assert words in reply.json()["detail"]


def test_a_stream_ends_when_its_thread_is_given_away(guarded, ann, bob, folder):
    thread = bob.threads.create()["thread_id"]
    with guarded.http(Authorization="Bearer bob") as http:
        run = start(http, thread, "steps", folder.steps("late", 1, hold=0))["result"]["run_id"]
        with listening(http, thread, EVERYTHING) as events:
            bob.threads.update(thread, metadata={"give_to": "ann"})
            folder.open()
            assert ann.runs.join(thread, run)["log"] == ["late0"]
            *read, last = events
    assert "late0" not in str(read)
    assert (last["type"], last["error"]) == ("error", "permission_denied")


def blocks(*messages):
    """Return the blocks that the messages' events finish, and the last event."""
    chunks = [jsonable(each.model_copy(update={"id": "m"})) for each in messages]
    translation = MessageTranslation(chunks[0], {})
    events = [event for chunk in chunks for event in translation.add(chunk)]
    events += translation.close()
    finished = {x["index"]: x["content"] for x in events if x["event"] == "content-block-finish"}
    return [finished[index] for index in range(len(finished))], events[-1]


def piece(index, args, name=None):
    return AIMessageChunk(
        "", tool_call_chunks=[{"index": index, "args": args, "name": name, "id": name}]
    )


def test_interleaved_tool_calls_are_kept_apart():
    found, _ = blocks(
        piece(0, '{"x"', "a"),
        piece(1, "", "b"),
        piece(0, ": 1}"),
        piece(2, "{", "c"),
        piece(1, "{}"),
    )
    assert [(each["type"], each["name"], each["args"]) for each in found] == [
        ("tool_call", "a", {"x": 1}),
        ("tool_call", "b", {}),
        ("invalid_tool_call", "c", "{"),
    ]


def test_a_providers_own_blocks_become_standard_ones_and_usage_adds_up():
    def anthropic(block, tokens=0):
        usage = {"input_tokens": 0, "output_tokens": tokens, "total_tokens": tokens}
        metadata = {"model_provider": "anthropic"}
        return AIMessageChunk([block], response_metadata=metadata, usage_metadata=usage)

    found, last = blocks(
        anthropic({"type": "thinking", "thinking": "Let me ", "index": 0}, 2),
        anthropic({"type": "thinking", "thinking": "see.", "index": 0}),
        anthropic({"type": "text", "text": "Yes", "index": 1}, 3),
    )
    assert found == [
        {"type": "reasoning", "reasoning": "Let me see."},
        {"type": "text", "text": "Yes"},
    ]
    assert last["usage"]["output_tokens"] == 5


def test_a_message_that_comes_whole_has_all_its_blocks():
    call = {"type": "tool_call", "name": "a", "args": {"x": 1}, "id": "1"}
    found, last = blocks(AIMessage("Sure.", tool_calls=[call]))
    assert found == [{"type": "text", "text": "Sure."}, call]
    assert last["event"] == "message-finish"
