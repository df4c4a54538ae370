"""Real Chromium against a real server. Any console error or request elsewhere fails a test."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from langgraph_sdk import get_sync_client
from playwright.sync_api import expect, sync_playwright

from tests.conftest import unavailable
from tests.providers import Providers
from tests.server.harness import Server

APP = Path(__file__).with_name("app")
PATIENCE_MS = 30_000
WIDE = {"width": 1200, "height": 800}
NO_GPU = "--disable-gpu"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return shutil.copytree(APP, tmp_path_factory.mktemp("studio") / "app")


@pytest.fixture(scope="package")
def providers():
    with Providers() as running:
        yield running


@pytest.fixture(scope="package")
def server(folder, providers):
    env = {"STAND_IN_URL": providers.url}
    with Server("dev", "--db", "studio.db", "--no-reload", cwd=folder, env=env) as running:
        yield running


@pytest.fixture(scope="package")
def client(server):
    with get_sync_client(url=server.url, api_key=None) as connected:
        yield connected


@pytest.fixture
def run(client):
    """Runs a graph on a new thread until it ends or pauses, and returns the thread's id."""

    def on_new_thread(graph, input, metadata=None, **options):
        thread = client.threads.create(metadata=metadata)["thread_id"]
        client.runs.wait(thread, graph, input=input, **options)
        return thread

    return on_new_thread


@pytest.fixture(scope="package")
def page():
    """One tab for all the tests: opening a tab takes longer than most of them do."""
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        unavailable("The studio's tests need Chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*OFFLINE, NO_GPU])
        opened = browser.new_page(viewport=WIDE, reduced_motion="reduce")
        opened.set_default_timeout(PATIENCE_MS)
        yield opened


class Studio:
    """A browser tab on the studio, and what it has asked for and complained of."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.requests, self.errors = [], []
        self.listeners = {
            "request": lambda request: self.requests.append(request),
            "pageerror": lambda error: self.errors.append(str(error)),
            "console": lambda note: note.type == "error" and self.errors.append(note.text),
        }

    def open(self, address=""):
        self.page.goto(f"{self.url}/studio#/{address}")
        return self.page

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    def rows(self, name):
        return self.region(name).get_by_role("link")

    def node(self, path, state):
        return self.page.get_by_role("figure", name=f"{path}: {state}", exact=True)

    @property
    def thread(self):
        """The id of the thread that is open, once there is one."""
        self.page.wait_for_url("**thread=*")
        return parse_qs(self.page.url.partition("?")[2])["thread"][0]

    def say(self, text):
        self.field("Message").fill(text)
        expect(self.button("Send")).to_be_enabled()
        self.field("Message").press("Enter")

    def open_settings(self):
        self.page.locator("summary", has_text="Settings").last.click()

    def expect_ended(self):
        expect(self.node("__end__", "visited")).to_be_visible()
        expect(self.page.locator(".bar .status")).to_have_text("Idle")

    def expect_taken(self, *arrows):
        """Expect that exactly these arrows are lit."""
        for arrow in arrows:
            expect(self.page.locator(f'.arrow.taken[data-arrow="{arrow}"]')).to_have_count(1)
        expect(self.page.locator(".arrow.taken")).to_have_count(len(arrows))

    def tab_to(self, target, key="Tab"):
        """Move the focus to an element with the keyboard alone."""
        expect(target).to_be_enabled()
        for _ in range(120):
            if target.evaluate("element => element === document.activeElement"):
                return self.page.keyboard
            self.page.keyboard.press(key)
        raise AssertionError(f"the keyboard does not reach {target}")

    def was_refused(self, status):
        """Expect that the browser logged a response with this status, as it does with any 4xx."""
        others = [error for error in self.errors if f"status of {status}" not in error]
        assert len(others) < len(self.errors)
        self.errors[:] = others


@contextmanager
def visit(page, url):
    studio = Studio(page, url)
    for event, listener in studio.listeners.items():
        page.on(event, listener)
    try:
        yield studio
    finally:
        for event, listener in studio.listeners.items():
            page.remove_listener(event, listener)
        if page.url.startswith(url):
            # The page stores its drafts as it is left, and this listener runs after that one.
            forget = "() => (localStorage.clear(), sessionStorage.clear())"
            page.evaluate(f"addEventListener('pagehide', {forget})")
        page.goto("about:blank")
        page.unroute_all()
        page.emulate_media(color_scheme="light")
        page.set_viewport_size(WIDE)
        page.context.set_offline(False)
    assert studio.errors == []
    assert [
        each.url for each in studio.requests if not each.url.startswith((f"{url}/", "data:"))
    ] == []


@pytest.fixture
def studio(page, server):
    with visit(page, server.url) as opened:
        yield opened
