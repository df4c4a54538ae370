"""The chat."""

import pytest
from playwright.sync_api import expect

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42m"
PIXEL += "Nk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKDOWN = """# Plan
A **bold** [link](https://example.com/a), a [trap](javascript:alert(1)) and `a < b` &amp; more.

![chart](https://example.com/chart.png) <img src="https://example.com/x.png" onerror="alert(2)">

<script>alert(3)</script>

1. first
2. second

```python
print("<b>")
```

| key | value |
|---|--:|
| a | 1 |
"""


def replies(page):
    return page.get_by_label("Message from assistant")


def test_a_chat_shows_tool_calls_with_their_results_and_goes_on(studio, client):
    page = studio.open("run?assistant=chat")
    expect(studio.field("Message")).to_be_focused()
    page.keyboard.type("refund 7\n")
    expect(replies(page).first.locator(".call")).to_have_text("refundorder7Order 7 is paid back")
    expect(replies(page).last).to_contain_text("Heard: Order 7 is paid back")
    expect(replies(page).last).to_contain_text("Tokens: 1,200 in, 34 out")
    expect(studio.node("agent", "visited")).to_contain_text("×2")

    studio.expect_ended()
    page.keyboard.type("thanks\n")
    expect(replies(page)).to_have_count(3)
    expect(studio.field("Message")).to_have_value("")
    expect(page.get_by_text("In all: 3,600 in, 102 out")).to_be_visible()
    studio.expect_taken("__start__ agent", "agent __end__")  # The path is the last turn's.
    assert len(client.threads.get_state(studio.thread)["values"]["messages"]) == 6


def test_a_long_reply_keeps_growing_and_a_reload_rejoins_it(studio, folder):
    page, long = studio.open("run?assistant=chat"), "o" * 6000
    studio.say(f"{long} gate-first two gate-second three")
    reply = replies(page).locator("p")
    expect(reply).to_have_text(f"Heard: {long}")
    expect(studio.node("agent", "running")).to_be_visible()

    page.reload()
    expect(reply).to_have_text(f"Heard: {long}")
    expect(studio.node("agent", "running")).to_be_visible()
    (folder / "gate-first").touch()
    expect(reply).to_have_text(f"Heard: {long} two")
    (folder / "gate-second").touch()
    studio.expect_ended()
    expect(reply).to_have_text(f"Heard: {long} two three")


def test_markdown_and_blocks_are_rendered_with_no_html_and_nothing_loaded(studio, run):
    blocks = [
        {"type": "reasoning", "reasoning": "Let me *think*."},
        {"type": "text", "text": MARKDOWN},
        {"type": "image", "base64": PIXEL, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": "https://example.com/far.png"}},
        {"type": "audio", "id": "clip-7"},
    ]
    said = [{"role": "assistant", "content": blocks}, {"role": "user", "content": "**as typed**"}]
    page = studio.open(f"run?thread={run('chat', {'messages': said})}")
    reply = replies(page).first
    expect(reply.get_by_role("heading")).to_have_text("Plan")
    expect(reply.locator("strong")).to_have_text("bold")
    expect(reply.get_by_role("listitem")).to_have_text(["first", "second"])
    expect(reply.locator("pre")).to_have_text('print("<b>")')
    expect(reply.get_by_role("cell")).to_have_text(["a", "1"])
    for text in ("a trap and a < b & more", "<script>alert(3)</script>", "onerror", "clip-7"):
        expect(reply).to_contain_text(text)
    addresses = [link.get_attribute("href") for link in reply.get_by_role("link").all()]
    assert addresses == [f"https://example.com/{name}" for name in ("a", "chart.png", "far.png")]
    expect(reply.locator("img, script")).to_have_js_property("naturalWidth", 1)
    reply.get_by_text("Reasoning").click()
    expect(reply.locator("em")).to_be_visible()
    expect(page.get_by_label("Message from user")).to_have_text("**as typed**")


def test_nothing_typed_is_lost_or_ignored(studio, client):
    page = studio.open("run?assistant=chat")
    studio.open_settings()
    studio.field("Config as JSON").fill('{"configurable": {"user": ')
    studio.open_settings()
    studio.say("hello")
    expect(page.get_by_role("alert")).to_contain_text("Correct config first")

    page.get_by_role("link", name="Threads").click()
    page.reload()
    page.go_back()
    expect(studio.field("Message")).to_have_value("hello")
    studio.open_settings()
    expect(studio.field("Config as JSON")).to_have_value('{"configurable": {"user": ')
    studio.field("Config as JSON").fill('{"configurable": {"user": "ada"}}')

    page.route("**/runs", lambda route: route.fulfill(status=503, json={"detail": "Not now."}))
    studio.field("Message").press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Not now.")
    studio.was_refused(503)

    def type_meanwhile(route):
        studio.field("Message").fill("hello and more")
        route.continue_()

    page.route("**/runs", type_meanwhile)
    studio.field("Message").press("Enter")
    expect(replies(page)).to_contain_text("Heard: hello")
    expect(studio.field("Message")).to_have_value(" and more")
    assert client.runs.list(studio.thread)[0]["kwargs"]["config"]["configurable"]["user"] == "ada"


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_after_cancel_in_a_tool_call_the_provider_takes_the_next_message(studio, client, provider):
    page = studio.open(f"run?assistant={provider}")
    studio.say("look up order 7")
    # The first call imports the provider's SDK, which is slow on a busy machine.
    expect(studio.node("tools", "running")).to_be_visible(timeout=120_000)
    expect(replies(page).locator(".call")).to_have_text("lookuporder7")
    studio.button("Cancel").click()
    expect(page.get_by_text("Stopped before tools")).to_be_visible()

    # Any other client that just adds a message is refused, so the stand-in does enforce the rule.
    twin = client.threads.copy(studio.thread)["thread_id"]
    refused = client.runs.wait(twin, provider, input={"messages": "Well?"}, raise_error=False)
    assert "a tool call has no result" in refused["__error__"]["message"]

    studio.field("Message").fill("Well?")
    expect(page.get_by_text("Sending closes 1 tool call")).to_be_visible()
    studio.field("Message").press("Enter")
    expect(replies(page).last.locator("strong")).to_have_text("order")
    expect(replies(page).last).to_contain_text("Tokens: 21 in, 8 out")
    expect(replies(page).first.locator(".call")).to_contain_text("This call has no result")
    thought = replies(page).last.locator(".reasoning p")
    expect(thought).to_have_text(["The customer wants news."] * (provider == "anthropic"))
    page.get_by_role("link", name="Input and state").click()
    expect(page.get_by_text("Last run's tokens: 21 in, 8 out")).to_be_visible()


def test_a_conversation_with_no_reducer_is_sent_whole_and_warned_of(studio):
    page = studio.open("run?assistant=replaced")
    expect(page.get_by_text("messages has no reducer")).to_be_visible()
    studio.say("one")
    expect(replies(page)).to_contain_text("1: one")
    studio.say("two")
    expect(replies(page)).to_contain_text("2: two")
