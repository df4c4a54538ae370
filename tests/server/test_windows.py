"""`dev` as it runs on Windows. This is a simulation: only the system's name is changed."""

import os
import signal

from tests.server.harness import PATIENCE, Server, until

GRAPH = """
import asyncio, os
from stepgraph.graph import START, StateGraph

async def look(_):
    return {"edit": %d, "pids": [os.getppid(), os.getpid()], "loop": repr(asyncio.get_event_loop())}

graph = StateGraph(dict).add_node(look).add_edge(START, "look").compile()
"""


def test_dev_reloads_without_exec_and_on_the_loop_that_asyncio_chooses(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, platform\nplatform.system = lambda: 'Windows'\ndel os.execve\n"
    )
    source = tmp_path / "agent.py"
    source.write_text(GRAPH % 1)
    server = Server("dev", "agent.py:graph", cwd=tmp_path, env={"PYTHONPATH": tmp_path})
    with server, server.client() as client:
        seen = client.runs.wait(None, "graph", input={})
        try:
            for edit in (2, 3):
                source.write_text(GRAPH % edit)
                until(lambda edit=edit: len(server.ports()) == edit)
                seen = client.runs.wait(None, "graph", input={})
                assert (seen["edit"], seen["pids"][0]) == (edit, server.process.pid)
            assert "SelectorEventLoop" in seen["loop"]
        finally:
            for pid in {server.process.pid, seen["pids"][1]}:  # As Ctrl-C in a console does.
                os.kill(pid, signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
