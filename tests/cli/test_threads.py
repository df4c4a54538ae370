import re
import shlex
from pathlib import Path

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.loading import load_graph
from tests.cli.harness import GRAPHS


@pytest.fixture
def run(cli):
    return lambda name, thread, *more: cli("run", f"{GRAPHS}:{name}", "-t", thread, *more)


def outline(result):
    """Return a history without its ids, times and durations."""
    return [
        " ".join(re.sub(r"[0-9a-f]{8}  |\S+ \d\d:\d\d:\d\d| [\d.]+ m?s\b", "", line).split())
        for line in result.out.splitlines()
    ]


def test_threads_are_found_by_status_and_metadata_in_pages(cli, run):
    for number, name in enumerate(["plain", "asking", "failing", "asking", "asking"]):
        run(name, f"t {number}", "-i", "{}", "--config", f'{{"metadata": {{"odd": {number % 2}}}}}')

    def found(*arguments):
        return [each["thread_id"] for each in cli("threads", "--json", *arguments).lines]

    assert found("--status", "FAILED") == ["t 2"]
    assert found("--status", "paused", "--metadata", "odd=1") == ["t 3", "t 1"]
    page = cli("threads", "--status", "paused", "--limit", 2)
    assert re.findall(r"(t \d) +paused .* odd=(\d)", page.out) == [("t 4", "0"), ("t 3", "1")]
    assert found("--status", "paused", *shlex.split(page.err)[-2:]) == ["t 1"]
    assert cli("threads", "--metadata", "odd=2").out == "No threads.\n"
    assert "KEY=VALUE" in cli("threads", "--metadata", "odd").err


def test_a_typed_number_finds_metadata_that_is_text_too(cli, run):
    for thread, value in ("number", "42"), ("text", '"42"'), ("other", '"43"'):
        run("failing", thread, "-i", "{}", "--config", f'{{"metadata": {{"customer": {value}}}}}')
    found = cli("threads", "--json", "--metadata", "customer=42").lines
    assert [each["thread_id"] for each in found] == ["text", "number"]


def test_history_draws_a_fork_beside_the_way_to_the_head(cli, run):
    run("failing", "t", "-i", "{}")
    start = cli("history", "t", "--json").lines[1]["id"]
    Path("mended").touch()
    assert run("failing", "t", "--checkpoint", start[-8:]).status == 0
    assert outline(cli("history", "t")) == [
        "● step -1 (input)",
        "● step 0 first",
        "├─● step 1 fragile failed: ValueError('out of paper')",
        "● step 1 (fork) first",
        "● step 2 fragile",
        "● step 3 last",
        "● step 4 (head)",
    ]
    [task] = cli("history", "t", "--json").lines[2]["tasks"]
    assert task["status"] == "failed" and 0 < task["duration"] < 60
    assert outline(cli("history", "t", "--limit", 1)) == ["● step 4 (head)"]


def test_a_past_question_can_be_answered_differently(cli, run):
    run("choosing", "t", "-i", "{}")
    asked_at = cli("state", "t", "--json").lines[0]["checkpoint"]["checkpoint_id"]
    run("choosing", "t", "--resume", "red")
    again = run("choosing", "t", "--checkpoint", asked_at, "--resume", "blue", "--json")
    assert again.end["values"]["log"] == [7]


def test_history_groups_sends_and_shows_subgraphs(cli, run):
    run("fanning", "fan", "-i", "{}")
    assert "● step 0 work ×3" in outline(cli("history", "fan"))
    run("interview", "nested", "-i", "{}")
    lines = outline(cli("history", "nested", "--subgraphs"))
    assert lines[1] == "● step 0 (head) inner paused" and lines[-1] == "● step 0 pick paused"
    assert lines[3].startswith("subgraph inner:")


def test_a_node_stopped_by_its_siblings_failure_has_not_failed(cli, run):
    run("racing", "t", "-i", "{}")
    assert outline(cli("history", "t"))[-1].endswith("('out of paper'), linger cancelled")


@pytest.mark.parametrize("name", ["asking", "both", "failing", "fanning", "joining", "interview"])
def test_state_without_the_graph_agrees_with_get_state(cli, run, name):
    run(name, "t", "-i", '{"log": []}')
    past = [["--checkpoint", each["id"]] for each in cli("history", "t", "--json").lines[1:-1]]
    for place in [[], *past]:
        [bare] = cli("state", "t", "--json", *place).lines
        [full] = cli("state", "t", "--json", "--graph", f"{GRAPHS}:{name}", *place).lines
        assert sorted(bare["next"]) == sorted(full["next"])
        for key in ("values", "checkpoint", "interrupts"):
            assert bare[key] == full[key]


def test_state_shows_messages_questions_and_errors(cli, run):
    Path("open").touch()
    run("chat", "chat", "-m", "hi")
    assert cli("state", "chat").out.endswith("messages:\n  human: hi\n  ai: one two three\n")
    run("packing", "parcel", "-i", "{}")
    assert 'value: {"grams":5}\n' in (shown := cli("state", "parcel").out) and "? Ship?" in shown
    run("failing", "broken", "-i", "{}")
    assert "fragile failed: ValueError('out of paper')" in cli("state", "broken").out


def test_a_long_history_needs_no_recursion(cli):
    graph = load_graph(f"{GRAPHS}:echo")
    with open_saver("long.db") as saver:
        graph = graph.copy({"checkpointer": saver})
        for turn in range(400):
            graph.invoke({"value": turn}, {"configurable": {"thread_id": "t"}})
    lines = cli("history", "t", "--db", "long.db", "--limit", 5000).out.splitlines()
    assert len(lines) == 1200 and all(line.startswith("● ") for line in lines)


@pytest.mark.parametrize("command", ["history", "state", "verify"])
def test_an_unknown_thread_or_database_is_named(cli, run, command):
    assert "no database at" in cli(command, "order-1").err
    assert not Path(".stepgraph").exists()
    run("plain", "order-1", "-i", "{}")
    assert cli(command, "order1") == (
        1,
        "",
        "error: There is no thread 'order1'. Did you mean 'order-1'?\n",
    )
