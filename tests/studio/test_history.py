"""Time travel."""

import json

import pytest
from playwright.sync_api import expect


def edit_json(studio, change):
    studio.button("Edit state").click()
    state = json.loads(studio.field("State as JSON").input_value())
    change(state)
    studio.field("State as JSON").fill(json.dumps(state))


def test_a_step_shows_its_changes_authors_and_parallel_tasks(studio, run):
    page = studio.open(f"history?thread={run('report', {'topic': 'tea'})}")
    rows = studio.rows("Checkpoints")
    expect(rows).to_contain_text(["write", "read, search", "plan", "Start", "Input"])
    rows.first.press("ArrowDown")
    expect(page.get_by_role("heading", name="read, search")).to_be_visible()
    page.reload()  # The address holds the selection.
    expect(studio.region("Changes").locator("ins")).to_have_text(["read tea", "searched tea"])
    items = studio.region("State").locator(".nested .entry")
    expect(items).to_have_text(["0plannedplan · 1", "1read tearead · 2", "2searched teasearch · 2"])
    expect(studio.node("write", "unvisited")).to_be_visible()

    bars = studio.rows("Timeline")
    expect(bars).to_contain_text(["plan", "read", "search", "write"])
    _, read, search, write = (each.bounding_box() for each in bars.locator(".track > *").all())
    assert read["x"] == search["x"]
    assert write["x"] == pytest.approx(read["x"] + max(read["width"], search["width"]), abs=3)

    rows.first.click()
    page.get_by_role("link", name="Steps inside write").click()
    expect(rows).to_contain_text(["draft", "Start", "Input"])
    expect(studio.region("Changes")).to_contain_text("texttea")
    expect(studio.node("write:draft", "visited")).to_be_visible()


def test_a_fork_with_an_edit_runs_on_and_is_compared_with_the_original(studio, run, client):
    thread = run("report", {"topic": "tea"})
    original = client.threads.get_state(thread)
    page = studio.open(f"history?thread={thread}")
    rows = studio.rows("Checkpoints")
    rows.filter(has_text="plan").click()
    edit_json(studio, lambda state: state.update(notes=["replanned"]))
    studio.field("topic").fill("咖啡")
    studio.button("Fork and run").click()
    expect(studio.node("__end__", "visited")).to_be_visible()
    expect(page.get_by_text("Run again on this thread")).to_be_visible()
    expect(studio.region("State")).to_contain_text("text咖啡")

    # The edited list replaced the old one, though its reducer appends.
    notes = client.threads.get_state(thread)["values"]["notes"]
    assert notes == ["replanned", "read 咖啡", "searched 咖啡"]
    assert client.threads.get_state(thread, original["checkpoint"])["values"] == original["values"]

    page.get_by_role("link", name="History").click()
    expect(rows.filter(has_text="Manual edit")).to_have_count(1)
    tips = rows.filter(has_text="write")
    lanes = [dot.get_attribute("cx") for dot in tips.locator("circle").all()]
    assert len(lanes) == len(set(lanes)) == 2
    studio.button("Compare").click()
    tips.last.click()
    expect(page.get_by_text("They share their history up to step 1 (plan)")).to_be_visible()
    expect(studio.region("Left branch")).to_contain_text("Manual edit")
    expect(studio.region("Right branch")).not_to_contain_text("Manual edit")
    text = studio.region("Differences").locator(".change").filter(has_text="text")
    expect(text.locator(".value")).to_have_text(["咖啡", "tea"])


@pytest.mark.parametrize(
    ("change", "contents"),
    [
        (lambda old: [old[0] | {"content": "bye"}], ["bye"]),
        (lambda old: [*old, {"role": "user", "content": "more"}], ["hi", "Heard: hi ", "more"]),
        (lambda old: old[::-1], ["Heard: hi ", "hi"]),
    ],
)
def test_edited_messages_become_the_state(studio, run, client, change, contents):
    thread = run("chat", {"messages": [{"role": "user", "content": "hi"}]})
    page = studio.open(f"history?thread={thread}")
    expect(page.get_by_text("1,200 in, 34 out")).to_be_visible()
    edit_json(studio, lambda state: state.update(messages=change(state["messages"])))
    studio.button("Fork only").click()
    expect(page.get_by_role("heading", name="Manual edit")).to_be_visible()
    messages = client.threads.get_state(thread)["values"]["messages"]
    assert [message["content"] for message in messages] == contents
    assert all(message["id"] for message in messages)


def test_a_message_is_reworded_in_the_state(studio, run):
    page = studio.open(f"history?thread={run('chat', {'messages': [('user', 'hi')]})}")
    studio.rows("Checkpoints").filter(has_text="Start").click()
    studio.button("Edit state").click()
    studio.field("messages[0]").fill("你好")
    studio.button("Fork and run").click()
    expect(page.get_by_role("log").locator("p")).to_have_text(["你好", "Heard: 你好"])


def test_a_pruned_history_still_opens(studio, run, client):
    thread = run("report", {"topic": "tea"})
    client.threads.prune([thread], strategy="keep_latest")
    studio.open(f"history?thread={thread}")
    expect(studio.rows("Checkpoints")).to_have_count(1)
    expect(studio.region("State")).to_contain_text("texttea")
    expect(studio.region("Changes")).to_contain_text("The step before this one is not stored")


def test_an_error_is_shown_at_its_step_and_an_edit_cannot_drop_a_key(studio, run):
    page = studio.open(f"history?thread={run('report', {'topic': 'boom'}, raise_error=False)}")
    expect(studio.rows("Checkpoints").first).to_contain_text("then failed")
    expect(page.get_by_role("alert")).to_contain_text("cannot read <b>boom</b>")
    edit_json(studio, lambda state: state.pop("topic"))
    studio.button("Fork only").click()
    expect(page.get_by_role("alert")).to_contain_text("state.topic: An edit cannot remove")
    studio.was_refused(422)


def test_a_question_is_asked_again_on_a_new_branch(studio, run, client):
    thread = run("asking", {"question": {"options": ["left", "right"]}})
    client.runs.wait(thread, "asking", command={"resume": "left"})
    studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="Start").click()
    studio.button("Run from here").click()
    expect(studio.region("What will run")).to_contain_text("Runs next: ask")
    studio.button("Fork and run").click()
    studio.button("right").click()
    expect(studio.region("State")).to_contain_text("answerright")
