import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from tests.server.harness import until

HI = {"messages": [{"role": "user", "content": "hi"}]}


def events(parts):
    return [part.event for part in parts]


def ticks(parts):
    return [part.data["tick"] for part in parts if part.event == "custom"]


def test_values_and_updates(client, thread):
    modes = ["values", "updates"]
    parts = list(client.runs.stream(thread, "echo", input={"text": "a"}, stream_mode=modes))
    assert [(part.event, part.data) for part in parts[1:]] == [
        ("values", {"text": "a"}),
        ("updates", {"shout": {"out": "A"}}),
        ("values", {"text": "a", "out": "A"}),
        ("end", None),
    ]
    assert parts[0].data == {"run_id": client.runs.list(thread)[0]["run_id"], "attempt": 1}


def test_tokens_in_both_forms(client):
    modes = ["messages-tuple", "messages"]
    parts = list(client.runs.stream(None, "chat", input=HI, stream_mode=modes))
    pieces = [part.data for part in parts if part.event == "messages"]
    assert [chunk["content"] for chunk, _ in pieces if chunk["content"]] == re.findall(
        r"\S+\s*", "How can I help?"
    )
    assert {metadata["langgraph_node"] for _, metadata in pieces} == {"answer"}
    growing = [part.data[0]["content"] for part in parts if part.event == "messages/partial"]
    assert (growing[0], growing[-1]) == ("How ", "How can I help?")


def test_a_subgraphs_events_carry_its_namespace(client):
    parts = client.runs.stream(None, "chat", input=HI, stream_mode="custom", stream_subgraphs=True)
    [part] = [part for part in parts if part.data == "classifying"]
    assert part.event.startswith("custom|triage:")


def test_the_detailed_modes_keep_the_config_to_themselves(client):
    modes, config = ["tasks", "checkpoints", "debug"], {"configurable": {"api_key": "s3cret"}}
    parts = list(client.runs.stream(None, "echo", input={}, stream_mode=modes, config=config))
    assert set(events(parts)) == {"metadata", *modes, "end"}
    assert "s3cret" not in repr(parts)


def test_callback_events_beside_another_mode(client):
    parts = list(client.runs.stream(None, "chat", input=HI, stream_mode=["events", "updates"]))
    assert "on_chat_model_stream" in {p.data["event"] for p in parts if p.event == "events"}
    assert [list(p.data) for p in parts if p.event == "updates"] == [["triage"], ["answer"]]


def test_a_failure_ends_the_stream_with_its_error(client):
    last = list(client.runs.stream(None, "echo", input={"text": "boom"}))[-1]
    assert (last.event, last.data["error"]) == ("error", "ValueError")


def test_a_stream_resumes_after_the_last_event_seen(client, thread, folder):
    given = folder.steps("a", 4, hold=2)
    stream = client.runs.stream(thread, "steps", input=given, stream_mode=["custom", "values"])
    run = next(stream).data["run_id"]
    seen = next(part for part in stream if part.event == "custom")
    stream.close()
    folder.wait_for("a2")
    rest = client.runs.join_stream(thread, run, last_event_id=seen.id)
    missed = next(part for part in rest if part.event == "custom")
    folder.open()
    assert ticks([seen, missed, *rest]) == [0, 1, 2, 3]
    again = list(client.runs.join_stream(thread, run, stream_mode="custom"))
    assert events(again) == ["metadata", *["custom"] * 4, "end"]
    unknown = next(client.runs.join_stream(thread, run, last_event_id="1-1"))
    assert (unknown.event, unknown.data) == ("gap", {"reason": "unknown_id"})


def test_a_run_is_cancelled_when_its_client_leaves_if_that_was_asked(client, thread, folder):
    given = folder.steps("a", 2, hold=0)
    stream = client.runs.stream(thread, "steps", input=given, on_disconnect="cancel")
    run = next(stream).data["run_id"]
    folder.wait_for("a0")
    stream.close()
    until(lambda: client.runs.get(thread, run)["status"] == "interrupted")


def test_a_threads_stream_follows_all_its_runs(client, thread):
    has_first = Event()

    def outputs():
        found = []
        for part in client.threads.join_stream(thread, last_event_id="-"):
            if part.event == "values" and "out" in part.data:
                last = part.data["out"]
            elif part.event == "metadata" and part.data.get("status") == "run_done":
                found.append(last)
                has_first.set()
                if len(found) == 2:
                    break
        return found

    client.runs.create(thread, "echo", input={"text": "a"})
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(outputs)
        until(has_first.is_set)
        client.runs.create(thread, "echo", input={"text": "b"})
        assert following.result() == ["A", "B"]
