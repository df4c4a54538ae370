"""The command line and the studio say the same of a thread."""

import pytest

from tests.cli.harness import cli, workspace

__all__ = ["cli", "workspace"]


@pytest.fixture(scope="module")
def thread(client):
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "endings", input={}, raise_error=False)
    return thread


def test_they_agree_on_how_each_kind_of_task_ended(server, folder, thread, cli):
    lines = cli("history", thread, "--json", "--db", folder / "studio.db").lines
    printed = {task["node"]: task for line in lines for task in line["tasks"]}
    with server.http() as http:
        steps = http.get(f"/studio/api/threads/steps?thread={thread}").json()
    shown = {task["node"]: task for step in steps for task in step["tasks"] + step["stopped"]}
    del shown["__start__"]

    assert shown == printed
    assert {node: (task["status"], task["was_handled"]) for node, task in shown.items()} == {
        "quiet": ("finished", False),
        "handled": ("failed", True),
        "__error_handler__handled": ("finished", False),
        "asks": ("paused", False),
        "fails": ("failed", False),
        "slow": ("cancelled", False),
    }
    assert shown["handled"]["error"] == "ValueError('no luck')"
    # The step with the handled failure ended, so only the last one has stopped tasks.
    assert [bool(step["stopped"]) for step in steps] == [True, False, False]


def test_they_agree_on_what_a_question_asks(studio, folder, thread, cli):
    printed = cli("state", thread, "--db", folder / "studio.db").out
    assert "? Ship it?\n  order: 7\n  1) yes\n  2) 0  Never\n" in printed

    card = studio.open(f"run?thread={thread}").get_by_role("group", name="Question from asks")
    assert card.get_by_role("heading").inner_text() == "Ship it?"
    assert card.locator(".value").first.inner_text().split() == ["order", "7"]
    assert card.get_by_role("button").all_inner_texts() == ["yes", "Never"]
