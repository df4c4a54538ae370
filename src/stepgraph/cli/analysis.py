"""The commands `check`, `diff`, `blame`, `record` and `replay`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from stepgraph.cli.failures import Failure
from stepgraph.cli.options import (
    DEFAULT_DB,
    Checkpoint,
    Db,
    GraphSpec,
    Json,
    ThreadId,
    find_checkpoint,
    find_thread,
    open_db,
)
from stepgraph.cli.output import brief, count, print_json, say
from stepgraph.cli.reading import read_object
from stepgraph.cli.threads import ignore_unknown_classes, metadata_pair

if TYPE_CHECKING:
    from stepgraph.analysis import Author, Change, Recording

_SIGNS: Final = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


def check(
    graph: GraphSpec,
    db: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Also list the unfinished threads it cannot resume."),
    ] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only threads that have this.")
    ] = None,
    json: Json = False,
) -> None:
    """Find a graph's mistakes without running it. Exits with 1 if there are any."""
    from dataclasses import asdict

    from stepgraph import analysis
    from stepgraph.loading import load_graph

    if metadata and db is None:
        raise Failure("--metadata picks threads, so it needs --db.")
    with redirect_stdout(sys.stderr):
        compiled = load_graph(graph)
        if db is None:
            findings, stranded = analysis.check(compiled, advice=True), []
        else:
            with open_db(db) as saver:
                findings = analysis.check(compiled.copy({"checkpointer": saver}), advice=True)
                wanted = dict(map(metadata_pair, metadata or ()))
                stranded = analysis.check_threads(compiled, saver, metadata=wanted)
    mistakes = [finding for finding in findings if not finding.is_advice]
    if json:
        for each in (*findings, *stranded):
            print_json(asdict(each))  # type: ignore[call-overload]
    else:
        for finding in findings:
            _print_problem(_relative(finding.location or graph), finding)
        for thread in stranded:
            within = thread.subgraph and f", in {thread.subgraph}"
            _print_problem(f"thread {thread.thread_id}{within}", thread)
        threads = count(len({each.thread_id for each in stranded}), "thread")
        say(count(len(mistakes), "finding"), "." if db is None else f"; {threads} cannot resume.")
    raise typer.Exit(1 if mistakes or stranded else 0)


def _relative(location: str) -> str:
    return location.removeprefix(os.getcwd() + os.sep)


def _print_problem(place: str, problem: Any) -> None:
    colour = "cyan" if getattr(problem, "is_advice", False) else "red"
    say((f"{place}: ", "bold"), (f"{problem.kind}: ", colour), problem.message)
    say(("  fix: ", "dim"), problem.fix)


def diff(
    thread: ThreadId,
    before: Annotated[str, typer.Argument(metavar="A", help="A checkpoint that `history` shows.")],
    after: Annotated[str, typer.Argument(metavar="B", help="Another, on any branch.")],
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 1 if the states differ.")
    ] = False,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Show what changed in the state between two checkpoints."""
    from stepgraph import analysis

    ignore_unknown_classes()
    with open_db(db) as saver:
        find_thread(saver, thread)
        ids = [find_checkpoint(saver, thread, each) for each in (before, after)]
        changes = analysis.diff(saver, thread, ids[0], ids[1])
    if json:
        for change in changes:
            print_json(change)
    elif changes:
        _print_changes(changes)
    else:
        say("The states are the same.")
    raise typer.Exit(1 if changes and exit_code else 0)


def _print_changes(changes: Iterable[Change], indent: str = "") -> None:
    for change in changes:
        sign, colour = _SIGNS[change.kind]
        sides = {"added": [change.after], "removed": [change.before]}.get(change.kind)
        shown = " → ".join(map(_shown, sides or [change.before, change.after]))
        say((f"{indent}{sign} {brief(change.path)}: ", colour), shown)


def _shown(value: Any) -> str:
    """Return a value on one line: a message as what it says, anything else as JSON."""
    from langchain_core.messages import BaseMessage

    from stepgraph._json import dumps

    if not isinstance(value, BaseMessage):
        return brief(dumps(value).decode())
    calls = (f"→ {c['name']} {_shown(c['args'])}" for c in getattr(value, "tool_calls", ()))
    return brief(" ".join(filter(None, [f"{value.type}:", value.text, *calls])))


def blame(
    thread: ThreadId,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="Only this key.")] = None,
    checkpoint: Checkpoint = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Show which node, input or edit last changed each key and each item of a list."""
    from stepgraph import analysis

    ignore_unknown_classes()
    with open_db(db) as saver:
        find_thread(saver, thread)
        checkpoint_id = checkpoint and find_checkpoint(saver, thread, checkpoint)
        try:
            found = analysis.blame(saver, thread, key, checkpoint_id=checkpoint_id)
        except ValueError as error:
            raise Failure(str(error)) from None
    rows: list[tuple[str, Author, Any]] = []
    for name, each in found.items():
        if json:
            print_json(
                {"key": name, "value": each.value, "author": each.author, "items": each.items}
            )
        elif each.items:
            rows += [
                (f"{name}[{n}]", *pair)
                for n, pair in enumerate(zip(each.items, each.value, strict=True))
            ]
        else:
            rows.append((name, each.author, each.value))
    _print_authors(rows)


