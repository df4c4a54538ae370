"""Instruments wrap runs, steps, attempts and commits, in subgraphs too."""

from contextvars import ContextVar

import pytest

from stepgraph.constants import CONFIG_KEY_INSTRUMENTS
from stepgraph.engine.instruments import Instrument
from stepgraph.errors import GraphInterrupt
from stepgraph.types import Command, Interrupt, RetryPolicy
from tests.graph.kit import Counted, asks, chain, only, saved

SPAN = ContextVar("span", default=None)


def using(*factories):
    return {"configurable": {"thread_id": "t", CONFIG_KEY_INSTRUMENTS: factories}}


def logging_to(events):
    class Log(Instrument):
        def __init__(self, run):
            self.name = "subgraph" if run.parent else "root"

        async def run(self, input, proceed):
            events.append(self.name)
            await proceed()
            events.append(f"{self.name} ended")

        async def step(self, tasks, proceed):
            events.append([task.node.name for task in tasks])
            await proceed()

        async def attempt(self, attempt, proceed):
            token = SPAN.set((attempt.task.node.name, attempt.number))
            try:
                return await proceed()
            finally:
                SPAN.reset(token)

        async def resumed(self):
            events.append("resumed")

        async def paused(self, status, interrupts):
            events.append([each.value for each in interrupts])

    return using(Log)


def test_hooks_follow_a_run_into_its_subgraph_and_through_a_pause(run):
    events, graph = [], saved(chain(child=chain(ask=asks("ok?")).compile()))
    run(graph, {}, logging_to(events))
    inner = ["subgraph", ["__start__"], ["ask"]]
    assert events == ["root", ["__start__"], ["child"], *inner, ["ok?"], "root ended"]
    events.clear()
    run(graph, Command(resume=1), logging_to(events))
    inner = ["subgraph", "resumed", ["ask"], "subgraph ended"]
    assert events == ["root", "resumed", ["child"], *inner, "root ended"]


def test_a_node_sees_the_context_variables_of_its_attempt(run):
    seen, flaky = [], Counted("done", ConnectionError())
    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = only(lambda state: seen.append(SPAN.get()) or flaky(state), retry_policy=policy)
    run(graph.compile(), {}, logging_to([]))
    assert seen == [("node", 1), ("node", 2)]


def test_the_commit_hook_wraps_the_write(run):
    graph, stored = saved(chain("a")), []

    class Commits(Instrument):
        async def commit(self, proceed):
            await proceed()
            stored.append(graph.get_state(using()).next)

    run(graph, {}, using(lambda run: Commits()))
    assert stored[:2] == [("a",), ()]


@pytest.mark.parametrize("name", ["a", "b"])
def test_an_instrument_can_pause_a_node_before_it_runs(run, name):
    class Gate(Instrument):
        def attempt(self, attempt, proceed):
            if attempt.task.node.name == name:
                raise GraphInterrupt((Interrupt("go on?"),))
            return proceed()

    graph = saved(chain("a", "b"))
    run(graph, {}, using(lambda run: Gate()))
    assert run.state(graph).next == (name,)
    assert run(graph, None) == {"log": ["a", "b"]}
