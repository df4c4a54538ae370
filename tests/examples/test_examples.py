import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from stepgraph.loading import load_graph
from stepgraph.testing import MockClock
from tests.cli.harness import EXAMPLES

LISTED = json.loads((EXAMPLES / "langgraph.json").read_text())["graphs"]


@pytest.fixture
def run(cli):
    def call(name, *more):
        return cli("run", EXAMPLES / LISTED[name], "--thread", name, "--json", *more).end

    return call


def rows(path, query):
    with closing(sqlite3.connect(f".stepgraph/{path}")) as db:
        return db.execute(query).fetchall()


def reply(end):
    return end["values"]["messages"][-1]["content"]


def test_the_listed_graphs_load_under_their_names(workspace):
    names = [load_graph(spec, root=EXAMPLES).get_name() for spec in LISTED.values()]
    assert names[:3] == list(LISTED)[:3] and len(names) == 4


def test_the_demo_finishes_without_a_terminal(workspace):
    demo = [sys.executable, EXAMPLES / "demo.py"]
    out = subprocess.check_output(demo, stdin=subprocess.DEVNULL, text=True)
    assert "not a language model" in out and "order 1001 is now refunded" in out
    assert rows("demo/orders.db", "SELECT order_id, cents FROM refunds") == [(1001, 6400)]


def test_only_approved_refunds_are_paid(run):
    assert "rule-based" in reply(run("support", "-m", "Hello"))
    assert run("support", "-m", "Refund 1001 and 1002")["status"] == "paused"
    assert rows("orders.db", "SELECT * FROM refunds") == []
    assert (
        "order 1002" in run("support", "--resume", "decline")["interrupts"][0]["value"]["question"]
    )
    assert "1001 was declined" in reply(run("support", "--resume", "approve"))
    assert "nothing to refund" in reply(run("support", "-m", "Refund 1002"))
    assert rows("orders.db", "SELECT order_id, cents FROM refunds") == [(1002, 2850)]


def test_only_an_unsent_order_is_cancelled(run):
    assert "no order 9999" in reply(run("support", "-m", "Cancel 1002, 1003 and 9999"))
    statuses = rows("orders.db", "SELECT status FROM orders WHERE id > 1001")
    assert statuses == [("shipped",), ("cancelled",)]


def test_the_named_model_is_used(workspace, monkeypatch):
    monkeypatch.setenv("STEPGRAPH_MODEL", "openai:some-model")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    load_graph(LISTED["support"], root=EXAMPLES)
    model = sys.modules["support_agent"].model
    assert model.model_name == "some-model" and len(model.kwargs["tools"]) == 3


@pytest.mark.parametrize(
    ("amount", "answers", "entry"),
    [
        (40, [], (40, "within policy")),
        (140, ["approve"], (140, "approved")),
        (140, ["reject"], (0, "rejected")),
        (140, ["adjust", '{"amount": 90, "note": "two people"}'], (90, "two people")),
    ],
)
def test_expenses_reach_the_ledger(run, amount, answers, entry):
    end = run(
        "expenses", "-i", json.dumps({"claim_id": "C", "category": "meals", "amount": amount})
    )
    for answer in answers:
        assert end["status"] == "paused"
        end = run("expenses", "--resume", answer)
    assert rows("ledger.db", "SELECT approved, note FROM ledger") == [entry]


def test_an_expense_that_no_manager_decides_goes_to_the_director(run, cli):
    with MockClock() as clock:
        claim = {"claim_id": "C", "category": "meals", "amount": 140}
        [first] = run("expenses", "-i", json.dumps(claim))["interrupts"]
        clock.advance(timedelta(days=2))
        assert cli("resume-due", EXAMPLES / LISTED["expenses"]).out == "expenses  paused\n"
    [second] = cli("state", "expenses", "--json").lines[0]["interrupts"]
    assert second["value"]["question"] == f"For the director: {first['value']['question']}"
    run("expenses", "--resume", "approve")
    assert rows("ledger.db", "SELECT approved, note FROM ledger") == [(140, "approved")]


def test_the_survey_measures_real_files(run):
    Path("a.py").write_text("def short(): ...\ndef long():\n    x = 1\n    return x\n")
    Path("b.py").write_text("def (")
    for _ in range(2):
        report = run("survey", "-i", '{"folder": "."}')["values"]["report"].splitlines()
        assert report[:2] == ["2 files, 5 lines, 2 functions", "3 lines: long in a.py"]
        assert report[-1].startswith("cannot parse b.py")


def test_the_link_check_remembers_its_last_result(run):
    Path("a.md").write_text("[x](b%20c.md#top) [y](a.md) [z](https://example.com) `[w](code)`")
    found = run("links", "-i", '{"folder": "."}')["values"]
    assert found == {"pages": 1, "broken": ["a.md: b%20c.md"], "mended": []}
    Path("b c.md").touch()
    found = run("links", "-i", '{"folder": "."}')["values"]
    assert found == {"pages": 2, "broken": [], "mended": ["a.md: b%20c.md"]}
