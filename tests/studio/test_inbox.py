"""Answering paused threads."""

from typing import TypedDict

import pytest
from playwright.sync_api import expect

from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt


@pytest.fixture(autouse=True)
def empty_inbox(client):
    for status in ("interrupted", "error"):
        for thread in client.threads.search(status=status, limit=100):
            client.threads.delete(thread["thread_id"])


@pytest.fixture
def outcome(studio, client):
    """Waits until the inbox says that a thread has finished, and returns its state."""

    def values(thread):
        expect(studio.page.get_by_text("This thread has finished")).to_be_visible()
        return client.threads.get_state(thread)["values"]

    return values


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


def results(state):
    return [message["content"] for message in state["messages"] if message["type"] == "tool"]


def test_threads_wait_oldest_first_and_options_are_buttons(studio, run, outcome):
    labelled = [{"id": "part", "label": "Pay half", "description": "The rest later."}]
    older = run("asking", {"question": {"question": "Ship it?", "options": ["yes", "no"]}})
    newer = run(
        "asking", {"question": {"question": "Pay?", "options": labelled}}, context={"desk": "B"}
    )
    page = studio.open("inbox")
    expect(studio.rows("Paused threads").locator("strong")).to_have_text(["Ship it?", "Pay?"])
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("2")

    studio.button("no").click()
    assert outcome(older)["answer"] == "no"
    page.get_by_role("link", name="Next").click()
    studio.button("Pay half The rest later.").click()
    state = outcome(newer)
    assert (state["answer"], state["desk"]) == ("part", "B")  # It kept the first run's context.
    expect(page.get_by_text("All answered")).to_be_visible()
    expect(page.get_by_text("Someone else")).to_have_count(0)


def test_a_response_schema_is_a_form_and_a_refused_answer_is_kept(studio, run, outcome):
    thread = run("asking", {"question": "How much?", "as_form": True})
    page = studio.open("inbox")
    studio.field("amount").fill("-5")
    studio.field("note").fill("first half")
    studio.button("Send answer").click()
    expect(page.get_by_role("alert")).to_contain_text("minimum of 0")
    expect(studio.field("note")).to_have_value("first half")

    studio.field("amount").fill("12.5")
    studio.button("Send answer").click()
    assert outcome(thread)["answer"] == {"amount": 12.5, "urgent": False, "note": "first half"}
    studio.was_refused(422)


@pytest.mark.parametrize(
    ("typed", "as_json", "answer"),
    [("42", False, "42"), ("false", True, False), ("[9007199254740993]", True, [2**53 + 1])],
)
def test_any_other_question_takes_text_or_json(studio, run, outcome, typed, as_json, answer):
    thread = run("asking", {"question": ["anything", 1]})
    studio.open("inbox")
    studio.field("As JSON").set_checked(as_json)
    studio.field("Answer").fill(typed)
    studio.button("Send answer").click()
    assert outcome(thread)["answer"] == answer


def test_langchain_tool_calls_are_approved_edited_and_rejected(studio, run, outcome):
    thread = run("batched", said("refund 1, refund 2, refund 3"))
    studio.open("inbox")
    first, second, third = (studio.region("refund").nth(index) for index in range(3))
    first.get_by_role("button", name="Approve").click()
    second.get_by_role("button", name="Edit").click()
    second.get_by_label("order", exact=True).fill("22")
    second.get_by_role("button", name="Approve with changes").click()
    expect(studio.button("Send decisions")).to_be_disabled()
    third.get_by_role("button", name="Reject").click()
    third.get_by_label("Reason").fill("paid already")
    third.get_by_role("button", name="Reject the call").click()
    studio.button("Send decisions").click()

    told = "\n".join(results(outcome(thread)))
    assert "Order 1 is paid back" in told and "Order 22 is paid back" in told
    assert "paid already" in told and "Order 3" not in told and "Order 2 " not in told


def test_tool_calls_that_pause_one_by_one_are_answered_one_by_one(studio, run, outcome):
    thread = run("per_call", said("refund 1, refund 2"))
    studio.open("inbox")
    calls = studio.region("refund")
    calls.filter(has_text="order2").get_by_role("button", name="Edit").click()
    studio.field("order").fill("22")
    calls.filter(has_text="order1").get_by_role("button", name="Approve", exact=True).click()
    expect(calls).to_have_count(1)
    studio.button("Approve with changes").click()
    told = "\n".join(results(outcome(thread)))
    assert "Order 1 is paid back" in told and "Order 22 is paid back" in told


def test_an_agent_inbox_request_gets_the_answers_it_allows(studio, run, outcome):
    request = {
        "action_request": {"action": "email", "args": {"to": "a@example.com"}},
        "config": {"allow_accept": True, "allow_edit": True, "allow_ignore": False},
    }
    thread = run("asking", {"question": [request]})
    studio.open("inbox")
    expect(studio.region("email").get_by_role("button")).to_have_text(["Approve", "Edit"])
    studio.button("Edit").click()
    studio.field("to").fill("b@example.com")
    studio.button("Approve with changes").click()
    edited = {"action": "email", "args": {"to": "b@example.com"}}
    assert outcome(thread)["answer"] == [{"type": "edit", "args": edited}]


