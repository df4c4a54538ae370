"""Signing in."""

from playwright.sync_api import expect

from tests.server.harness import Server
from tests.studio.conftest import visit


def test_signing_in_with_a_key_and_a_token_under_a_prefix(page, folder):
    options = ("--config", "guarded.json", "--db", "guarded.db")
    server = Server("serve", *options, cwd=folder, env={"STEPGRAPH_API_KEYS": "the-key"})
    with server, visit(page, f"{server.url}/api/v1") as studio:
        studio.open()
        studio.tab_to(studio.field("API key")).type("the-key\n")
        expect(page.get_by_role("alert")).to_have_text("Unknown token.")
        studio.tab_to(studio.field("Bearer token")).type("ada\n")
        studio.button("Run").click()  # The graph is offered, though ada may not search assistants.
        studio.button("pay").click()
        expect(page.locator(".answers summary")).to_have_text("Answered pay by ada, just now")

        studio.field("topic").fill("half typed")
        (folder / "revoked-ada").touch()
        expect(page.get_by_role("alert")).to_have_text("Unknown token.")
        (folder / "revoked-ada").unlink()
        studio.field("API key").fill("the-key")
        studio.field("Bearer token").fill("ada")
        studio.button("Sign in").click()
        page.reload()
        expect(studio.field("topic")).to_have_value("half typed")
        studio.button("Sign out ada").click()
        expect(studio.field("API key")).to_be_visible()
        studio.was_refused(401)
