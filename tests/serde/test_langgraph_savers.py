"""LangGraph's own savers, loaded through the alias, work with our serializer."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.conftest import unavailable

PROGRAM = """
import sys
from contextlib import closing
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from stepgraph import compat

kind, location, folder = sys.argv[1:]
compat.install()
spec = PathFinder.find_spec(f"langgraph.checkpoint.{kind}", [folder])
sys.modules[spec.name] = theirs = module_from_spec(spec)
spec.loader.exec_module(theirs)

from tests.interchange.program import Program

with closing(Program("langgraph", location)) as program:
    assert type(program.saver).__module__ == spec.name
    assert type(program.saver.serde).__module__.startswith("stepgraph.")
    program.run("approval", "t", {"note": {(1, 2)}})
    program.run("approval", "t", resume="yes")
    output, _, ran = program.run("approval", "t", resume="sure")
    assert (output["note"], ran) == ({(1, 2)}, ["ask", "pay"])
    program.say("chat", "one")
    assert program.say("chat", "two") == ["one", "reply 1", "two", "reply 3"]
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_graph_runs_on_langgraphs_saver(kind, request, tmp_path):
    if find_spec("langgraph") is None:
        unavailable("LangGraph is not installed")
    [folder] = find_spec("langgraph.checkpoint").submodule_search_locations
    location = tmp_path / "a.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    subprocess.run([sys.executable, "-c", PROGRAM, kind, str(location), folder], check=True)
