"""Whether a long thread costs more than a short one: `python -m benchmarks.threads`.

Turns in a short and a long thread alternate, so that noise falls on both. LangGraph does the same
work beside it, where it can.
"""

import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage

from benchmarks.table import Table, megabytes, milliseconds
from benchmarks.trials import medians
from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint._serving import ServedThreads

SHORT, LONG = 100, 10_000
FEW_STEPS, MANY_STEPS = 100, 1000
THREAD: Any = {"configurable": {"thread_id": "1"}, "recursion_limit": 100_000}

_chance = Random(0)


def text(length: int = 96) -> str:
    return _chance.randbytes(length // 2).hex()


def chat(package: str, saver: Any, messages: int) -> Callable[[], None]:
    """Return a function that takes a turn in a thread that has this many messages."""
    graphs = import_module(f"{package}.graph")
    builder = graphs.StateGraph(graphs.MessagesState).add_edge(graphs.START, "reply")
    builder.add_node("reply", lambda _: {"messages": [AIMessage(text(200), id=str(uuid4()))]})
    graph = builder.compile(checkpointer=saver)

    def say(count: int = 1) -> None:
        nonlocal messages
        said = [HumanMessage(text(200)) for _ in range(count)]
        assert len(graph.invoke({"messages": said}, THREAD)["messages"]) == messages + count + 1
        messages += count + 1

    wanted, messages = messages, 0
    while messages < wanted:
        say(wanted // 10 - 1)
    say()
    return say


def turns(folder: Path) -> Table:
    table = Table("A turn on SQLite", f"{SHORT} messages", f"{LONG:,} messages", "Ratio", "Target")
    with ExitStack() as opened:

        def ours(**options: Any) -> Any:
            return opened.enter_context(open_saver(folder / uuid4().hex, **options))

        def served() -> Any:
            ServedThreads(saver := ours()).recycle_objects()
            return saver

        for title, package, open_one, rounds, limit in [
            (
                "`immutable_messages=True`",
                "stepgraph",
                lambda: ours(immutable_messages=True),
                25,
                2,
            ),
            ("as the server runs it", "stepgraph", served, 25, None),
            ("no option", "stepgraph", ours, 25, None),
            ("LangGraph", "langgraph", lambda: langgraph_saver(folder, opened), 3, None),
        ]:
            short, long = medians((chat(package, open_one(), n) for n in (SHORT, LONG)), rounds)
            table.add(title, *map(milliseconds, (short, long)), figure=long / short, at_most=limit)
    return table


def langgraph_saver(folder: Path, opened: ExitStack) -> Any:
    connection = sqlite3.connect(folder / uuid4().hex, check_same_thread=False)
    opened.enter_context(closing(connection))
    return import_module("langgraph.checkpoint.sqlite").SqliteSaver(connection)


@dataclass
class Report:
    lines: list[str]


def inserted(sequence: Any, new: Any) -> Any:
    place = _chance.randrange(len(sequence) + 1)
    return sequence[:place] + new + sequence[place:]


def one_file_longer(files: dict[str, str]) -> dict[str, str]:
    name = f"{_chance.randrange(20)}.txt"
    return files | {name: files.get(name, "") + text()}


# A first value, and what each step does to it.
CHANGES: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "append to a list": ([], lambda old: [*old, text()]),
    "insert into a list": ([], lambda old: inserted(old, [text()])),
    "append to a string": ("", lambda old: old + text()),
    "insert into a string": ("", lambda old: inserted(old, text())),
    "add to a set": (set(), lambda old: old | {text()}),
    "append inside a dataclass": (Report([]), lambda old: Report([*old.lines, text()])),
    "append inside a list's item": ([{"b": []}], lambda old: [{"b": [*old[0]["b"], text()]}]),
    "append to one of 20 files": ({}, one_file_longer),
}


class Work(TypedDict):
    steps: int
    value: Any


def stored_bytes(package: str, change: str, steps: int) -> int:
    """Return the size of a SQLite file after a loop of this many steps."""
    first, edit = CHANGES[change]
    graphs = import_module(f"{package}.graph")
    builder = graphs.StateGraph(Work).add_edge(graphs.START, "edit")
    builder.add_node("edit", lambda old: {"steps": old["steps"] + 1, "value": edit(old["value"])})
    builder.add_conditional_edges("edit", lambda new: "edit" if new["steps"] < steps else [])
    with tempfile.TemporaryDirectory() as folder:
        with ExitStack() as opened:
            if package == "langgraph":
                saver = langgraph_saver(Path(folder), opened)
            else:
                saver = opened.enter_context(open_saver(Path(folder) / "threads.db"))
            saver.conn.execute("PRAGMA synchronous = OFF")
            graph = builder.compile(checkpointer=saver)
            last = graph.invoke({"steps": 0, "value": first}, THREAD)
            assert package == "langgraph" or graph.get_state(THREAD).values == last
        return sum(file.stat().st_size for file in Path(folder).iterdir())


def sizes() -> Table:
    columns = "LangGraph", "Its ratio", "stepgraph", "Ratio", "Target"
    table = Table(f"Each of {MANY_STEPS:,} steps", *columns)
    for change in CHANGES:
        few, many, their_few, their_many = (
            stored_bytes(package, change, steps)
            for package in ("stepgraph", "langgraph")
            for steps in (FEW_STEPS, MANY_STEPS)
        )
        theirs = megabytes(their_many), f"{their_many / their_few:.1f}"
        table.add(change, *theirs, megabytes(many), figure=many / few, at_most=12)
    return table


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        tables = turns(Path(folder)), sizes()
    return int(any(table.missed for table in tables))


if __name__ == "__main__":
    sys.exit(main())
