from typing import TypedDict
from uuid import uuid4

from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, StateGraph
from tests.server.harness import refused, until

HI = {"messages": [{"role": "user", "content": "hi"}]}


def ids(threads):
    return [each["thread_id"] for each in threads]


def test_a_thread_is_made_once_amended_and_deleted(client):
    name = f"café {uuid4()}?#%"
    made = client.threads.create(thread_id=name, metadata={"a": 1})
    assert (made["thread_id"], made["status"], made["values"]) == (name, "idle", None)
    with refused(409, "exists already"):
        client.threads.create(thread_id=name)
    assert client.threads.create(thread_id=name, if_exists="do_nothing")["metadata"] == {"a": 1}
    assert client.threads.update(name, metadata={"b": 2})["metadata"] == {"a": 1, "b": 2}
    assert client.runs.wait(name, "echo", input={"text": "a"})["out"] == "A"
    client.threads.delete(name)
    with refused(404, "no thread"):
        client.threads.get(name)
    client.threads.create(thread_id=name)
    assert client.threads.get_history(name) == client.runs.list(name) == []


def test_search_filters_sorts_and_pages(client):
    tag = {"group": str(uuid4())}
    made = ids(client.threads.create(metadata=tag | {"n": n, "of": [n, "x"]}) for n in range(4))
    client.runs.wait(made[1], "echo", input={"text": "a"})
    client.runs.wait(made[2], "approval", input={"order": "A"})
    client.runs.wait(made[3], "echo", input={"text": "boom"}, raise_error=False)

    def found(metadata={}, **filters):  # noqa: B006
        return ids(client.threads.search(metadata=tag | metadata, **filters))

    assert found() == made[::-1]
    assert found(sort_by="created_at", sort_order="asc", limit=2, offset=1) == made[1:3]
    assert found({"n": 1}) == found({"of": [1]}) == found(values={"out": "A"}) == [made[1]]
    assert found({"n": True}) == found({"n": "1"}) == []
    assert found(status="interrupted") == [made[2]]
    assert found(status="error") == [made[3]]
    assert found(ids=made[:1]) == made[:1]
    assert client.threads.count(metadata=tag, status="idle") == 2
    assert client.threads.search(ids=[made[1]], select=["status"], extract={"o": "values.out"}) == [
        {"status": "idle", "extracted": {"o": "A"}}
    ]


def test_history_can_be_paged_and_forked(client, thread):
    client.runs.wait(thread, "echo", input={"text": "a"})
    history = client.threads.get_history(thread)
    assert [each["next"] for each in history] == [[], ["shout"], ["__start__"]]
    assert history[0]["parent_checkpoint"] == history[1]["checkpoint"]
    older = client.threads.get_history(thread, before=history[0]["checkpoint"], limit=1)
    assert older == history[1:2]
    fork = client.threads.update_state(thread, {"text": "b"}, checkpoint=history[1]["checkpoint"])
    assert client.runs.wait(thread, "echo", checkpoint=fork["checkpoint"])["out"] == "B"
    first = client.threads.get_state(
        thread, checkpoint_id=history[0]["checkpoint"]["checkpoint_id"]
    )
    assert first["values"] == {"text": "a", "out": "A"}


def test_an_unknown_checkpoint_is_named(client, thread):
    client.runs.wait(thread, "echo", input={"text": "a"})
    unknown = str(uuid4())
    with refused(404, unknown):
        client.threads.get_state(thread, checkpoint_id=unknown)
    with refused(404, unknown):
        client.threads.update_state(thread, {"text": "b"}, checkpoint_id=unknown)
    failed = client.runs.wait(thread, "echo", checkpoint_id=unknown, raise_error=False)
    assert unknown in failed["__error__"]["message"]
    assert client.threads.get(thread)["values"] == {"text": "a", "out": "A"}


def test_a_subgraphs_state_is_reached_through_its_task(client, thread):
    client.runs.wait(thread, "chat", input=HI)
    [task] = next(s for s in client.threads.get_history(thread) if s["next"] == ["triage"])["tasks"]
    assert client.threads.get_state(thread, task["checkpoint"])["values"]["topic"] == "general"


def test_a_copy_has_the_history_and_goes_its_own_way(client, thread):
    client.runs.wait(thread, "approval", input={"order": "A"})
    copy = client.threads.copy(thread)
    assert copy["status"] == "interrupted"
    answered = client.runs.wait(copy["thread_id"], "approval", command={"resume": "yes"})
    assert answered["log"] == ["yes", "paid"]
    assert client.threads.get_state(thread)["next"] == ["ask"]


def test_a_thread_can_be_made_with_a_history(client):
    steps = [{"updates": [{"values": {"text": "a"}, "as_node": "__start__"}]}]
    made = client.threads.create(graph_id="echo", supersteps=steps)
    assert client.runs.wait(made["thread_id"], "echo") == {"text": "a", "out": "A"}


def test_a_thread_that_the_library_wrote_is_served(server, client):
    class Echo(TypedDict):
        text: str
        out: str

    builder = StateGraph(Echo).add_node("shout", lambda _: {}).add_edge(START, "shout")
    thread = str(uuid4())
    with open_saver(server.db) as saver:
        graph = builder.compile(saver, interrupt_before=["shout"])
        graph.invoke({"text": "a"}, {"configurable": {"thread_id": thread}})
    [found] = client.threads.search(ids=[thread])
    assert (found["status"], found["values"]) == ("interrupted", {"text": "a"})
    assert client.runs.wait(thread, "echo")["out"] == "A"


def test_pruning_keeps_the_latest_state(client, thread):
    client.runs.wait(thread, "echo", input={"text": "a"})
    assert client.threads.prune([thread, "unknown"], strategy="keep_latest") == {"pruned_count": 1}
    assert [each["values"]["out"] for each in client.threads.get_history(thread)] == ["A"]


def test_a_thread_expires(client):
    made = client.threads.create(ttl=0.001)["thread_id"]
    until(lambda: not client.threads.search(ids=[made]))


def test_a_busy_thread_is_not_edited_but_can_be_deleted(client, thread, folder):
    client.runs.create(thread, "steps", input=folder.steps("a", 3, hold=1))
    folder.wait_for("a1")
    assert client.threads.get(thread)["status"] == "busy"
    with refused(409, "busy"):
        client.threads.update_state(thread, {"i": 9})
    client.threads.delete(thread)
    folder.open()
    assert client.threads.search(ids=[thread]) == []
    assert folder.effects == ["a0", "a1"]
