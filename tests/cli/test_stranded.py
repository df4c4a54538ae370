from pathlib import Path

import pytest

GRAPH = """
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt

graph = StateGraph(dict).add_node({0!r}, lambda _: interrupt("Pay?")).add_edge(START, {0!r})
"""


@pytest.mark.parametrize("arguments", [(), ("--resume", "yes")])
def test_a_thread_whose_node_was_renamed_is_refused_by_name(cli, arguments):
    for name in ("charge", "bill"):
        Path(f"{name}.py").write_text(GRAPH.format(name))
    assert cli("run", "charge.py:graph", "--thread", "t", "--input", "{}").status == 3
    result = cli("run", "bill.py:graph", "--thread", "t", *arguments)
    assert result.status == 1
    assert "'charge'" in result.err and "migration" in result.err
