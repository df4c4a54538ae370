"""Threads and memory, and lists at full size."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from stepgraph.checkpoint.sqlite import SqliteSaver
from tests.server.harness import Server
from tests.studio.app.counting import counter
from tests.studio.conftest import visit

THREADS, CHECKPOINTS, PAGE = 10_000, 5_000, 100


def search(studio, text):
    studio.page.keyboard.press("Escape")
    studio.page.keyboard.press("/")
    studio.page.keyboard.press("Control+a")
    studio.page.keyboard.type(f"{text}\n")


def test_threads_are_searched_filtered_and_opened_by_keyboard(studio, run):
    team = {"team": "night shift"}
    failed = run("report", {"topic": "boom"}, team, raise_error=False)
    done = run("report", {"topic": "rye"}, team)
    run("report", {"topic": "oats"}, {"team": "day"})
    page = studio.open("memory")
    expect(page.get_by_role("heading", name="Memory")).to_be_visible()
    page.keyboard.type("gt")
    rows = studio.rows("Threads")
    expect(rows.first).to_be_visible()
    for text, found in [("state.topic=rye", [done]), (failed, [failed]), ("team=none", [])]:
        search(studio, text)
        expect(rows.locator("code")).to_have_text(found)
    expect(page.get_by_text("No thread matches")).to_be_visible()

    search(studio, 'team="night shift"')
    expect(rows.locator("code")).to_have_text([done, failed])
    page.get_by_role("link", name="Failed", exact=True).click()
    page.reload()
    expect(rows.locator("code")).to_have_text([failed])
    page.go_back()
    expect(page.get_by_text("2 threads")).to_be_visible()
    expect(rows).to_have_count(2)
    rows.first.press("j")
    expect(rows.last).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot read")


def test_the_store_is_browsed_and_filtered(studio, client):
    client.store.put_item(["people", "ada"], "drink", {"likes": "tea", "cups": 2})
    client.store.put_item(["people", "bo"], "drink", {"likes": "milk", "cups": 3})
    client.store.put_item(["rules"], "tone", {"be": "brief"})
    page = studio.open("memory")
    studio.rows("Namespaces").filter(has_text="people").click()
    expect(studio.rows("Namespaces")).to_have_text(["ada", "bo"])
    expect(studio.rows("Items")).to_have_count(2)
    search(studio, "cups=3")
    expect(studio.rows("Items")).to_have_count(1)
    studio.rows("Items").click()
    page.reload()
    expect(studio.region("Item")).to_contain_text("likesmilk")


@pytest.fixture(scope="module")
def crowded_server(folder):
    """Serves a database that the library filled."""
    with closing(sqlite3.connect(folder / "crowded.db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        saver = SqliteSaver(connection)
        graph = counter.copy({"checkpointer": saver})
        graph.invoke({"count": 0, "until": 1}, {"configurable": {"thread_id": "short-0"}})
        for number in range(1, THREADS - 1):
            saver.copy_thread("short-0", f"short-{number}")
        long = {"configurable": {"thread_id": "long"}}
        graph.invoke({"count": 0, "until": CHECKPOINTS - 2}, long)
    with Server(
        "dev", "counting.py:counter", "--db", "crowded.db", "--no-reload", cwd=folder
    ) as up:
        yield up


@pytest.fixture
def crowded(page, crowded_server):
    with visit(page, crowded_server.url) as opened:
        yield opened


def scroll_to(studio, name, row):
    studio.region(name).evaluate(
        "(list, row) => list.scrollTo(0, row * list.querySelector('a').offsetHeight)", row
    )


def test_ten_thousand_threads_load_a_page_at_a_time(crowded):
    def pages():
        asked = [each for each in crowded.requests if each.url.endswith("/threads/search")]
        return {(each.post_data_json["offset"], each.post_data_json["limit"]) for each in asked}

    page = crowded.open("threads")
    rows = crowded.rows("Threads")
    expect(page.get_by_text("10,000 threads")).to_be_visible()
    expect(rows.first).to_contain_text("long")
    assert pages() == {(0, PAGE)}
    for loaded in (PAGE, 2 * PAGE):
        scroll_to(crowded, "Threads", loaded)
        expect(rows.filter(has_text=f"short-{THREADS - 1 - loaded}")).to_be_attached()
    assert pages() == {(0, PAGE), (PAGE, PAGE), (2 * PAGE, PAGE)}
    assert rows.count() < PAGE / 2


def test_five_thousand_checkpoints_load_a_page_at_a_time(crowded):
    def pages():
        return [each for each in crowded.requests if "/steps?" in each.url]

    crowded.open("history?thread=long")
    steps = crowded.rows("Checkpoints").locator(".step")
    expect(steps.first).to_have_text(f"{CHECKPOINTS - 2}")
    expect(crowded.region("Changes").locator("ins")).to_have_text(f"{CHECKPOINTS - 2}")
    expect(crowded.node("tick", "visited")).to_contain_text("×200+")
    assert [len(each.response().json()) for each in pages()] == [PAGE]
    for loaded in (PAGE, 2 * PAGE):
        scroll_to(crowded, "Checkpoints", loaded)
        expect(steps.filter(has_text=f"{CHECKPOINTS - 2 - loaded}")).to_be_attached()
    assert len(pages()) == 3
    assert steps.count() < PAGE / 2