def _print_authors(rows: list[tuple[str, Author, Any]]) -> None:
    from rich.cells import cell_len, set_cell_size

    table = [
        (brief(path, 60), by.checkpoint_id[-8:], f"step {by.step}", brief(by.label, 40))
        for path, by, _ in rows
    ]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*table, strict=True)]
    for cells, (_, _, value) in zip(table, rows, strict=True):
        padded = map(set_cell_size, cells, widths)
        say(*zip(padded, ("bold", "dim", "dim", "blue"), strict=True), _shown(value))


def record(
    thread: ThreadId,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="A JSON file.")],
    checkpoint: Checkpoint = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Save a thread as a file that `replay` can test a graph against."""
    ignore_unknown_classes()
    recording = _recording(db, thread, checkpoint)
    try:
        recording.save(output)
    except OSError as error:
        raise Failure(f"Cannot write {output}: {error.strerror}.") from None
    if json:
        print_json({"thread_id": thread, "checkpoints": len(recording), "file": output})
    else:
        say(f"Saved {count(len(recording), 'checkpoint')} of thread {thread} to {output}.")


def _recording(db: str, thread: str, checkpoint: str | None) -> Recording:
    from stepgraph import analysis

    with open_db(db) as saver:
        find_thread(saver, thread)
        checkpoint_id = checkpoint and find_checkpoint(saver, thread, checkpoint)
        return analysis.record(saver, thread, checkpoint_id=checkpoint_id)


def replay(
    graph: GraphSpec,
    thread: Annotated[
        str | None, typer.Argument(metavar="[THREAD]", help="The thread's id.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--file", metavar="FILE", help="What `record` saved, in place of a thread."),
    ] = None,
    live: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Call this node. May be repeated.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Let this key differ. May be repeated.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="JSON", help="The runtime.context of routers and nodes.")
    ] = None,
    checkpoint: Checkpoint = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Run today's routers and reducers over a thread's results. Exits with 1 if a step differs."""
    import asyncio

    from stepgraph import analysis
    from stepgraph.loading import load_object, open_graph

    if (thread is None) == (file is None) or (file and checkpoint):
        raise Failure("Give either a THREAD, with or without --checkpoint, or --file FILE.")

    async def play(target: Any) -> analysis.Replay:
        async with open_graph(target) as compiled:
            try:
                if file is None:
                    recording = _recording(db, str(thread), checkpoint)
                else:
                    recording = analysis.Recording.load(file)
                given = read_object("--context", context)
                return await analysis.areplay(
                    compiled, recording, live=live or (), ignore=ignore or (), context=given
                )
            except OSError as error:
                raise Failure(f"Cannot read {file}: {error.strerror}.") from None
            except (TypeError, ValueError) as error:
                raise Failure(str(error)) from None

    with redirect_stdout(sys.stderr):
        result = asyncio.run(play(load_object(graph)))
    if json:
        print_json(result)
    elif (found := result.divergence) is None:
        skipped = f"; {result.skipped:,} could not be replayed" if result.skipped else ""
        say(f"No difference in {count(result.matched, 'step')}{skipped}.")
    else:
        say(
            (f"Step {found.step} differs", "bold red"),
            f" ({found.checkpoint_id[-8:]}). ",
            found.message,
        )
        _print_changes(found.changes, indent="  ")
    raise typer.Exit(0 if result else 1)
