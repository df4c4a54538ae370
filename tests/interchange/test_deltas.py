"""LangGraph keeps a `DeltaChannel` as writes; its value survives a move in either direction."""

import pytest

from stepgraph.checkpoint.interchange import export_threads, import_threads
from tests.interchange.program import logs


def test_every_checkpoint_has_its_value_and_pruning_keeps_it(stepgraph, database, written):
    ours = stepgraph(database)
    assert logs(ours) == written
    ours.saver.prune(["t"])
    output, _, _ = ours.run("delta", "t", {"log": ["next"]})
    assert output["log"] == [*written[0], "next", "beside", "work"]


@pytest.mark.parametrize("keep", [1, 3, 100])
def test_imported_values_go_out_again(langgraph, stepgraph, new_database, database, written, keep):
    ours, target = stepgraph(database), new_database()
    ours.saver.prune(["t"], keep=keep)
    export_threads(ours.saver, target)
    assert logs(langgraph(target))[:keep] == written[:keep]
    assert stepgraph(target).values("delta", "t")["log"] == written[0]


def test_turns_alternate_between_the_libraries(langgraph, stepgraph, database):
    theirs, expected = langgraph(database), []
    theirs.run("delta", "t", {"log": ["start"]})
    ours = stepgraph(database)
    for turn in range(3):
        ours.run("delta", "t", {"log": [f"ours {turn}"]})
        export_threads(ours.saver, database)
        theirs.run("delta", "t", {"log": [f"theirs {turn}"]})
        import_threads(ours.saver)
        expected += [f"ours {turn}", f"theirs {turn}"]
        assert theirs.values("delta", "t")["log"][3::3] == expected
    assert logs(ours) == logs(theirs)
