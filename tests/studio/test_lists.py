"""Threads and memory, and lists at full size."""

import sqlite3
from contextlib import closing
from typing import TypedDict

import pytest
from playwright.sync_api import expect

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import START, StateGraph
from stepgraph.server.studio.matching import parse
from stepgraph.types import interrupt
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


STATE = {"zip": "11233", "vip": True, "price": 20.0, "none": None, "a.b": 1}
STATE |= {"buyer": {"name": "Ada L", "tags": ["new", {"level": 2}]}, "nan": {"$float": "NaN"}}


@pytest.mark.parametrize(
    ("matching", "other"),
    [
        ('zip=11233 zip="11233"', "zip=1123"),
        ("vip=True vip=true", "vip=1"),
        ("price=20 price=20.0 nan=nan none=None none=null a.b=1", "price=2"),
        ('buyer.name="ada l"', "buyer=Ada"),
        ("buyer.tags=new buyer.tags[0]=new buyer.tags.level=2", "buyer.tags[1]=new"),
    ],
)
def test_a_value_is_found_as_it_is_shown(matching, other):
    terms, words = parse(f"{matching} {other}")
    assert words == []
    assert [term.matches(STATE) for term in terms] == [True] * (len(terms) - 1) + [False]


def test_threads_are_found_by_a_part_of_the_id_and_by_values_as_shown(studio, run):
    metadata = {"vip": True, "desk": "front door"}
    wanted = run("asking", {"question": {"zip": "11233", "in": "New York"}}, metadata)
    run("asking", {"question": {"zip": 99}}, {"vip": False})
    studio.open("threads")
    rows = studio.rows("Threads")
    spaced = ("desk=front door state.question.in=New York", f"vip=True {wanted[:8]}")
    for text in ("state.question.zip=11233", "vip=True", wanted[:8], *spaced):
        expect(rows.nth(1)).to_be_visible()
        search(studio, text)
        expect(rows.locator("code")).to_have_text([wanted])
        studio.page.go_back()


def test_memory_is_found_by_key_by_nested_field_and_by_meaning(studio, client):
    client.store.put_item(["notes"], "favourite", {"note": "green tea"})
    client.store.put_item(["notes"], "drinks-bill", {"note": "unpaid", "to": {"zip": "11233"}})
    studio.open("memory?under=notes")
    keys = studio.rows("Items").locator("strong")
    expect(keys).to_have_count(2)
    for text, found in [
        ("to.zip=11233", ["drinks-bill"]),
        ("something to drink", ["favourite", "drinks-bill"]),
        ("drinks", ["drinks-bill", "favourite"]),
        ("note=green tea", ["favourite"]),
    ]:
        search(studio, text)
        expect(keys).to_have_text(found)


@pytest.mark.parametrize("name", ["acme/ada", ".."])
def test_a_thread_with_any_id_is_listed_opened_and_answered(studio, folder, name):
    twin = StateGraph(TypedDict("Asking", {"question": str})).add_edge(START, "ask")
    twin.add_node("ask", lambda state: interrupt(state["question"]))
    with open_saver(str(folder / "studio.db")) as saver:
        twin.compile(saver).invoke({"question": "Which?"}, {"configurable": {"thread_id": name}})
    page = studio.open("inbox")
    expect(studio.rows("Paused threads").filter(has_text=name)).to_be_visible()
    page.get_by_role("link", name="Threads").click()
    studio.rows("Threads").filter(has=page.get_by_text(name, exact=True)).click()
    studio.field("Answer").fill("green")
    studio.button("Send answer").click()
    expect(studio.region("State")).to_contain_text("answergreen")
    page.get_by_role("link", name="History").click()
    expect(studio.region("Changes")).to_contain_text("green")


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
        return {each.post_data_json.get("cursor", 0) for each in asked}

    page = crowded.open("threads")
    rows = crowded.rows("Threads")
    expect(page.get_by_text("10,000 threads")).to_be_visible()
    expect(rows.first).to_contain_text("long")
    assert pages() == {0}
    for loaded in (PAGE, 2 * PAGE):
        scroll_to(crowded, "Threads", loaded)
        expect(rows.filter(has_text=f"short-{THREADS - 1 - loaded}")).to_be_attached()
    assert pages() == {0, PAGE, 2 * PAGE}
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


def test_a_scrolled_list_keeps_refreshing_and_back_keeps_its_place(crowded, crowded_server):
    page = crowded.open("threads")
    rows = crowded.rows("Threads")
    expect(rows.first).to_contain_text("long")
    scroll_to(crowded, "Threads", PAGE)
    row = rows.filter(has_text=f"short-{THREADS - PAGE - 5}")
    expect(row).to_be_attached()
    row.click()
    expect(crowded.region("State")).to_contain_text("count1")
    page.go_back()
    expect(row).to_be_in_viewport()
    page.go_forward()
    page.reload()  # The rows leave the cache, as they do after some minutes.
    expect(crowded.region("State")).to_contain_text("count1")
    page.go_back()
    expect(row).to_be_in_viewport()

    with crowded_server.client() as client:
        client.threads.delete(f"short-{THREADS - PAGE - 5}")
    expect(row).to_have_count(0)
    search(crowded, "short-0")  # The oldest thread, which only the last request reaches.
    expect(rows.locator("code")).to_have_text(["short-0"])


def test_a_link_to_an_old_step_selects_its_row(crowded, crowded_server):
    with crowded_server.client() as client:
        [old] = client.threads.get_history("long", metadata={"step": CHECKPOINTS - 350}, limit=1)
    crowded.open(f"history?thread=long&checkpoint={old['checkpoint']['checkpoint_id']}")
    selected = crowded.region("Checkpoints").locator("[aria-current] .step")
    expect(selected).to_have_text(f"{CHECKPOINTS - 350}")
    expect(selected).to_be_in_viewport()
