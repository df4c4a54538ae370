"""The arguments that several commands take."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated, Final

import typer

from stepgraph.cli.failures import Failure

if TYPE_CHECKING:
    from stepgraph.checkpoint import Saver, ThreadInfo
    from stepgraph.store._sql import SqlStore

DEFAULT_DB: Final = ".stepgraph/threads.db"

GraphSpec = Annotated[
    str,
    typer.Argument(
        metavar="FILE.py:GRAPH", help="A graph, a builder or a factory; module:NAME also works."
    ),
]
ThreadId = Annotated[str, typer.Argument(metavar="THREAD", help="The thread's id.")]
Db = Annotated[
    str,
    typer.Option(
        "--db",
        metavar="URL",
        envvar="STEPGRAPH_DB",
        help="A SQLite path, or a postgresql:// or redis:// URL.",
    ),
]
Checkpoint = Annotated[
    str | None,
    typer.Option("--checkpoint", metavar="ID", help="A checkpoint that `history` shows."),
]
TokenBudget = Annotated[
    int | None,
    typer.Option(min=1, metavar="TOKENS", help="Pause a run that has used this many, and ask."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one value a line.")]


@contextmanager
def open_db(url: str, *, create: bool = False) -> Iterator[Saver]:
    """Open the saver for `--db`. Without `create`, a SQLite file that is not there is refused."""
    from stepgraph._db.address import parse_address
    from stepgraph.checkpoint import open_saver
    from stepgraph.checkpoint.serde.encrypted import serializer_from_environment

    kind, path = parse_address(url)
    if kind == "sqlite" and path != ":memory:" and not path.startswith("file:"):
        if create:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        elif not os.path.exists(path):
            raise Failure(f"There is no database at {path}. Name one with --db.")
    with open_saver(url, serde=serializer_from_environment()) as saver:
        yield saver


def open_items(url: str) -> AbstractContextManager[SqlStore | None]:
    """Open the store that shares the database of `--db`. Redis has none."""
    from stepgraph._db.address import parse_address
    from stepgraph.store import open_store

    return nullcontext() if parse_address(url).kind == "redis" else open_store(url)


def find_thread(saver: Saver, thread_id: str) -> ThreadInfo:
    """Describe a stored thread, or fail with the nearest id among the recent ones."""
    from stepgraph.errors import suggest

    thread = saver.get_thread(thread_id)
    if thread is None:
        recent = (each.thread_id for each in saver.list_threads(limit=200))
        raise Failure(f"There is no thread {thread_id!r}.{suggest(thread_id, recent)}")
    return thread


def find_checkpoint(saver: Saver, thread_id: str, given: str) -> str:
    """Return the id of the thread's checkpoint whose id is, or ends with, `given`."""
    headers = saver.list_headers({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}})
    matching = [header.id for header in headers if header.id.endswith(given.strip().lower())]
    if len(matching) != 1:
        how_many = "several checkpoints that end in" if matching else "no checkpoint"
        raise Failure(f"Thread {thread_id!r} has {how_many} {given!r}. See: stepgraph history")
    return matching[0]
