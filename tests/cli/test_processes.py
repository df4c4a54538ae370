import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.harness import GRAPHS, Terminal, spawn

FOR_LANGGRAPH = """
import sys
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    engine: str

builder = StateGraph(State).add_node("name", lambda _: {"engine": StateGraph.__module__})
graph = builder.add_edge(START, "name").compile()
if __name__ == "__main__":
    print(graph.invoke({"engine": ""})["engine"], sys.argv[1:])
    sys.exit(7)
"""


def test_questions_are_asked_at_a_terminal(cli):
    with Terminal("run", f"{GRAPHS}:interview", "-i", "{}", "-t", "t") as terminal:
        terminal.expect("Which?")
        terminal.answer("> ", "green")
        terminal.expect("is not one of")
        terminal.answer("> ", "2")
        for count in ("many", "3"):
            terminal.answer("count (integer): ", count)
            terminal.answer("urgent (boolean): ", "y")
            terminal.answer("code (string): ", "007")
        terminal.answer("Go on to last? [y/n] ", "y")
        terminal.expect("finished")
        assert terminal.wait() == 0
    log = cli("state", "t", "--json").lines[0]["values"]["log"]
    assert log[0] == 7 and log[-2:] == [{"count": 3, "urgent": True, "code": "007"}, "last"]


def test_ctrl_c_at_a_question_leaves_it_open(cli):
    with Terminal("run", f"{GRAPHS}:choosing", "-i", "{}", "-t", "t") as terminal:
        terminal.expect("> ")
        terminal.wait_until_asleep()  # `input` misses a signal between its prompt and its read.
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("--resume ANSWER")
        assert terminal.wait() == 3
    assert cli("run", f"{GRAPHS}:choosing", "-t", "t", "--resume", "red").status == 0


def test_tokens_are_shown_while_the_node_runs(workspace):
    with Terminal("run", f"{GRAPHS}:chat", "-m", "hi") as terminal:
        terminal.expect("one two three")
        Path("open").touch()
        assert terminal.wait() == 0


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_goes_on_where_it_was(cli, sent, status):
    with Terminal("run", f"{GRAPHS}:gated", "-i", "{}", "-t", "t") as terminal:
        terminal.expect("waiting")
        terminal.process.send_signal(sent)
        if sent == signal.SIGINT:
            terminal.expect("Press Ctrl-C again")
            terminal.process.send_signal(sent)
        assert terminal.wait() == status
    assert "next: gate" in cli("state", "t").out
    Path("open").touch()
    values = cli("run", f"{GRAPHS}:gated", "-t", "t", "--json").end["values"]
    assert values["log"] == Path("calls.txt").read_text().split() == ["first", "gate", "last"]


def test_one_ctrl_c_keeps_the_result_of_a_sync_node(cli):
    with Terminal("run", f"{GRAPHS}:gated", "-i", "{}", "-t", "t") as terminal:
        terminal.expect("waiting")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("Waiting for a node to finish")
        Path("open").touch()
        assert terminal.wait() == 130
    assert Path("calls.txt").read_text().split() == ["first", "gate"]
    values = cli("run", f"{GRAPHS}:gated", "-t", "t", "--json").end["values"]
    assert values["log"] == Path("calls.txt").read_text().split() == ["first", "gate", "last"]


def test_a_file_written_for_langgraph_runs_on_our_engine(workspace):
    Path("theirs.py").write_text(FOR_LANGGRAPH)
    result = spawn("run", "theirs.py", "--input", "@-", "--json", input='{"engine": ""}')
    assert result.end["values"]["engine"].startswith("stepgraph.")


@pytest.mark.parametrize("program", [["theirs.py"], ["-m", "theirs"]])
def test_exec_passes_arguments_and_the_exit_status_on(workspace, program):
    Path("theirs.py").write_text(FOR_LANGGRAPH)
    result = spawn("exec", *program, "--help", "-m", "x")
    assert result.status == 7 and result.out.startswith("stepgraph.")
    assert result.out.endswith(" ['--help', '-m', 'x']\n")


def test_a_class_saved_by_one_process_is_known_to_another_elsewhere(cli, workspace):
    assert cli("run", f"{GRAPHS}:packing", "-i", "{}", "-t", "t", "--db", "x.db").status == 3
    where = {"cwd": GRAPHS.parent, "env": {**os.environ, "STEPGRAPH_DB": str(workspace / "x.db")}}
    result = spawn("run", "graphs:packing", "-t", "t", "--resume", "yes", "--json", **where)
    assert (result.end["values"]["value"], result.err) == ({"grams": 5}, "")


def test_output_that_the_locale_cannot_encode_is_escaped(workspace):
    narrow = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    result = spawn("run", f"{GRAPHS}:echo", "--input", '{"value": "茶"}', env=narrow)
    assert (result.status, result.err) == (0, "") and r"value: \u8336" in result.out


def test_help_imports_none_of_the_library():
    code = "import sys, stepgraph.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "stepgraph.cli.app" in modules
    assert not {"langchain_core", "pydantic", "fastapi", "stepgraph.checkpoint"} & set(modules)
