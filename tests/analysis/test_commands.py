from pathlib import Path

import pytest

PROGRAM = """\
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from stepgraph.graph import END, START, StateGraph
from stepgraph.types import interrupt

print("loading")


@dataclass
class Note:
    text: str


class State(TypedDict):
    total: int
    notes: Annotated[list, operator.add]


def add(state):
    return {"total": state["total"] + 1, "notes": [Note("\\x1b[2Jone")]}


def ask(state):
    return {"notes": [interrupt("enough?")]}


builder = StateGraph(State).add_node(add).add_node(ask).add_edge(START, "add")
builder.add_conditional_edges("add", lambda state: "add" if state["total"] < 2 else "ask")
graph = builder.compile()
"""


def variant(name, old, new):
    assert old in PROGRAM
    Path(name).write_text(PROGRAM.replace(old, new))
    return f"{name}:graph"


@pytest.fixture
def checkpoints(cli):
    Path("app.py").write_text(PROGRAM)
    cli("run", "app.py:graph", "--thread", "t", "--input", '{"total": 0}', "--json")
    return [line["id"][-8:] for line in cli("history", "t", "--json").lines]


def test_check_exits_with_1_and_gives_file_line_and_fix(cli):
    assert cli("check", variant("sound.py", "", ""))[:2] == (0, "0 findings.\n")
    typo = variant("typo.py", 'return {"total"', 'return {"totle"')
    result = cli("check", typo)
    assert result.status == 1
    assert result.out.startswith("typo.py:22: unknown-key: Node 'add' writes the key 'totle'")
    assert result.out.endswith("  fix: Did you mean 'total'?\n1 finding.\n")
    [line] = cli("check", typo, "--json").lines
    assert (line["kind"], line["nodes"]) == ("unknown-key", ["add"])


def test_check_reads_a_source_file_with_a_bom_and_crlf(cli):
    text = PROGRAM.replace('return {"total"', 'return {"é": 0, "total"').replace("\n", "\r\n")
    Path("saved.py").write_bytes(text.encode("utf-8-sig"))
    assert cli("check", "saved.py:graph").out.startswith("saved.py:22: unknown-key")


def test_check_lists_stranded_threads(cli, checkpoints):
    db = ("--db", ".stepgraph/threads.db")
    assert cli("check", "app.py:graph", *db)[:2] == (0, "0 findings; 0 threads cannot resume.\n")
    renamed = variant("renamed.py", "ask", "review")
    result = cli("check", renamed, *db)
    assert result.status == 1
    assert result.out.startswith("thread t: node-gone: It is waiting at node 'ask'")
    assert cli("check", renamed, *db, "--json").lines[0]["thread_id"] == "t"
    assert cli("check", renamed, *db, "--metadata", "user=ann").status == 0
    assert "no database at typo.db" in cli("check", renamed, "--db", "typo.db").err


def test_history_shows_a_migration(cli, checkpoints):
    newer = variant("newer.py", "compile()", "compile(version=2)")
    assert cli("run", newer, "--thread", "t", "--resume", "yes").status == 0
    assert "(migration)  ask " in cli("history", "t").out


def test_diff(cli, checkpoints):
    result = cli("diff", "t", checkpoints[2], checkpoints[3])
    assert result[:2] == (0, '+ notes[1]: {"text":"\\u001b[2Jone"}\n~ total: 1 → 2\n')
    result = cli("diff", "t", checkpoints[3], checkpoints[2], "--json", "--exit-code")
    assert (result.status, [line["kind"] for line in result.lines]) == (1, ["removed", "changed"])
    same = cli("diff", "t", checkpoints[2], checkpoints[2], "--exit-code")
    assert same[:2] == (0, "The states are the same.\n")
    assert "no checkpoint 'zzz'" in cli("diff", "t", "zzz", checkpoints[2]).err


def test_blame(cli, checkpoints):
    rows = [row.split() for row in cli("blame", "t").out.splitlines()]
    assert [row[:5] for row in rows] == [
        ["notes[0]", checkpoints[2], "step", "1", "add"],
        ["notes[1]", checkpoints[3], "step", "2", "add"],
        ["total", checkpoints[3], "step", "2", "add"],
    ]
    [line] = cli("blame", "t", "total", "--checkpoint", checkpoints[1], "--json").lines
    assert (line["value"], line["author"]["source"]) == (0, "input")
    assert cli("blame", "t", "note").err.endswith("Did you mean 'notes'?\n")


def test_record_and_replay(cli, checkpoints):
    assert cli("replay", "app.py:graph", "t", "--live", "add")[:2] == (
        0,
        "No difference in 3 steps.\n",
    )
    assert cli("record", "t", "-o", "t.json").out == "Saved 4 checkpoints of thread t to t.json.\n"
    changed = variant("changed.py", "< 2", "< 1")
    for source in (["t"], ["--file", "t.json", "--db", "none.db"]):
        result = cli("replay", changed, *source)
        assert result.status == 1
        assert result.out.startswith(f"Step 1 differs ({checkpoints[2]}). After 'add', the thread")
    [line] = cli("replay", changed, "t", "--json").lines
    assert (line["divergence"]["step"], line["matched"]) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "app.py:graph"], "Give either a THREAD"),
        (["replay", "app.py:graph", "--file", "no.json"], "Cannot read no.json"),
        (["replay", "app.py:graph", "--file", "app.py"], "app.py is not a recording"),
        (["replay", "app.py:graph", "t", "--live", "ad"], "Did you mean 'add'"),
        (["record", "t", "-o", "no/t.json"], "Cannot write no/t.json"),
        (["record", "u", "-o", "t.json"], "There is no thread 'u'"),
        (["check", "app.py:graph", "--metadata", "a=b"], "needs --db"),
    ],
)
def test_bad_arguments_are_named(cli, checkpoints, arguments, message):
    result = cli(*arguments)
    assert (result.status, result.out) == (1, "")
    assert message in result.err and "Traceback" not in result.err
