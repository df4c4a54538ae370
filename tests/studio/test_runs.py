"""The graph and the run beside it."""

import json

from playwright.sync_api import expect

HOSTILE = '<script>alert(1)</script><img src="/nowhere" onerror="alert(2)"> 你好，世界 🙂'


def test_a_run_is_cancelled_and_continued(studio, client, folder):
    page = studio.open("run?assistant=report")
    studio.field("topic").fill("tea")
    studio.field("gate").fill("gate-cancel")
    studio.button("Run").click()
    expect(studio.node("write", "running")).to_be_visible()
    studio.button("write").click()
    expect(studio.node("write:draft", "running")).to_be_visible()

    studio.button("Cancel").click()
    expect(page.get_by_text("Stopped before write › draft")).to_be_visible()
    expect(studio.node("write:draft", "cancelled")).to_be_visible()
    assert [run["status"] for run in client.runs.list(studio.thread)] == ["interrupted"]
    (folder / "gate-cancel").touch()
    studio.button("Continue").click()
    expect(studio.region("State")).to_contain_text("texttea")


def test_the_form_and_its_json_edit_one_value_and_the_path_is_marked(studio):
    page = studio.open("run?assistant=report")
    raw = studio.field("Input as JSON")
    studio.field("topic").fill("tea")
    studio.field("copies").fill("2")
    studio.field("tone").select_option("plain")
    assert json.loads(raw.input_value()) == {"topic": "tea", "copies": 2, "tone": "plain"}

    raw.fill('{"topic": ')
    expect(page.get_by_text("Not JSON")).to_be_visible()
    studio.button("Run").click()
    raw.fill('{"topic": "milk", "copies": 2, "tone": "loud"}')
    expect(studio.field("topic")).to_have_value("milk")
    raw.press("Control+Enter")
    expect(studio.region("State")).to_contain_text("MILK MILK")
    assert len([each for each in studio.requests if each.url.endswith("/runs")]) == 1

    studio.button("write").click()
    expect(studio.node("write:shout", "visited")).to_be_visible()
    every = {each.get_attribute("data-arrow") for each in page.locator(".arrow").all()}
    studio.expect_taken(*every - {"write:draft write:__end__"})


def test_refused_input_is_explained_kept_and_leaves_no_thread(studio, client):
    before = client.threads.count()
    page = studio.open("run?assistant=report")
    studio.field("Input as JSON").fill('{"copies": "many"}')
    studio.button("Run").click()
    expect(page.get_by_role("alert")).to_contain_text("copies")
    expect(studio.field("copies")).to_have_value('"many"')
    assert client.threads.count() == before
    studio.was_refused(422)


def test_a_failure_is_shown_on_its_node(studio, run):
    page = studio.open(f"run?thread={run('report', {'topic': 'boom'}, raise_error=False)}")
    expect(page.get_by_role("alert")).to_contain_text("ValueError")
    expect(page.get_by_role("alert")).to_contain_text("cannot read <b>boom</b>")
    expect(studio.node("read", "failed")).to_be_visible()
    expect(studio.node("search", "cancelled")).to_be_visible()
    expect(studio.field("topic")).to_have_value("boom")  # Ready to be mended and run again.


def test_findings_are_shown_on_their_nodes(studio):
    page = studio.open("run?assistant=faulty")
    studio.button("1 finding on forgotten").click()
    expect(page.get_by_role("listitem")).to_contain_text("forgotten")
    expect(page.get_by_role("listitem")).to_contain_text("counting.py:")
    expect(studio.node("tick", "unvisited").locator(".finding")).to_have_count(0)


def test_markup_and_chinese_stay_text_in_every_view(studio, run, client):
    page = studio.open("run?assistant=chat")
    studio.say(HOSTILE)
    expect(page.get_by_label("Message from assistant")).to_contain_text(f"Heard: {HOSTILE}")
    chat = studio.thread
    asking = run("asking", {"question": {"question": HOSTILE, HOSTILE: 1, "options": [HOSTILE]}})
    client.store.put_item(["名字"], HOSTILE, {HOSTILE: HOSTILE})
    for address in (
        f"run?thread={chat}&tab=state",
        f"history?thread={chat}",
        f"threads?search={chat}",
        f"inbox?thread={asking}",
        "memory?under=名字",
    ):
        page.goto("about:blank")
        expect(studio.open(address).get_by_role("main")).to_contain_text(HOSTILE)
        expect(page.locator("main script, main img")).to_have_count(0)
    client.threads.delete(asking)
