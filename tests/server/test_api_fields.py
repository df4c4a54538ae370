"""The less common routes and fields of the Agent Server's OpenAPI document."""

import re
from uuid import uuid4

from stepgraph.graph import START, StateGraph
from tests.server.local import serving


def test_history_can_be_read_with_get(client, http, thread):
    client.runs.wait(thread, "echo", input={"text": "a"})
    newest, *older = client.threads.get_history(thread)
    asked = {"before": newest["checkpoint"]["checkpoint_id"], "limit": 1, "select": "checkpoint"}
    assert http.get(f"/threads/{thread}/history").json() == [newest, *older]
    found = http.get(f"/threads/{thread}/history", params=asked).json()
    assert found == [{"checkpoint": older[0]["checkpoint"]}]


def test_a_cron_can_be_read(client, http):
    cron_id = client.crons.create("echo", schedule="0 0 1 1 *")["cron_id"]
    assert http.get(f"/runs/crons/{cron_id}").json()["schedule"] == "0 0 1 1 *"
    client.crons.delete(cron_id)
    assert http.get(f"/runs/crons/{cron_id}").status_code == 404


def test_info_and_metrics(http):
    assert http.get("/info").json().keys() >= {
        "version",
        "langgraph_py_version",
        "flags",
        "metadata",
    }
    samples = http.get("/metrics?format=json").json()["samples"]
    assert "stepgraph_runs_queued" in {each["name"] for each in samples}


def test_a_namespace_may_be_sent_label_by_label(client, http):
    client.store.put_item(["one", "two"], "k", {"a": 1})
    assert http.get("/store/items?namespace=one&namespace=two&key=k").json()["value"] == {"a": 1}


async def test_a_field_without_effect_is_named(caplog):
    body = {"assistant_id": "echo", "input": {"text": "a"}, "stream_resumable": True, "new": None}
    async with serving() as http:
        assert "X-Ignored-Fields" not in (await http.post("/runs/wait", json=body)).headers
        reply = await http.post("/runs/wait?a%0Ab=1", json=body | {"feedback_keys": ["tone"]})
    assert (reply.json()["out"], reply.headers["X-Ignored-Fields"]) == ("A", "a%0Ab, feedback_keys")
    assert "request fields ignored" in caplog.text


async def test_so_is_one_inside_a_config_or_a_command():
    config = {"model": "misplaced", "configurable": {"tone": "dry"}}
    run = {"assistant_id": "echo", "input": {"text": "a"}, "config": config}
    command = {"id": 1, "method": "run.start", "params": run | {"langsmith_tracer": {"a": 1}}}
    async with serving() as http:
        waited = await http.post("/runs/wait", json=run)
        started = await http.post("/threads/t/commands", json=command)
    assert waited.headers["X-Ignored-Fields"] == "config.model"
    assert started.headers["X-Ignored-Fields"] == "params.langsmith_tracer, params.config.model"


async def test_a_stream_can_be_joined_for_one_conversation():
    def around(name, node):
        return StateGraph(dict).add_node(name, node).add_edge(START, name).compile()

    graph = around("tools", around("inner", around("work", lambda state: {"a": 1})))
    body = {"assistant_id": "g", "input": {}, "stream_mode": "updates", "stream_subgraphs": True}
    async with serving(graphs={"g": graph}) as http:
        whole = await http.post("/runs/stream", json=body)
        names = re.findall(r"event: (updates.*)", whole.text)

        async def joined(namespace):
            reply = await http.get(whole.headers["Location"], params={"namespace": namespace})
            return re.findall(r"event: (.*)", reply.text)

        assert len(names) == 3
        assert await joined("") == ["metadata", "updates", "end"]
        assert await joined(names[0].split("|")[1]) == ["metadata", *names[:2], "end"]


def test_threads_are_found_by_any_of_some_metadata_and_by_time(client, http):
    mark = {"mark": uuid4().hex}
    a, b, c = (client.threads.create(metadata=mark | {"name": name}) for name in "abc")
    client.runs.wait(a["thread_id"], "echo", input={"text": "a"})
    renamed = client.threads.update(b["thread_id"], metadata={"other": 1})
    assert renamed["updated_at"] > renamed["state_updated_at"] == b["state_updated_at"]

    def found(**asked):
        asked |= {"metadata": mark, "sort_order": "asc"}
        names = [
            each["metadata"]["name"] for each in http.post("/threads/search", json=asked).json()
        ]
        assert http.post("/threads/count", json=asked).json() == len(names)
        return "".join(names)

    assert found(metadata_any=[{"name": "a"}, {"name": "c"}]) == "ac"
    assert found(exclude_metadata={"other": 1}) == "ac"
    assert found(exclude_metadata=[{"name": "a"}, {"name": "c"}]) == "b"
    assert found(created_after=b["created_at"], created_before=c["created_at"]) == "b"
    assert found(state_updated_after=c["created_at"]) == "ac"
    assert found(state_updated_before=c["created_at"]) == "b"
    assert found(sort_by="state_updated_at") == "bca"