def test_it_says_so_when_someone_answers_while_the_question_is_read(studio, run, client):
    thread = run("asking", {"question": {"options": ["mine"]}})
    page = studio.open("inbox")
    expect(studio.button("mine")).to_be_visible()
    client.runs.wait(thread, "asking", command={"resume": "theirs"})
    expect(page.get_by_text("Someone else answered first")).to_be_visible()
    expect(studio.button("mine")).to_have_count(0)


def test_it_says_so_when_an_answer_arrives_second(studio, run, client, outcome):
    thread = run("asking", {"question": {"options": ["mine"]}})
    page = studio.open("inbox")

    def overtake(route):
        client.runs.wait(thread, "asking", command={"resume": "theirs"})
        route.continue_()

    page.route("**/runs/answer", overtake)
    studio.button("mine").click()
    expect(page.get_by_text("Someone else answered firstYour answer was not used")).to_be_visible()
    assert outcome(thread)["answer"] == "theirs"
    studio.was_refused(409)


def test_a_thread_that_the_library_paused_is_answered(studio, folder, outcome):
    # The served graph's twin: the library stores no graph's name, so the server goes by shape.
    twin = StateGraph(TypedDict("Asking", {"question": str})).add_edge(START, "ask")
    twin.add_node("ask", lambda state: interrupt(state["question"]))
    with open_saver(str(folder / "studio.db")) as saver:
        config = {"configurable": {"thread_id": "订单 #7?"}}
        twin.compile(saver).invoke({"question": "Which tea?"}, config)
    studio.open("inbox")
    expect(studio.rows("Paused threads")).to_contain_text("Which tea?asking 订单 #7?")
    studio.field("Answer").fill("green")
    studio.button("Send answer").click()
    assert outcome("订单 #7?")["answer"] == "green"


def test_a_breakpoint_is_continued(studio, run, outcome):
    thread = run("report", {"topic": "tea"}, interrupt_before=["write"])
    page = studio.open("inbox")
    expect(page.get_by_text("Stopped before write")).to_be_visible()
    studio.button("Continue").click()
    assert outcome(thread)["text"] == "tea"


def test_a_question_that_went_away_is_not_blamed_on_someone_else(studio, run, client):
    thread = run("asking", {"question": {"options": ["mine"]}})
    page = studio.open("inbox")

    def replace_question(route):
        client.runs.wait(thread, "asking", input={"question": {"options": ["newer"]}})
        route.continue_()

    page.route("**/runs/answer", replace_question)
    studio.button("mine").click()
    expect(page.get_by_text("This question is no longer open")).to_be_visible()
    expect(studio.button("newer")).to_be_visible()
    expect(page.get_by_text("Someone else")).to_have_count(0)
    studio.was_refused(409)


def test_an_answer_to_a_question_that_has_changed_is_refused(studio, run, client, folder, outcome):
    (folder / "offers").write_text("keep delete")
    thread = run("offering", {"gate": "offers"})
    page = studio.open("inbox")

    def ask_again(route):
        (folder / "offers").write_text("delete keep")
        client.runs.wait(thread, "offering")
        route.continue_()

    page.route("**/runs/answer", ask_again, times=1)
    studio.button("keep").click()
    expect(page.get_by_role("alert")).to_contain_text("This question has changed")
    studio.button("keep").click()
    assert outcome(thread)["notes"] == ["keep"]
    studio.was_refused(409)


def test_a_double_click_answers_one_question(studio, run, client, outcome):
    thread = run("twice", {"topic": "tea"})
    page = studio.open("inbox")
    studio.button("pay").dblclick()
    expect(page.get_by_role("heading", name="Pay 2?")).to_be_visible()
    studio.button("pay").hover()
    expect(studio.button("pay")).to_be_enabled()
    page.mouse.down(click_count=2)  # As when the first click's answer came back at once.
    page.mouse.up(click_count=2)
    page.reload()
    expect(page.get_by_role("heading", name="Pay 2?")).to_be_visible()
    assert len(client.runs.list(thread)) == 2

    studio.tab_to(studio.button("pay")).press("Enter")
    assert outcome(thread)["notes"] == ["pay", "pay", "file"]
    page.get_by_text("2 answers").click()
    answers = page.get_by_role("list", name="Answers").get_by_role("listitem")
    expect(answers).to_have_text(["Pay 1?payjust now", "Pay 2?payjust now"])


