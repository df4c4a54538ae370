"""What `check` and `replay` make of waits."""

import time

import pytest

from stepgraph import types
from stepgraph.analysis import Recording, check, record, replay
from stepgraph.testing import MockClock
from stepgraph.types import Command, interrupt, sleep, wait_for_event
from tests.graph.kit import THREAD, chain, only, saved


def naps():
    types.sleep(60)


@pytest.mark.parametrize(
    ("node", "waits"),
    [
        (lambda state: naps(), True),
        (lambda state: {"value": wait_for_event("paid")}, True),
        (lambda state: {"value": interrupt("Pay?", timeout=60, default="no")}, True),
        (lambda state: {"value": interrupt("Pay?")}, False),
        (lambda state: time.sleep(60), False),
    ],
)
def test_check_reports_a_wait_only_if_nothing_saves_it(node, waits):
    nested = only(only(node).compile(), returns="writes")
    found = [(each.kind, each.nodes) for each in check(nested.compile())]
    assert found == [("wait-without-saver", ("node:node",))] * waits
    assert check(saved(nested)) == check(nested) == []


def test_a_loop_that_sleeps_is_not_endless():
    assert check(saved(only(lambda state: sleep(60)).add_edge("node", "node"))) == []


def collects(state):
    sleep(3600)
    paid = wait_for_event("paid")
    return {
        "log": [paid, interrupt("Ship?", timeout=60, default="no"), interrupt("Sure?", timeout=9)]
    }


@pytest.mark.parametrize("live", [(), ("direct", "nested")])
def test_replay_does_not_wait(tmp_path, live):
    graph = saved(chain(direct=collects, nested=only(collects).compile()))
    with MockClock() as clock:
        graph.invoke({}, THREAD)
        for payment in (40, None):
            graph.send_event(THREAD, "paid", payment)
            for seconds in (3600, 60):
                clock.advance(seconds)
                graph.resume_due()
            graph.invoke(Command(resume="yes"), THREAD)
    assert graph.get_state(THREAD).values["log"][-3:] == [None, "no", "yes"]
    record(graph.checkpointer, "t").save(tmp_path / "t.json")
    result = replay(graph, Recording.load(tmp_path / "t.json"), live=live)
    assert (result.divergence, result.matched) == (None, 3)
