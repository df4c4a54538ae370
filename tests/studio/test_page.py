"""The page itself: its policy, themes and error states."""

import httpx
import pytest
from playwright.sync_api import Error, expect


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
        headers = http.get("/studio/", follow_redirects=True).headers
        assert headers["x-dns-prefetch-control"] == "off"
        policy = headers["content-security-policy"]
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
    expect(page.get_by_role("alert")).to_have_text("There is no thread 'absent'.")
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
