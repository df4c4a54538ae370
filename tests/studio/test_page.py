"""The page itself: its policy, themes, error states and credentials."""

import httpx
import pytest
from langgraph_sdk import get_sync_client
from playwright.sync_api import Error, expect

from tests.server.harness import Server
from tests.studio.conftest import visit


def test_the_policy_stops_markup_even_if_a_view_were_to_insert_it(studio):
    page = studio.open()
    expect(page.get_by_role("heading", name="Graphs")).to_be_visible()
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>text</b>'")
    assert all("TrustedHTML" in error for error in studio.errors)
    studio.errors.clear()


def test_files_are_revalidated_and_only_the_pages_own_are_served(server):
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        script = http.get("/studio/static/studio.js")
        again = http.get(script.url, headers={"If-None-Match": script.headers["etag"]})
        assert (script.headers["cache-control"], again.status_code) == ("no-cache", 304)
        policy = http.get("/studio/", follow_redirects=True).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        for name in ("absent.js", "%2E%2E", "..%2Fpage.py", "%00"):
            assert http.get(f"/studio/static/{name}").status_code == 404


def test_the_theme_follows_the_system_until_one_is_chosen(studio):
    white, body = "rgb(255, 255, 255)", studio.open().locator("body")
    expect(body).to_have_css("background-color", white)
    studio.page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    studio.button("Theme: light").click()
    studio.page.reload()
    expect(body).to_have_css("background-color", white)


def test_wrong_addresses_are_explained(studio, run):
    page = studio.open("run?thread=absent")
    expect(page.get_by_role("alert")).to_have_text("There is no thread absent.")
    studio.open("elsewhere")
    expect(page.get_by_text("There is no such page")).to_be_visible()
    studio.open(f"history?thread={run('report', {'topic': 'tea'})}&checkpoint=absent")
    expect(page.get_by_role("alert")).to_contain_text("no checkpoint 'absent'")
    studio.was_refused(404)


def test_a_lost_server_is_reported_and_found_again(studio):
    page = studio.open("threads")
    expect(page.get_by_role("heading", name="Threads")).to_be_visible()
    page.context.set_offline(True)
    expect(page.get_by_text("The server cannot be reached").first).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("The server cannot be reached")).to_have_count(0)
    studio.errors[:] = [error for error in studio.errors if "DISCONNECTED" not in error]


@pytest.fixture(scope="module")
def guarded(folder):
    """A server with an auth handler, where ada has a thread; and that thread's checkpoint."""
    options = ("--config", "guarded.json", "--db", "guarded.db", "--no-reload")
    with Server("dev", *options, cwd=folder) as server:
        headers = {"Authorization": "Bearer ada"}
        with get_sync_client(url=server.url, api_key=None, headers=headers) as ada:
            ada.threads.create(thread_id="adas")
            ada.runs.wait("adas", "counter", input={"count": 0, "until": 2})
            yield server.url, ada.threads.get_state("adas")["checkpoint"]["checkpoint_id"]


@pytest.mark.parametrize(
    ("route", "for_another"),
    [
        ("threads/adas/steps", 404),
        ("threads/adas/branch", 404),
        ("threads/adas/diff?before={id}&after={id}", 404),
        ("threads/adas/blame?checkpoint={id}", 404),
        ("assistants/counter/outline", 200),
        ("assistants/counter/check", 200),
    ],
)
def test_the_studios_routes_go_through_the_servers_auth(guarded, route, for_another):
    url, checkpoint = guarded
    address = f"{url}/studio/api/{route.format(id=checkpoint)}"
    statuses = [
        httpx.get(address, headers={"Authorization": f"Bearer {user}"}, trust_env=False).status_code
        for user in ("ada", "bo", "nobody")
    ]
    assert statuses == [200, for_another, 401]


def test_only_its_owner_previews_or_forks_a_thread(guarded):
    url, checkpoint = guarded

    def post(user, route, body):
        headers = {"Authorization": f"Bearer {user}"}
        address = f"{url}/studio/api/threads/{route}"
        return httpx.post(address, json=body, headers=headers, trust_env=False)

    previews = [post(user, "previews", {"ids": ["adas"]}).json() for user in ("ada", "bo")]
    assert previews[0]["adas"]["summary"] == "count: 2 · until: 2" and previews[1] == {}
    edit = {"checkpoint_id": checkpoint, "values": {"count": 2}}
    statuses = [post(user, "adas/fork", edit).status_code for user in ("ada", "bo", "nobody")]
    assert statuses == [200, 404, 401]


def test_the_page_asks_for_credentials_and_keeps_them_for_the_tab(page, guarded):
    with visit(page, guarded[0]) as studio:
        studio.open("threads")
        studio.field("API key").fill("wrong")
        studio.button("Sign in").click()
        expect(page.get_by_role("alert")).to_have_text("Unknown token.")
        studio.field("Send it in the Authorization header").check()
        studio.field("Bearer token").fill("ada")
        studio.button("Sign in").click()
        expect(studio.rows("Threads")).to_contain_text("adas")
        page.reload()
        expect(studio.rows("Threads")).to_contain_text("adas")
        studio.button("Sign out").click()
        expect(studio.field("API key")).to_be_visible()
        studio.was_refused(401)
