from pathlib import Path

import pytest

from stepgraph.testing import MockClock

GRAPH = """
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt, wait_for_event

def collect(state):
    return {"paid": wait_for_event("paid", timeout=3600), "ship": interrupt("Ship?", timeout=60)}

graph = StateGraph(dict).add_node(collect).add_edge(START, "collect")
"""


@pytest.fixture
def clock(cli):
    Path("shop.py").write_text(GRAPH)
    with MockClock() as standing:
        result = cli("run", "shop.py:graph", "--thread", "t", "--input", "{}")
        assert result.status == 3 and "paused to wait" in result.out
        yield standing


def test_state_and_threads_say_what_a_thread_waits_for(cli, clock):
    clock.advance(3600)
    until = f"{clock.now.astimezone():%Y-%m-%d %H:%M:%S}"
    assert f"waits for paid until {until}" in cli("threads").out
    assert cli("threads", "--json").lines[0]["awaited_events"] == ["paid"]
    shown = cli("state", "t").out
    assert "Waiting for the event 'paid'" in shown and f"until: {until}" in shown


def test_an_event_and_a_deadline_continue_a_thread(cli, clock):
    assert cli("resume-due", "shop.py:graph") == (0, "", "")
    sent = [cli("send-event", "t", "paid", '{"amount": 40}', "--id", "p", "--json") for _ in "12"]
    assert [each.lines for each in sent] == [[{"stored": True}], [{"stored": False}]]
    assert cli("resume-due", "shop.py:graph").out == "t  paused\n"
    clock.advance(60)
    late = cli("run", "shop.py:graph", "--thread", "t", "--resume", "yes")
    assert late.status == 1 and "timed out before this answer came" in late.err
    assert cli("resume-due", "shop.py:graph")[:2] == (1, "t  failed\n")
    head = cli("threads", "--json").lines[0]["checkpoint_id"]
    past = cli("state", "t", "--checkpoint", head).out
    assert "  event: " in past and "  timed out: " in past


def test_a_due_thread_whose_node_is_gone_is_reported(cli):
    Path("old.py").write_text(f'{GRAPH}graph = graph.compile(name="shop")')
    Path("new.py").write_text(Path("old.py").read_text().replace("collect", "gather"))
    with MockClock() as clock:
        cli("run", "old.py:graph", "--thread", "t", "--input", "{}")
        clock.advance(3600)
        result = cli("resume-due", "new.py:graph")
    assert result[:2] == (1, "t  paused\n")
    assert "'collect'" in result.err and "thread 't'" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("u", "paid"), "no thread 'u'"), (("t", ""), "name must be"), (("t", "paid", "{"), "JSON")],
)
def test_a_bad_event_is_named(cli, clock, arguments, words):
    result = cli("send-event", *arguments)
    assert result.status == 1 and words in result.err
    assert cli("resume-due", "shop.py:graph").out == ""


def test_check_warns_of_a_wait_with_no_saver(cli, clock):
    result = cli("check", "shop.py:graph")
    assert result.status == 1 and "shop.py:6: wait-without-saver" in result.out
    assert cli("check", "shop.py:graph", "--db", ".stepgraph/threads.db").status == 0
