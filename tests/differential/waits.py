"""Random graphs that wait, which must end the same with a crash at any one storage write.

LangGraph has no waits, so the oracle is the run with no crash. Time is counted in ticks, and moves
only when the thread can do nothing more. Events and answers come at fixed ticks.
"""

import asyncio
import operator
from collections import Counter
from contextlib import suppress
from math import inf
from random import Random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

from stepgraph.func import task
from stepgraph.graph import END, START, StateGraph
from stepgraph.prebuilt import ToolNode
from stepgraph.testing import MockClock
from stepgraph.types import Command, interrupt, sleep, wait_for_event
from tests.differential.crash import SAVERS, Death, Fuse, Report

THREAD = {"configurable": {"thread_id": "t"}}
TICKS = 4


class State(TypedDict):
    log: Annotated[list, operator.add]


class World:
    """A seed's graph, and what comes to it from outside.

    Attributes:
        events: The tick, name and payload of each. `answers` has the tick for each question.
        starts: How often each piece of at-most-once work has started.
    """

    def __init__(self, seed, run_ahead=False):
        self.run_ahead = run_ahead
        self.random = random = Random(seed)
        self.is_async, self.events, self.answers = random.random() < 0.5, [], {}
        self.starts, self.tick = Counter(), 0
        self.builder = self._graph("n", depth=0)

    def _graph(self, prefix, depth):
        random, builder, before = self.random, StateGraph(State), [START]
        for layer in range(random.randint(1 + self.run_ahead, 2)):
            names = [f"{prefix}{layer}{n}" for n in range(random.randint(1 + self.run_ahead, 2))]
            for place, name in enumerate(names):
                self._add_node(builder, name, depth)
                sources = [before[place % len(before)]] if self.run_ahead else before
                builder.add_edge(sources if sources[1:] else sources[0], name)
            before = names
        builder.add_edge(before[0], END)
        return builder

    def _add_node(self, builder, name, depth):
        kinds = ["node", "node", "task", "tools", "once", *["subgraph"] * (2 - depth)]
        if self.run_ahead:  # Only a node that does not pause lets its branch get ahead.
            kinds = ["once"] if name.endswith("00") else kinds[: 6 - depth]
        kind, waits = self.random.choice(kinds), self._waits(name)
        if kind == "subgraph":
            builder.add_node(
                name,
                self._graph(name, depth + 1).compile(run_ahead=self.run_ahead),
                returns="writes",
            )
        elif kind == "once":
            builder.add_node(name, self._once(name), at_most_once=True)
        elif kind == "task":
            builder.add_node(name, lambda _: {"log": [task(waits)().result()]})
        elif kind == "tools":
            works = {"a": waits, "b": self._waits(f"{name}b")}
            node = ToolNode([StructuredTool.from_function(f, None, n, n) for n, f in works.items()])
            calls = AIMessage("", tool_calls=[{"name": n, "args": {}, "id": n} for n in works])
            builder.add_node(name, lambda _: {"log": [each.text for each in node.invoke([calls])]})
        else:
            builder.add_node(name, lambda _: {"log": [waits()]})

    def _once(self, name):
        def work(state):
            self.starts[name] += 1
            return {"log": [name]}

        return work

    def _waits(self, name):
        """Return a function that makes up to three waits in a row, and says what each gave."""
        random, planned = self.random, []
        for place in range(random.randint(1, 3)):
            kind, ticks = random.choice(["sleep", "event", "event", "ask"]), random.randint(1, 3)
            comes_at, label = random.choice([*range(TICKS), inf]), f"{name}.{place}"
            if kind == "event":
                self.events.append((comes_at, name, label))
            self.answers[label] = comes_at
            planned.append((kind, ticks, label))

        def one(kind, ticks, label):
            if kind == "sleep":
                return sleep(ticks)
            if kind == "event":
                return wait_for_event(name, timeout=ticks, default="no event")
            return interrupt(label, timeout=ticks, default="no answer")

        return lambda: repr([name, *(one(*each) for each in planned)])

    def finish(self, saver, clock, durability):
        """Take the thread from wherever it is to its end, and return its log."""
        graph = self.builder.compile(saver, run_ahead=self.run_ahead)

        def call(method, *arguments, **options):
            if self.is_async:
                return asyncio.run(getattr(graph, f"a{method}")(*arguments, **options))
            return getattr(graph, method)(*arguments, **options)

        if saver.get_thread("t") is None:
            graph.update_state(THREAD, {"log": []}, START)
        if saver.get_thread("t").status == "running" or not graph.get_state(THREAD).interrupts:
            self._send(graph)
            call("invoke", None, THREAD, durability=durability)
        while (state := graph.get_state(THREAD)).next:
            self._send(graph)
            if graph.due_threads():
                assert call("resume_due", THREAD) == ["t"]
            elif answers := self._answers(state.interrupts):
                call("invoke", Command(resume=answers), THREAD, durability=durability)
            else:
                assert self.tick < 1000, "the thread waits for ever"
                self.tick += 1
                clock.advance(1)
        return state.values["log"]

    def _send(self, graph):
        for tick, name, label in self.events:
            if tick <= self.tick:  # The sender never knows what has arrived, so it repeats all.
                graph.send_event(THREAD, name, label, id=label)

    def _answers(self, questions):
        answers = {}
        for each in questions:
            if each.kind == "question" and self.answers[each.value] <= self.tick:
                answers[each.id] = f"yes to {each.value}"
            elif each.kind == "unconfirmed" and self.starts[name := each.value["name"]]:
                answers[each.id] = {"result": {"log": [name]}}
            elif each.kind == "unconfirmed":
                answers[each.id] = "run_again"
        return answers


def _live(seed, kind, durability, run_ahead, writes):
    """Return the log, the tick of the end, and the starts; and whether the process died."""
    world = World(seed, run_ahead)
    with SAVERS[kind]() as saver, MockClock() as clock:
        fuse = Fuse(storage := saver._storage, writes, lambda: 0)
        with suppress(Death):
            return (world.finish(saver, clock, durability), world.tick, world.starts), False
        assert fuse.blown_at is not None
        del storage.commit
        reopened = SAVERS["memory" if kind == "sqlite" else kind]()
        reopened._storage = storage
        return (world.finish(reopened, clock, durability), world.tick, world.starts), True


def crash_while_waiting(seed, saver="memory", durability="sync", run_ahead=False):
    """Require of every crash point the result, the timing and the starts of a run with none."""
    (alone, _), writes = _live(seed, saver, durability, run_ahead, inf), 0
    while True:
        life, has_died = _live(seed, saver, durability, run_ahead, writes)
        if life != alone:
            return Report(writes + 1, f"After {writes} writes, it ended {life}, and not {alone}.")
        if not has_died:
            return Report(writes)
        writes += 1
