"""The commands that read threads: `threads`, `history` and `state`."""

from __future__ import annotations

import sys
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal

import typer

from stepgraph.cli import questions, tree
from stepgraph.cli.failures import Failure
from stepgraph.cli.options import (
    DEFAULT_DB,
    Checkpoint,
    Db,
    Json,
    ThreadId,
    find_checkpoint,
    find_thread,
    open_db,
)
from stepgraph.cli.output import brief, command_line, print_json, say, whole
from stepgraph.cli.reading import read_loosely

if TYPE_CHECKING:
    from stepgraph.checkpoint import CheckpointHeader, Saver, ThreadInfo
    from stepgraph.types import StateSnapshot

_COLOURS: Final = {"running": "blue", "paused": "yellow", "failed": "red", "finished": "green"}
_SOURCES: Final = {"input": "input", "update": "edit", "fork": "fork"}


def threads(
    status: Annotated[
        Literal["running", "paused", "failed", "finished"] | None,
        typer.Option(case_sensitive=False, help="A thread that was killed is still running."),
    ] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only threads that have this.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The size of a page.")] = 50,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """List threads, newest first."""
    wanted = dict(map(metadata_pair, metadata or ()))
    with open_db(db) as saver:
        found = saver.list_threads(status=status, metadata=wanted, limit=limit + 1, cursor=cursor)
    page = found[:limit]
    if json:
        for thread in page:
            print_json(thread)
    else:
        _print_threads(page)
    if len(found) > limit:
        option = command_line("--cursor", page[-1].cursor)
        say((f"For the next page, add: {option}", "dim"), stderr=True)


@dataclass(frozen=True, eq=False)
class _Typed:
    """A command-line value such as 42, which equals both the number and the text."""

    text: str
    value: Any

    def __eq__(self, other: object) -> bool:
        return other in (self.text, self.value)


def metadata_pair(text: str) -> tuple[str, Any]:
    """Read one `--metadata KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not equals:
        raise Failure(f"--metadata takes KEY=VALUE, not {text!r}.")
    return key, _Typed(value, read_loosely("--metadata", value))


def _print_threads(page: list[ThreadInfo]) -> None:
    from rich.cells import cell_len, set_cell_size

    if not page:
        return say("No threads.")
    ids = [brief(thread.thread_id, 256) for thread in page]
    width = max(map(cell_len, ["THREAD", *ids]))
    say((f"{'THREAD':{width}}  STATUS    {'UPDATED':19}  METADATA", "bold"))
    for name, thread in zip(ids, page, strict=True):
        pairs = " ".join(f"{key}={brief(value, 40)}" for key, value in thread.metadata.items())
        status = (f"  {thread.status:8}  ", _COLOURS[thread.status])
        when = questions.local_time(thread.updated_at)
        say(set_cell_size(name, width), status, when, pairs and f"  {brief(pairs)}")
        if waiting := questions.waiting_for(thread.due, thread.awaited_events):
            say((f"{'':{width}}  {waiting}", "yellow"))
    return None


def history(
    thread: ThreadId,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the latest.")] = 200,
    subgraphs: Annotated[bool, typer.Option("--subgraphs", help="Show theirs as well.")] = False,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Show a thread's checkpoints, its forks and the nodes that ran."""
    place = {"thread_id": thread} | ({} if subgraphs else {"checkpoint_ns": ""})
    ignore_unknown_classes()
    with open_db(db) as saver:
        head_id = find_thread(saver, thread).checkpoint_id
        headers = saver.list_headers({"configurable": place}, limit=limit + 1)
        if len(headers) > limit:
            say(("Older checkpoints are left out. Raise --limit to see them.", "dim"), stderr=True)
        by_namespace: dict[str, list[CheckpointHeader]] = {"": []}
        for header in reversed(headers[:limit]):
            by_namespace.setdefault(header.namespace, []).append(header)
        for namespace, own in by_namespace.items():
            if namespace and not json:
                say("\n", (f"subgraph {namespace}", "bold"))
            _print_tree(saver, own, head_id, json)


def _print_tree(
    saver: Saver, headers: list[CheckpointHeader], head_id: str | None, json: bool
) -> None:
    from dataclasses import asdict

    from stepgraph.cli.stored import runs_from
    from stepgraph.constants import START, UPGRADED_FROM

    for lines, header in tree.branches(headers, head_id):
        runs = [run for run in runs_from(saver, header) if run.node != START]
        if json:
            print_json({**asdict(header), "is_head": header.id == head_id, "tasks": runs})
            continue
        source = _SOURCES.get(header.metadata.get("source", ""))
        source = "migration" if UPGRADED_FROM in header.metadata else source
        notes = [source, header.id == head_id and "head"]
        note = ", ".join(each for each in notes if each)
        when = questions.local_time(datetime.fromisoformat(header.created_at))
        say(
            (f"{lines}● ", "blue"),
            f"{header.id[-8:]}  step {header.metadata.get('step', '?'):<3}",
            (f" {when}", "dim"),
            (f"  ({note})" if note else "", "magenta"),
            "  " if runs else "",
            *tree.describe(runs),
        )


def state(
    thread: ThreadId,
    checkpoint: Checkpoint = None,
    graph: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:GRAPH", help="Read it through the graph, as get_state does."),
    ] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Show a thread's values, what runs next, and its open questions."""
    from stepgraph.cli import stored
    from stepgraph.loading import load_graph

    with open_db(db) as saver:
        info = find_thread(saver, thread)
        checkpoint_id = checkpoint and find_checkpoint(saver, thread, checkpoint)
        if graph is None:
            ignore_unknown_classes()
            snapshot = stored.snapshot(saver, thread, checkpoint_id)
        else:
            with redirect_stdout(sys.stderr):
                compiled = load_graph(graph).copy({"checkpointer": saver})
            place = {"thread_id": thread} | ({"checkpoint_id": checkpoint_id} if checkpoint else {})
            snapshot = compiled.get_state({"configurable": place}, subgraphs=True)
    if snapshot is None:
        raise Failure(f"Thread {thread!r} has no checkpoints.")
    if json:
        print_json(snapshot)
    else:
        _print_state(info, snapshot)


def _print_state(info: ThreadInfo, snapshot: StateSnapshot) -> None:
    from langchain_core.messages import BaseMessage

    at = snapshot.config["configurable"]["checkpoint_id"]
    status = (info.status, _COLOURS[info.status]) if at == info.checkpoint_id else "in the past"
    step = (snapshot.metadata or {}).get("step", "?")
    say(f"thread {info.thread_id}, ", status, (f", checkpoint {at[-8:]}, step {step}", "dim"))
    values = snapshot.values if isinstance(snapshot.values, dict) else {"value": snapshot.values}
    for key, value in values.items():
        if not (value and isinstance(value, list) and isinstance(value[0], BaseMessage)):
            say((f"{key}: ", "bold"), whole(value, indent="  "))
            continue
        say((f"{key}:", "bold"))
        for message in value:
            text = whole(getattr(message, "text", message), indent="    ")
            calls = [
                f"→ {c['name']} {whole(c['args'])}" for c in getattr(message, "tool_calls", ())
            ]
            kind = (f"  {getattr(message, 'type', 'item')}: ", "dim")
            say(kind, " ".join(filter(None, [text, *calls])))
    if snapshot.next:
        say(("next: ", "bold blue"), ", ".join(snapshot.next))
    for task in snapshot.tasks:
        if task.error is not None:
            error = repr(task.error) if isinstance(task.error, BaseException) else task.error
            say((f"{task.name} failed: ", "bold red"), whole(error))
    for question in snapshot.interrupts:
        questions.show(question)
        say((f"  question id: {question.id}", "dim"))


def ignore_unknown_classes() -> None:
    """Silence the warning about unknown classes, which is expected with no graph loaded."""
    from stepgraph.checkpoint.serde.unpacker import UnknownClassWarning

    warnings.simplefilter("ignore", UnknownClassWarning)
