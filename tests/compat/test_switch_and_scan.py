"""`stepgraph switch` changes a whole environment, and `stepgraph scan` reads a project."""

import json
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import stepgraph

WHICH = "import langgraph.constants as module; print(module.__name__)"
IN_A_CHILD = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WHICH!r}])"


@pytest.fixture
def environment(tmp_path):
    """Return a new environment's Python and its site-packages. It sees our packages too."""
    folder = tmp_path / "env"
    venv.create(folder)
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    shared = [Path(stepgraph.__file__).parents[1], *site.getsitepackages()]
    Path(paths["purelib"], "shared.pth").write_text("\n".join(map(str, shared)))
    return str(Path(paths["scripts"], "python")), Path(paths["purelib"])


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout.strip()


def test_an_environment_is_switched_with_one_command_and_back(environment, monkeypatch):
    python, packages = environment
    before = set(packages.iterdir())
    assert "switch is on" in run(python, "-m", "stepgraph", "switch", "on")
    assert run(python, "-c", IN_A_CHILD) == "stepgraph.constants"
    loaded = run(python, "-c", "import sys; print(*sys.modules)").split()
    assert {"langchain_core", "pydantic", "typing"}.isdisjoint(loaded)
    with monkeypatch.context() as patch:
        patch.setenv("STEPGRAPH_SWITCH", "off")
        assert run(python, "-c", WHICH) == "langgraph.constants"
    assert "switch is off" in run(python, "-m", "stepgraph", "switch", "off")
    assert set(packages.iterdir()) == before


def test_without_langgraph_libraries_still_find_its_version(tmp_path):
    code = f"""
import sys; sys.path.append({str(Path(stepgraph.__file__).parents[1])!r})
from importlib import metadata
import stepgraph.compat; stepgraph.compat.install()
print(metadata.version("langgraph"), [*metadata.distributions(name="langgraph", path=sys.path)])
"""
    assert run(sys.executable, "-S", "-c", code, cwd=tmp_path) == "1.3.6 []"


APP = '''\
"""SELECT thread_id FROM checkpoints is only mentioned here."""
from typing import TYPE_CHECKING
import langgraph.errors as errors
from langgraph.graph import StateGraph, Graph
from langgraph.pregel._write import ChannelWrite
from langgraph.checkpoint.sqlite import SqliteSaver
if TYPE_CHECKING:
    from langgraph.pregel._algo import Call
try:
    from langgraph.pregel._algo import local_read
except ImportError:
    pass
errors.GraphBubbleUp, errors.Gone, StateGraph.compile
graph.astream_events({}, version="v3")
graph.astream_events({}, version="v2")
db.execute("DELETE FROM checkpoints WHERE thread_id = ?")
db.execute(f"DELETE FROM {table} WHERE thread_id = ?")
config["configurable"]["__pregel_scratchpad"], config["configurable"]["__pregel_runtime"]
mock.patch("langgraph.pregel._retry.run_with_retry")
'''


def test_scan_names_each_use_with_its_file_and_line(tmp_path):
    (tmp_path / "app.py").write_bytes(b"\xef\xbb\xbf" + APP.replace("\n", "\r\n").encode())
    (tmp_path / "broken.py").write_text("import langgraph\nprint 'old'\n")
    cell = {"cell_type": "code", "source": ["%pip install x\n", "import langgraph.pregel._algo"]}
    (tmp_path / "notes.ipynb").write_text(json.dumps({"cells": [cell]}))
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/skipped.py").write_text("import langgraph.pregel._algo")
    command = (sys.executable, "-m", "stepgraph", "scan", "--no-packages", "--json")
    found = [json.loads(line) for line in run(*command, status=1, cwd=tmp_path).splitlines()]
    assert [(each["file"], each["line"], each["kind"]) for each in found] == [
        *[("app.py", 4, "missing"), ("app.py", 5, "missing"), ("app.py", 10, "optional")],
        *[("app.py", 13, "missing"), ("app.py", 14, "missing"), ("app.py", 16, "differs")],
        *[("app.py", 17, "differs"), ("app.py", 18, "differs"), ("app.py", 19, "missing")],
        *[("broken.py", 2, "differs"), ("notes.ipynb, cell 1", 2, "missing")],
    ]
    assert "langgraph.graph.Graph does not exist" in found[0]["message"]
    assert "only fits LangGraph's own engine" in found[1]["message"]


def test_scan_reads_installed_packages_without_running_them(environment, tmp_path):
    python, packages = environment
    (packages / "acme.py").write_text("raise SystemExit(3)\nimport langgraph.pregel._algo\n")
    (info := packages / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "RECORD").write_text("acme.py,,\n")
    (project := tmp_path / "project").mkdir()
    printed = run(python, "-m", "stepgraph", "scan", str(project), status=1)
    assert f"Package acme\n  {packages / 'acme.py'}:2: missing" in printed
