"""An answer reaches the question it was given to, once."""

from concurrent.futures import ThreadPoolExecutor

from langgraph_sdk.errors import ConflictError

from tests.server.harness import refused


def test_a_second_answer_is_refused(client, thread, folder):
    paused = client.runs.wait(thread, "approval", input=folder.order("A", hold=True))
    [question] = paused["__interrupt__"]
    assert question["value"] == {"order": "A"}
    assert list(client.threads.get(thread)["interrupts"].values()) == [[question]]
    run = client.runs.create(thread, "approval", command={"resume": "yes"})
    folder.wait_for("paid A")
    with refused(409):
        client.runs.create(thread, "approval", command={"resume": "no"})
    folder.open()
    assert client.runs.join(thread, run["run_id"])["log"] == ["yes", "paid"]
    with refused(409, "not waiting"):
        client.runs.create(thread, "approval", command={"resume": "no"})
    assert folder.effects == ["paid A"]


def race(start):
    def tried(number):
        try:
            return start(number)
        except ConflictError:
            return None

    with ThreadPoolExecutor(8) as pool:
        return [run for run in pool.map(tried, range(8)) if run]


def test_of_simultaneous_answers_one_is_taken(client, thread, folder):
    client.runs.wait(thread, "approval", input=folder.order("A"))
    [run] = race(lambda n: client.runs.create(thread, "approval", command={"resume": f"yes {n}"}))
    answer = run["kwargs"]["command"]["resume"]
    assert client.runs.join(thread, run["run_id"])["log"] == [answer, "paid"]
    assert folder.effects == ["paid A"]


def test_of_simultaneous_go_aheads_at_a_breakpoint_one_is_taken(client, thread, folder):
    client.runs.wait(thread, "steps", input=folder.steps("a", 2, hold=0), interrupt_before=["tick"])
    assert client.threads.get(thread)["status"] == "interrupted"
    [run] = race(lambda _: client.runs.create(thread, "steps", interrupt_before=["tick"]))
    folder.open()
    assert client.runs.join(thread, run["run_id"])["log"] == folder.effects == ["a0"]


def test_a_stale_answer_does_not_reach_the_next_question(client, thread):
    [first] = client.runs.wait(thread, "twice", input={"order": "A"})["__interrupt__"]
    seen = client.threads.get_state(thread)["checkpoint"]
    [second] = client.runs.wait(thread, "twice", command={"resume": "yes"})["__interrupt__"]
    with refused(409, second["id"]):
        client.runs.wait(thread, "twice", command={"resume": {first["id"]: "again"}})
    with refused(409, "moved on"):
        client.runs.wait(thread, "twice", command={"resume": "again"}, checkpoint=seen)
    answered = client.runs.wait(thread, "twice", command={"resume": {second["id"]: False}})
    assert answered["log"] == ["yes", False]


def test_a_queued_answer_fails_if_its_question_is_replaced(client, thread):
    client.runs.wait(thread, "approval", input={"order": "cheap"})
    late = client.runs.create(thread, "approval", command={"resume": "yes"}, after_seconds=1.5)
    client.runs.wait(thread, "approval", input={"order": "dear"})
    joined = client.runs.join(thread, late["run_id"])
    state = client.threads.get(thread)
    assert (state["status"], state["values"]["order"]) == ("interrupted", "dear")
    # On a slow machine the answer comes first, and then it is the cheap order that is paid.
    assert "__error__" in joined or joined["order"] == "cheap"


def test_several_questions_are_answered_by_id(client, thread):
    questions = client.runs.wait(thread, "both", input={})["__interrupt__"]
    with refused(409, "several questions"):
        client.runs.wait(thread, "both", command={"resume": "yes"})
    for question in questions:
        answer = {question["id"]: question["value"]["order"]}
        output = client.runs.wait(thread, "both", command={"resume": answer})
    assert output == {"log": ["a", "b"]}


def test_a_past_question_is_answered_anew_on_request(client, thread):
    client.runs.wait(thread, "approval", input={"order": "A"})
    seen = client.threads.get_state(thread)["checkpoint"]
    client.runs.wait(thread, "approval", command={"resume": "yes"})
    client.runs.wait(thread, "approval", checkpoint=seen)
    assert client.runs.wait(thread, "approval", command={"resume": "no"})["log"] == ["no", "paid"]
