"""Windows and macOS by simulation on Linux. None of this has run on the real systems."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.core

from stepgraph.checkpoint import open_saver
from stepgraph.cli.output import command_line
from tests.cli.harness import GRAPHS, cli, workspace  # noqa: F401

ROOT = Path(__file__).parents[2]


def test_every_module_imports_and_a_thread_is_stored_on_simulated_windows_and_macos(tmp_path):
    db = tmp_path / "threads.db"
    arguments = ["run", f"{GRAPHS}:fanning", "--input", "{}", "-t", "t", "--db", db, "--json"]
    command = [sys.executable, "-m", "tests.platforms.simulate", *arguments]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout.splitlines()[-1])["data"]["values"]["log"] == [0, 1, 2, "last"]
    with open_saver(db) as saver:
        history = saver.list({"configurable": {"thread_id": "t"}})
        assert [each.metadata["step"] for each in history] == [2, 1, 0, -1]


def test_arguments_are_not_expanded_on_simulated_windows(cli, monkeypatch):  # noqa: F811
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    result = cli("run", f"{GRAPHS}:echo", "--input", '{"value": "$PATH"}', "--json")
    assert result.end["values"]["value"] == "$PATH"


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("win32", r'run src\a.py:g "my thread"'), ("darwin", r"run 'src\a.py:g' 'my thread'")],
)
def test_a_printed_command_is_quoted_for_the_simulated_shell(platform, expected, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", platform)
        printed = command_line("run", r"src\a.py:g", "my thread")
    assert printed == expected
