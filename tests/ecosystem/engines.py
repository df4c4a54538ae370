"""Run one unedited LangGraph program on the real LangGraph, and on stepgraph through the alias."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
LAUNCHERS = {
    "langgraph": [],
    "stepgraph": ["-c", "import sys, stepgraph.compat as c; c.run_script(sys.argv[1])"],
}


def on_both_engines(program, environment=lambda engine: {}, engines=tuple(LAUNCHERS)):
    """Return, by engine, the JSON that the program prints."""

    def run(engine):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LANG")}
        done = subprocess.run(
            [sys.executable, *LAUNCHERS[engine], str(HERE / "programs" / program)],
            env=inherited | {"PYTHONPATH": str(HERE.parent.parent)} | environment(engine),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"on {engine}:\n{done.stderr}"
        return json.loads(done.stdout)

    with ThreadPoolExecutor() as pool:
        return dict(zip(engines, pool.map(run, engines), strict=True))
