"""LangGraph's own savers stand for any saver written for it: our engine runs on them."""

from tests.interchange.program import logs


def test_a_graph_pauses_and_goes_on(through_alias, database):
    program = through_alias(database)
    assert program.origins() == {"graph": "stepgraph", "saver": "langgraph", "serde": "stepgraph"}
    program.run("approval", "t", {"note": {(1, 2)}})
    program.run("approval", "t", resume="yes")
    output, _, ran = program.run("approval", "t", resume="sure")
    assert (output["note"], ran) == ({(1, 2)}, ["ask", "pay"])
    program.say("chat", "one")
    assert program.say("chat", "two") == ["one", "reply 1", "two", "reply 3"]


def test_a_pause_that_langgraph_left_there_goes_on(langgraph, through_alias, database):
    langgraph(database).run("approval", "t", {})
    program = through_alias(database)
    program.run("approval", "t", resume="yes")
    output, _, ran = program.run("approval", "t", resume="sure")
    assert (output["answers"], ran) == (["Oslo", "yes", "sure"], ["ask", "pay"])


def test_a_delta_channel_that_langgraph_left_there_has_its_value(through_alias, database, written):
    program = through_alias(database)
    assert (logs(program), program.values("delta", "t")["log"]) == (written, written[0])
    program.edit("delta", "t", {"reset": False})
    output, _, _ = program.run("delta", "t", {"log": ["next"]})
    assert output["log"] == [*written[0], "next", "beside", "work"]
    assert logs(program)[0] == output["log"]
