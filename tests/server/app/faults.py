"""Graphs whose nodes misbehave: as their input says, or by outlasting a cancel."""

import asyncio
import multiprocessing
import time
from pathlib import Path

from typing_extensions import TypedDict

from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt


class Abort(BaseException):
    pass


class Unprintable(Exception):
    def __str__(self):
        return self.message


ERRORS = {
    "base": Abort,
    "exit": SystemExit,
    "keyboard": KeyboardInterrupt,
    "unprintable": Unprintable,
    "surrogate": lambda: ValueError("\ud800\0"),
}


class State(TypedDict, total=False):
    fault: str
    folder: str
    out: list


def exit_code_when_terminated():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode


def misbehave(state: State, runtime):
    fault = state["fault"]
    if fault == "drain":
        return runtime.control.request_drain()
    if fault == "fork":
        return {"out": [exit_code_when_terminated() for _ in range(3)]}
    with Path(state["folder"], "effects").open("a") as effects:
        effects.write(f"{fault}\n")
    if fault == "own database":
        with SqliteSaver(state["folder"]) as saver:  # A folder is no database.
            saver.setup()
    raise ERRORS[fault]()


builder = StateGraph(State).add_sequence([misbehave, ("after", lambda state: None)])
graph = builder.add_edge(START, "misbehave").compile()


class Transfer(TypedDict, total=False):
    folder: str
    paid: str


def transfer(state: Transfer):
    """Sync, so that a cancel cannot stop it. It lasts until `folder` has a file named `open`."""
    answer = interrupt("Pay?")
    with Path(state["folder"], "effects").open("a") as effects:
        effects.write("paying\n")
    while not Path(state["folder"], "open").exists():
        time.sleep(0.01)
    return {"paid": answer}


payment = StateGraph(Transfer).add_node(transfer).add_edge(START, "transfer").compile()


async def transfer_async(state: Transfer):
    answer = interrupt("Pay?")
    with Path(state["folder"], "effects").open("a") as effects:
        effects.write("paying\n")
    while not Path(state["folder"], "open").exists():
        await asyncio.sleep(0.01)
    return {"paid": answer}


held = StateGraph(Transfer).add_node("pay", transfer_async).add_edge(START, "pay").compile()
