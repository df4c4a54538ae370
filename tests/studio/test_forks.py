"""Forks do what they say."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from playwright.sync_api import expect

from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, StateGraph


def forecast(studio):
    return studio.region("What will run")


def notes(studio, client):
    studio.expect_ended()
    return client.threads.get_state(studio.thread)["values"]["notes"]


def test_an_input_is_shown_and_edited_and_runs_with_its_own_turns_context(studio, run, client):
    config = {"configurable": {"user_id": "u1"}}
    thread = run("greeting", {"topic": "tea", "gate": "-"}, context={"user": "ada"}, config=config)
    config = {"configurable": {"user_id": "u2"}}
    client.runs.wait(
        thread, "greeting", input={"topic": "rye"}, context={"user": "bo"}, config=config
    )
    page = studio.open(f"history?thread={thread}")
    studio.tab_to(studio.rows("Checkpoints").first).press("End")
    expect(studio.region("Input")).to_contain_text("topictea")
    studio.tab_to(studio.button("Edit input")).press("Enter")
    expect(forecast(studio)).to_contain_text('Runs next: greetSettings user="ada" · user_id="u1"')
    studio.tab_to(studio.field("topic")).press("Control+a")
    page.keyboard.type("milk")
    page.keyboard.press("Control+Enter")
    assert notes(studio, client) == ["milk for ada", "signed u1", "file"]
    assert client.threads.get_state(thread)["values"]["gate"] == "-"
    studio.expect_taken("__start__ greet", "greet sign", "sign file", "file __end__")


def test_a_fork_that_was_only_saved_goes_on_with_its_own_turns_context(studio, run, client):
    def as_user(name):
        return {"context": {"user": name}, "config": {"configurable": {"user_id": name}}}

    thread = run("greeting", {"topic": "tea"}, **as_user("ada"))
    client.runs.wait(thread, "greeting", input={"topic": "rye"}, **as_user("bo"))
    page = studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="greet").nth(1).click()
    expect(studio.region("Checkpoint")).not_to_contain_text("rye")
    studio.button("Edit state").click()
    studio.field("topic").fill("milk")
    studio.button("Fork only").click()
    expect(page.get_by_text("Manual edit").first).to_be_visible()
    studio.open(f"run?thread={thread}")
    studio.button("Continue").click()
    assert notes(studio, client) == ["tea for ada", "signed ada", "file"]


def test_an_input_that_was_only_saved_goes_on_as_it_was_shown(studio, run, client):
    config = {"configurable": {"user_id": "u1"}}
    thread = run("greeting", {"topic": "tea"}, context={"user": "ada"}, config=config)
    page = studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="Input").click()
    studio.button("Edit input").click()
    expect(forecast(studio)).to_contain_text("Runs next: greet")
    expect(studio.button("Fork only")).to_be_disabled()
    studio.field("topic").fill("milk")
    studio.open_settings()
    studio.field("user").fill("cy")
    studio.button("Fork only").click()
    expect(studio.region("Input")).to_contain_text("topicmilk")

    studio.open(f"run?thread={thread}")
    expect(page.get_by_text("Stopped before Start")).to_be_visible()
    expect(studio.field("topic")).to_have_value("milk")
    studio.button("Continue").click()
    assert notes(studio, client) == ["milk for cy", "signed u1", "file"]
    expect(studio.field("topic")).to_have_value("milk")

    studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="Input").last.click()
    studio.button("Run from here").click()
    expect(forecast(studio)).to_contain_text('user="ada"')
    studio.button("Fork and run").click()
    assert notes(studio, client) == ["tea for ada", "signed u1", "file"]
    studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="Fork").click()
    expect(studio.region("Input")).to_contain_text("topictea")
    expect(studio.button("Edit input")).to_be_visible()


def test_an_edit_that_changes_what_runs_is_confirmed_first(studio, run, client):
    thread = run("routing", {"topic": "go"})
    page = studio.open(f"history?thread={thread}")
    studio.rows("Checkpoints").filter(has_text="left, right").click()
    studio.button("Edit state").click()
    expect(forecast(studio).get_by_role("status")).to_have_text("Runs next: x, y")
    page.set_viewport_size({"width": 900, "height": 360})
    expect(forecast(studio)).to_be_in_viewport(ratio=1)
    held = []  # No forecast for the edit arrives before it is submitted.
    page.route("**/forecast", lambda route: held.append(route), times=1)
    studio.field("topic").fill("stop")
    studio.field("topic").press("Control+Enter")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(page.get_by_role("alert")).to_contain_text("The nodes that will run have changed")
    expect(forecast(studio).get_by_role("status")).to_have_text("Runs next: x")
    assert len(client.runs.list(thread)) == 1
    studio.button("Fork and run").click()
    assert notes(studio, client) == ["left", "right", "x"]
    studio.expect_taken("__start__ left", "__start__ right", "left x", "right __end__", "x __end__")


def texts(page):
    return page.get_by_role("log").locator("p")


def test_a_message_is_edited_and_regenerated_and_its_versions_are_switched(studio, client):
    page = studio.open("run?assistant=chat")
    for count, text in enumerate(("one", "two"), 1):
        studio.say(text)
        expect(studio.button("Regenerate")).to_have_count(count)
    studio.tab_to(studio.button("Edit message").first, "Shift+Tab").press("Enter")
    expect(forecast(studio)).to_contain_text("Runs next: agent")
    page.keyboard.press("Control+a")
    page.keyboard.type("uno")
    page.keyboard.press("Control+Enter")
    expect(texts(page)).to_have_text(["uno", "Heard: uno"])

    mine, reply = (page.get_by_label(f"Message from {who}").first for who in ("user", "assistant"))
    expect(mine).to_contain_text("2 / 2")
    studio.button("Regenerate").click()
    expect(forecast(studio)).to_contain_text("Runs next: agent")
    studio.button("Regenerate").click()
    expect(reply).to_contain_text("2 / 2")

    mine.get_by_role("button", name="Earlier version").click()
    expect(texts(page)).to_have_text(["one", "Heard: one", "two", "Heard: two"])
    expect(mine).to_contain_text("1 / 2")
    studio.say("three")
    expect(texts(page).last).to_have_text("Heard: three")
    assert len(client.threads.get_state(studio.thread)["values"]["messages"]) == 6


def test_an_edit_of_the_last_reply_can_be_switched_back(studio, run):
    page = studio.open(f"run?thread={run('chat', {'messages': [('user', 'one')]})}")
    studio.button("Edit message").nth(1).click()
    studio.field("Edited message").fill("my words")
    studio.button("Send edit").click()
    expect(texts(page)).to_have_text(["one", "my words"])
    studio.button("Earlier version").click()
    expect(texts(page)).to_have_text(["one", "Heard: one"])


def test_messages_under_another_reducer_stay_messages(studio, folder, client):
    twin = StateGraph(TypedDict("Added", {"messages": Annotated[list, operator.add]}))
    twin.add_node("count", lambda state: {"messages": [AIMessage("2: b")]}).add_edge(START, "count")
    with open_saver(str(folder / "studio.db")) as saver:
        config = {"configurable": {"thread_id": "added"}, "metadata": {"graph_id": "added"}}
        twin.compile(saver).invoke({"messages": [HumanMessage("a"), HumanMessage("b")]}, config)
    client.threads.update("added", metadata={"graph_id": "added"})
    page = studio.open("run?thread=added")
    studio.button("Edit message").first.click()
    studio.field("Edited message").fill("A")
    studio.button("Send edit").click()
    expect(page.get_by_label("Message from user").first).to_contain_text("2 / 2")
    # The node reads `.text` of the last message, which a dict would not have.
    expect(texts(page)).to_have_text(["A", "b", "2: b"])
    studio.say("c")
    expect(texts(page).last).to_have_text("4: c")
