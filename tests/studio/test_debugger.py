"""Breakpoints, stepping, settings, failures, and the path in the picture."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect

from tests.server.harness import Server
from tests.studio.conftest import APP, visit


def notes(studio, client):
    studio.expect_ended()
    return client.threads.get_state(studio.thread)["values"]["notes"]


def test_by_keyboard_a_breakpoint_is_set_a_failure_mended_and_a_step_taken(studio, client):
    page = studio.open("run?assistant=greeting")
    studio.tab_to(studio.button("Breakpoint before sign")).press("Space")
    studio.tab_to(studio.field("topic")).type("tea")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Stopped before sign")).to_be_visible()
    expect(studio.node("sign", "next")).to_be_visible()
    studio.tab_to(studio.button("Continue")).press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("sign failed with KeyError")

    studio.tab_to(page.locator("summary", has_text="Settings")).press("Enter")
    studio.tab_to(studio.field("New key in configurable")).type("user_id\n")
    studio.tab_to(studio.field("user_id"), "Shift+Tab").type("u7")
    studio.tab_to(studio.button("Step"), "Shift+Tab").press("Enter")
    expect(page.get_by_text("Stopped before file")).to_be_visible()
    expect(studio.button("Breakpoint before sign")).to_have_attribute("aria-pressed", "true")
    expect(studio.button("Breakpoint before file")).to_have_attribute("aria-pressed", "false")
    studio.expect_taken("__start__ greet", "greet sign", "sign file")
    studio.button("Continue").dblclick()
    assert notes(studio, client) == ["tea for nobody", "signed u7", "file"]
    assert len(client.runs.list(studio.thread)) == 4


def test_another_assistant_is_chosen_and_its_context_edited(studio, client):
    config = {"configurable": {"user_id": "u9"}}
    made = client.assistants.create("greeting", config, name="night desk", context={"user": "bo"})
    page = studio.open("run?assistant=greeting")
    studio.open_settings()
    studio.field("Assistant").select_option("night desk")
    expect(studio.field("user")).to_have_value("bo")
    studio.field("user").fill("cy")
    studio.field("topic").fill("tea")
    studio.button("Run step by step").click()
    for node in ("greet", "sign", "file"):
        expect(page.get_by_text(f"Stopped before {node}")).to_be_visible()
        studio.button("Step").click()
    assert notes(studio, client) == ["tea for cy", "signed u9", "file"]
    assert client.runs.list(studio.thread)[0]["assistant_id"] == made["assistant_id"]
    client.assistants.delete(made["assistant_id"])


def test_an_answer_keeps_the_runs_breakpoints(studio, run):
    page = studio.open(f"run?thread={run('twice', {'topic': 'tea'}, interrupt_before=['file'])}")
    for question in ("Pay 1?", "Pay 2?"):
        expect(page.get_by_role("heading", name=question)).to_be_visible()
        studio.button("pay").click()
    expect(page.get_by_text("Stopped before file")).to_be_visible()


def test_a_failure_names_its_inner_node_shows_it_and_has_a_traceback(studio, run):
    page = studio.open(f"run?thread={run('nested', {'topic': 'boom'}, raise_error=False)}")
    expect(page.get_by_role("alert")).to_contain_text("review › check failed with ValueError")
    expect(studio.node("review:check", "failed")).to_be_in_viewport(ratio=0.99)
    expect(studio.node("n0", "visited")).not_to_be_in_viewport()
    expect(page.locator(".traceback")).to_contain_text('raise ValueError("the check broke")')


def test_only_the_arrows_that_were_taken_are_lit(studio, run):
    page = studio.open(f"run?thread={run('routing', {'topic': 'go'})}")
    taken = ("__start__ left", "__start__ right", "left x", "right y", "x __end__", "y __end__")
    studio.expect_taken(*taken)
    expect(page.locator('[data-arrow="left x"]')).to_have_text("one / two")


def test_a_run_that_the_api_started_is_followed(studio, client, folder):
    thread = client.threads.create()["thread_id"]
    client.runs.create(thread, "report", input={"topic": "tea", "gate": "gate-api"})
    studio.open(f"run?thread={thread}")
    expect(studio.node("write", "running")).to_be_visible()
    studio.expect_taken("__start__ plan", "plan read", "plan search", "read write", "search write")
    (folder / "gate-api").touch()
    studio.expect_ended()


@pytest.mark.parametrize("through_api", [False, True])
def test_the_picture_follows_a_subgraph_that_stops_runs_and_leaves(
    studio, run, client, tmp_path, through_api
):
    thread = run("office", {"gate": str(tmp_path / "gate")})
    page = studio.open(f"inbox?thread={thread}")
    row = studio.rows("Paused threads").filter(has_text=thread[-8:])
    expect(row).to_contain_text("Stopped before clerk › linger")
    studio.open(f"run?thread={thread}")
    studio.button("clerk").click()
    expect(studio.region("Run")).to_contain_text("Stopped before clerk › linger")
    expect(studio.node("clerk:linger", "next")).to_be_visible()
    inside = ("clerk:__start__ clerk:open", "clerk:open clerk:linger")
    studio.expect_taken("__start__ quick", "__start__ clerk", *inside)

    if through_api:
        client.runs.create(thread, "office")
        page.reload()
        studio.button("clerk").click()
    else:
        studio.button("Continue").click()
    expect(studio.node("clerk:linger", "running")).to_be_visible()
    expect(studio.node("quick", "visited")).to_be_visible()
    (tmp_path / "gate").touch()
    studio.expect_ended()
    expect(studio.node("clerk:linger", "visited")).to_be_visible()


def test_an_inner_node_offers_no_breakpoint(studio):
    page = studio.open("run?assistant=office")
    dot = studio.button("Breakpoint before clerk")
    opacity = "dot => getComputedStyle(dot, '::before').opacity"
    studio.button("clerk").click()
    studio.button("clerk").hover()
    assert dot.evaluate(opacity) == "0.4"
    studio.node("clerk:open", "unvisited").click()
    assert dot.evaluate(opacity) == "0"
    expect(page.get_by_title("Breakpoints can be set only on the root")).to_have_count(2)
    expect(studio.button("Breakpoint before clerk:linger")).to_be_disabled()
    dot.click()
    expect(dot).to_have_attribute("aria-pressed", "true")
    assert dot.evaluate(opacity) == "1"


def test_a_syntax_error_on_reload_is_shown_until_it_is_mended(page, tmp_path):
    source = shutil.copy(APP / "counting.py", tmp_path / "counting.py")
    good = source.read_text()
    serving = Server("dev", "counting.py:counter", "--db", "dev.db", cwd=tmp_path)
    with serving as server, visit(page, server.url) as studio:
        studio.open()
        studio.field("count").fill("41")
        source.write_text(good.replace("def tick(state: Counter):", "def tick(state: Counter"))
        expect(page.locator(".traceback")).to_contain_text("SyntaxError")
        page.reload()
        expect(page.locator(".traceback")).to_contain_text("counting.py")
        rebound = httpx.get(f"{server.url}/ok", headers={"Host": "a.example"}, trust_env=False)
        assert rebound.status_code == 400

        source.write_text(good.replace('"tick"', '"tock"').replace("(tick)", '("tock", tick)'))
        expect(studio.node("tock", "unvisited")).to_be_visible()
        expect(studio.field("count")).to_have_value("41")
        studio.errors[:] = [each for each in studio.errors if "Failed to load resource" not in each]