def test_answers_to_two_questions_both_count(studio, run, folder, outcome):
    thread = run("desks", {"gate": "gate-both"})
    page = studio.open("inbox")
    studio.button("yes first").click()
    expect(studio.button("Cancel")).to_be_visible()
    expect(studio.button("yes first")).to_have_count(0)
    expect(studio.rows("Paused threads")).to_contain_text("Running")
    studio.button("yes second").click()
    expect(page.get_by_role("group", name="Question")).to_have_count(0)
    (folder / "gate-both").touch()
    assert outcome(thread)["notes"] == ["yes first", "yes second"]
    expect(page.get_by_text("Someone else")).to_have_count(0)


def test_a_thread_with_an_open_question_stays_after_a_failure(studio, run):
    run("desks", {"topic": "boom"})
    run("report", {"topic": "boom"}, raise_error=False)
    page = studio.open("inbox")
    studio.button("yes first").click()
    expect(page.get_by_role("alert")).to_contain_text("first failed with ValueError")
    studio.open("threads")
    page.reload()
    page.get_by_role("link", name="Inbox 1").click()
    expect(studio.rows("Paused threads")).to_contain_text(["Failed"])
    expect(studio.button("yes second")).to_be_enabled()
    expect(page.locator(".answers summary")).to_contain_text("yes first just now (its run failed)")


def test_a_thread_with_an_open_question_stays_after_cancel(studio, run, folder, outcome):
    thread = run("desks", {"gate": "gate-desk"})
    page = studio.open("inbox")
    studio.button("yes first").click()
    expect(studio.region("Selected thread").get_by_role("status")).to_contain_text("Running first")
    studio.button("Cancel").click()
    expect(page.locator(".answers summary")).to_contain_text("(its run was cancelled)")
    page.reload()
    expect(studio.rows("Paused threads")).to_contain_text(["first? (and 1 more)"])
    (folder / "gate-desk").touch()
    studio.button("yes second").click()
    studio.button("yes first").click()
    assert outcome(thread)["notes"] == ["yes first", "yes second"]


def test_the_inner_node_that_asks_is_named(studio, run):
    run("nested", {"topic": "tea"})
    card = studio.open("inbox").get_by_role("group", name="Question from review:check")
    expect(card).to_contain_text("Waiting in review › check")


def test_a_deadline_a_sleep_and_an_event_are_shown_and_can_be_ended(studio, run, outcome):
    thread = run("waiting", {"seconds": 7200})
    page = studio.open("inbox")
    row, card = studio.rows("Paused threads"), page.get_by_role("group", name="Question")
    expect(row).to_contain_text("Times out in 2h")
    expect(card).to_contain_text("Times out in 2hRefund 40?")
    studio.button("yes").click()
    expect(card).to_contain_text("Wakes in 3dSleeping until")
    expect(row).to_contain_text("Wakes in 3d")
    studio.tab_to(studio.button("Wake now")).press("Enter")
    expect(row).to_contain_text("Waiting for the event 'paid'")
    studio.field("Payload as JSON").fill('{"amount": 40.0}')
    studio.button("Go on with this payload").click()
    assert repr(outcome(thread)["payment"]) == "{'amount': 40.0}"


def test_an_overdue_wait_says_when_it_was_due(studio, run):
    run("waiting", {"seconds": 7200})
    page = studio.open("threads")
    page.evaluate("const now = Date.now; void (Date.now = () => now() + 125 * 60_000)")
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".deadline")).to_have_text(["Was due 5m ago"] * 2)


def test_waits_that_a_deadline_or_an_event_ended_say_so(studio, run, server, outcome):
    thread = run("waiting", {"seconds": 0.1})
    page = studio.open(f"inbox?thread={thread}")
    expect(page.get_by_text("Timed out just now: Refund 40?")).to_be_visible()
    studio.button("Wake now").click()
    expect(studio.field("Payload as JSON")).to_be_visible()
    with server.http() as http:
        http.post(f"/threads/{thread}/events", json={"name": "paid", "payload": 40})
    expect(page.get_by_text("The event paid arrived just now")).to_be_visible()
    assert outcome(thread) == {"seconds": 0.1, "answer": "no", "payment": 40}
    expect(page.get_by_text("Someone else")).to_have_count(0)
    studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="Start").click()
    expect(studio.region("Checkpoint")).to_contain_text("Timed out just now")


def test_at_most_once_work_runs_again_only_when_told_to(studio, run, folder, outcome):
    thread = run("paying", {"ledger": "ledger"}, raise_error=False)
    page = studio.open(f"inbox?thread={thread}")
    card = page.get_by_role("group", name="Question from bank:pay")
    studio.button("Retry").click()
    expect(card).to_contain_text("may or may not have had its effect")
    assert (folder / "ledger").read_text() == "paid\n"
    studio.button("Run it again").click()
    studio.button("Retry").click()
    studio.field("Result as JSON").fill('{"paid_on": "2024-02-29"}')
    studio.button("Go on with this result").click()
    assert outcome(thread)["seen"] == "datetime.date(2024, 2, 29)"
    assert (folder / "ledger").read_text() == "paid\n" * 2
