"""A run that is rolled back leaves its thread as it was, and touches no other."""

import pytest

from stepgraph.checkpoint import open_saver


def everything(server, client, thread):
    """The thread's status and questions, and every checkpoint with its tasks' writes."""
    with open_saver(server.db) as saver:
        saved = list(saver.list({"configurable": {"thread_id": thread}}))
        stored = saver.get_thread(thread)
    shown = client.threads.get(thread)
    return shown["status"], shown["interrupts"], stored, saved


def roll_back(client, thread, run):
    client.runs.cancel(thread, run["run_id"], action="rollback", wait=True)


@pytest.mark.parametrize("graph", ["approval", "nested"])
@pytest.mark.parametrize(
    "command",
    [{"resume": "yes"}, {"resume": "yes", "update": {"log": ["edit"]}}, {"goto": "pay"}],
    ids=["answer", "edit", "goto"],
)
def test_a_rolled_back_command_has_no_effect(server, client, thread, folder, graph, command):
    if graph == "nested" and "goto" in command:
        command = {"resume": "yes", "goto": "inner"}
    client.runs.wait(thread, graph, input=folder.order("A", hold=True))
    before = everything(server, client, thread)
    run = client.runs.create(thread, graph, command=command, durability="sync")
    folder.wait_for("paid A")
    roll_back(client, thread, run)
    assert everything(server, client, thread) == before
    assert before[0] == "interrupted"
    folder.open()
    assert client.runs.wait(thread, graph)["__interrupt__"]
    assert client.runs.wait(thread, graph, command={"resume": "no"})["log"] == ["no", "paid"]


def test_a_rolled_back_go_ahead_leaves_the_breakpoint(server, client, thread, folder):
    client.runs.wait(thread, "steps", input=folder.steps("a", 2, hold=0), interrupt_before=["tick"])
    before = everything(server, client, thread)
    run = client.runs.create(thread, "steps")
    folder.wait_for("a0")
    roll_back(client, thread, run)
    assert everything(server, client, thread) == before
    assert before[0] == "interrupted"


def test_rolled_back_input_leaves_the_question_open(server, client, thread, folder):
    client.runs.wait(thread, "approval", input=folder.order("A"))
    before = everything(server, client, thread)
    run = client.runs.create(thread, "steps", input=folder.steps("a", 3, hold=1))
    folder.wait_for("a1")
    roll_back(client, thread, run)
    assert everything(server, client, thread) == before


def test_a_new_answer_to_a_past_question_is_rolled_back(server, client, thread, folder):
    client.runs.wait(thread, "approval", input=folder.order("A", hold=True))
    past = client.threads.get_state(thread)["checkpoint"]
    client.runs.wait(thread, "approval", input=folder.order("B"))
    before = everything(server, client, thread)
    body = {"assistant_id": "approval", "command": {"resume": "yes"}, "checkpoint": past}
    run = client.http.post(f"/threads/{thread}/runs", json=body | {"strict_resume": False})
    folder.wait_for("paid A")
    roll_back(client, thread, run)
    assert everything(server, client, thread) == before


def test_a_copy_keeps_what_is_rolled_back_in_its_source(client, thread, folder):
    run = client.runs.create(thread, "steps", input=folder.steps("a", 3, hold=1), durability="sync")
    folder.wait_for("a1")
    copy = client.threads.copy(thread)["thread_id"]
    roll_back(client, thread, run)
    assert client.threads.get_history(thread) == []
    assert client.threads.get_state(copy)["values"]["log"] == ["a0"]
