"""Graphs that record their side effects in a file, and processes to run them in."""

import multiprocessing
import operator
import os
import signal
from pathlib import Path
from typing import Annotated, TypedDict

from stepgraph.checkpoint import open_saver
from stepgraph.errors import ThreadConflictError
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send, interrupt
from tests.checkpoint.driver import config

# Forked from a process with no threads, which has done the slow imports once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "pytest", "psycopg", "redis"])
PATIENCE = 60


class State(TypedDict, total=False):
    items: Annotated[list, operator.add]
    number: int


class Effects:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, number):
        with self.path.open("a") as log:
            log.write(f"{number}\n")

    def read(self):
        return [int(line) for line in self.path.read_text().split()]


class Child:
    """A call in another process."""

    def __init__(self, function, *arguments):
        self._pipe, sender = PROCESSES.Pipe(duplex=False)
        self.process = PROCESSES.Process(target=_send, args=(sender, function, *arguments))
        self.process.daemon = True
        self.process.start()
        sender.close()

    def result(self):
        with self._pipe:
            assert self._pipe.poll(PATIENCE)
            return self._pipe.recv()

    def kill(self):
        self.process.kill()
        self.await_death()

    def await_death(self):
        self._pipe.close()
        self.process.join(PATIENCE)
        assert self.process.exitcode == -signal.SIGKILL


def _send(pipe, function, *arguments):
    pipe.send(function(*arguments))


def in_step(count, function, *arguments):
    """Call `function(barrier, number, *arguments)` in several processes; return their results."""
    barrier = PROCESSES.Barrier(count, timeout=PATIENCE)
    children = [Child(function, barrier, number, *arguments) for number in range(count)]
    return [child.result() for child in children]


def chain(*nodes):
    named = [(f"node{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(State).add_sequence(named).add_edge(START, "node0")


def loop(saver, work, goes_on):
    def step(state):
        work(state["number"])
        return {"items": [state["number"]], "number": state["number"] + 1}

    builder = chain(step).add_conditional_edges("node0", lambda s: "node0" if goes_on(s) else END)
    return builder.compile(checkpointer=saver)


def count(url, effects, limit):
    """Start or continue a loop, with an effect at each step."""
    with open_saver(url) as saver:
        graph = loop(saver, effects.add, lambda state: state["number"] < limit)
        start = None if graph.get_state(config()).values else {"number": 0}
        return graph.invoke(start, config() | {"recursion_limit": 10**9})


def fan_out(url, effects, start):
    """Run six tasks. When starting, die in the last as soon as the others are stored."""

    def sibling(number):
        effects.add(number)
        while start and number == 5:
            if len(saver.get_tasks(config())) == 5:
                os.kill(os.getpid(), signal.SIGKILL)
        return {"items": [number]}

    builder = StateGraph(State).add_node(sibling)
    builder.add_conditional_edges(START, lambda _: [Send("sibling", n) for n in range(6)])
    with open_saver(url) as saver:
        return builder.compile(checkpointer=saver).invoke(start, config())


def talk(barrier, speaker, url, turns):
    """Take turns on one thread at the same moments as the others. Return those acknowledged."""
    acknowledged = []
    with open_saver(url) as saver:
        graph = chain(lambda _: {}).compile(checkpointer=saver)
        for turn in range(turns):
            barrier.wait()
            try:
                graph.invoke({"items": [(turn, speaker)]}, config())
            except ThreadConflictError:
                continue
            acknowledged.append((turn, speaker))
    return acknowledged


def approval(saver, act):
    def ask(state):
        answer = interrupt("approve?")
        act(state["number"])
        return {"items": [answer]}

    return chain(chain(ask).compile()).compile(checkpointer=saver)


def approve(barrier, approver, url, effects, questions):
    """Answer each thread's question at the same moment as the others, every other one by id."""
    with open_saver(url) as saver:
        graph = approval(saver, effects.add)
        for number, question in enumerate(questions):
            answer = {question: f"by {approver}"} if number % 2 else f"by {approver}"
            barrier.wait()
            try:
                graph.invoke(Command(resume=answer), config(str(number)))
            except ThreadConflictError:
                continue


def approve_and_die(url, effects):
    def act(number):
        effects.add(number)
        os.kill(os.getpid(), signal.SIGKILL)

    with open_saver(url) as saver:
        approval(saver, act).invoke(Command(resume="yes"), config())


def set_up_and_write(barrier, number, url):
    barrier.wait()
    with open_saver(url) as saver:
        saver.setup()
        chain(lambda _: {}).compile(checkpointer=saver).invoke({"number": 0}, config(str(number)))
