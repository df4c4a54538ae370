"""A thread that a migration upgraded goes to LangGraph and back, and is not upgraded twice."""

import pytest

from stepgraph.checkpoint.interchange import export_threads, import_threads


@pytest.mark.parametrize("memory", [None, True], ids=["one call", "with a memory"])
def test_a_pause_under_a_renamed_node_resumes_in_langgraph(langgraph, stepgraph, database, memory):
    stepgraph(database).run(("versioned", 1, memory), "t", {"answers": []})
    ours, theirs, graph = stepgraph(database), langgraph(database), ("versioned", 2, memory)
    ours.run(graph, "t", resume="one")
    assert export_threads(ours.saver, database).losses == []
    [question] = theirs.questions(graph, "t")
    done = {"answers": ["one", "two"], "upgrades": 1}
    assert theirs.run(graph, "t", resume={question: "two"}) == (done, {}, ["ask"])
    assert import_threads(ours.saver).moved == 1
    assert ours.values(graph, "t") == done
