"""Libraries built on LangGraph give the same results on stepgraph."""

import pytest

from tests.ecosystem.engines import on_both_engines


@pytest.fixture(scope="module")
def results():
    return on_both_engines("libraries.py")


@pytest.fixture
def agreed(results):
    def agreed(scenario):
        ours, theirs = (results[engine][scenario] for engine in ("stepgraph", "langgraph"))
        assert "failed" not in ours, ours["failed"]
        assert ours == theirs
        return ours

    return agreed


def test_each_run_used_the_engine_it_was_meant_to(results):
    assert [found["engine"] for found in results.values()] == list(results)


def test_create_agent(agreed):
    found = agreed("agent_with_context_store_and_structured_output")
    assert found == [["4", "seen 2"], 4, {"text": "tea"}]


def test_human_in_the_loop(agreed):
    said = agreed("human_in_the_loop")["said"]
    assert (said[2], said[3][-3:], said[4]) == ("2", "100", "done")


def test_stacked_middleware(agreed):
    found = agreed("stacked_middleware_async")
    assert found["said"][:3] == ["I am [REDACTED_EMAIL]", "", "up"]
    assert "never said" not in found["said"]


def test_summarization(agreed):
    summary, *kept = agreed("summarization")
    assert "gist" in summary
    assert kept == ["c", "3"]


def test_deepagents(agreed):
    found = agreed("deep_agent")
    assert (found["files"], found["asked"]) == (["/a", "/b", "/c"], ["write_file"])
    assert "text of b" in found["said"][-2]


def test_supervisor(agreed):
    found = agreed("supervisor")
    assert ["ann", "ann says 4"] in found
    assert found[-1] == ["supervisor", "all done"]


def test_swarm(agreed):
    found = agreed("swarm")
    assert (found["active"], found["said"][-1]) == ("bob", "still bob")


def test_a_saver_written_for_langgraph(agreed):
    found = agreed("saver_written_for_langgraph")
    assert found["said"] == ["hi", "", "yes", "2", "done"]
    assert found["rows"] == len(found["history"]) == 5


def test_create_agent_has_waits_and_at_most_once_tools():
    assert on_both_engines("waiting_agent.py", engines=["stepgraph"])["stepgraph"] == {
        "kinds": ["unconfirmed", "event"],
        "charges": [40],
        "said": ["charged", "at the door", "done"],
    }
