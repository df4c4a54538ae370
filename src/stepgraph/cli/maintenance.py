"""The commands that maintain a database: `import`, `export`, `prune` and `verify`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stepgraph.cli.failures import Failure
from stepgraph.cli.options import DEFAULT_DB, Db, Json, find_thread, open_db, open_items
from stepgraph.cli.output import console, count, print_json, say
from stepgraph.cli.reading import read_age

if TYPE_CHECKING:
    from stepgraph.checkpoint.interchange import Report

Threads = Annotated[
    list[str] | None, typer.Argument(metavar="[THREAD]...", help="By default, all threads.")
]
OnlyThreads = Annotated[
    list[str] | None,
    typer.Option("--thread", "-t", metavar="ID", help="Only this thread, and no store items."),
]
Schema = Annotated[
    str | None, typer.Option(metavar="NAME", help="The Postgres schema of LangGraph's tables.")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace threads that the other side has too.")
]


def import_(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]", help="LangGraph's SQLite file or Postgres URL; by default, --db."
        ),
    ] = None,
    db: Db = DEFAULT_DB,
    thread: OnlyThreads = None,
    schema: Schema = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Copy LangGraph's threads and store items in. Run it again to go on or to catch up."""
    from stepgraph.checkpoint.interchange import import_items, import_threads

    with open_db(db, create=source is not None) as saver, open_items(db) as store:
        jobs = {
            "thread": partial(
                import_threads, saver, source, schema=schema, thread_ids=thread, overwrite=overwrite
            )
        }
        if store is not None and not thread:
            jobs["store item"] = partial(import_items, store, source, schema=schema)
        _move("Imported", jobs, json)


def export(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="A SQLite file or Postgres URL; may be --db.")
    ],
    db: Db = DEFAULT_DB,
    thread: OnlyThreads = None,
    schema: Schema = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write threads and store items to tables that LangGraph reads."""
    from stepgraph.checkpoint.interchange import export_items, export_threads

    with open_db(db) as saver, open_items(db) as store:
        jobs = {
            "thread": partial(
                export_threads, saver, target, schema=schema, thread_ids=thread, overwrite=overwrite
            )
        }
        if store is not None and not thread:
            jobs["store item"] = partial(export_items, store, target, schema=schema)
        _move("Exported", jobs, json)


def _move(verb: str, jobs: dict[str, partial[Report]], json: bool) -> None:
    from stepgraph.checkpoint.interchange import NothingToImportError

    reports, absences = {}, []
    for noun, job in jobs.items():
        try:
            report = reports[noun] = _with_progress(f"{noun}s", job)
        except NothingToImportError as absence:  # A database often has only one kind of table.
            absences.append(absence)
            continue
        if json:
            print_json({"kind": noun, **vars(report)})
        else:
            _describe(verb, noun, report)
    if not reports:
        raise absences[0]
    if any(report.failed for report in reports.values()):
        raise typer.Exit(1)


def _with_progress(title: str, job: Callable[..., Report]) -> Report:
    from rich import progress

    screen = console(stderr=True)
    columns = (title, progress.BarColumn(), progress.MofNCompleteColumn())
    bar = progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=screen,
        transient=True,
        disable=not screen.is_terminal,
    )
    with bar:
        task = bar.add_task(title, total=None)
        return job(progress=lambda done, total: bar.update(task, completed=done, total=total))


def _describe(verb: str, noun: str, report: Report) -> None:
    others = {"skipped": report.skipped, "deleted": report.deleted, "failed": len(report.failed)}
    counts = "".join(f", {number} {what}" for what, number in others.items() if number)
    say(f"{verb} {count(report.moved, noun)}{counts}.")
    for owner, reason in report.failed.items():
        say(("  failed ", "red"), f"{owner}: {reason}")
    for loss in report.losses:
        say(("  not exact ", "yellow"), f"{loss.owner}, {loss.place}: {loss.reason}")


def prune(
    threads: Threads = None,
    keep: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep each thread's N latest checkpoints."),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Delete only what is this old, such as 30d.")
    ] = None,
    delete_threads: Annotated[
        bool, typer.Option("--delete-threads", help="Delete whole threads, paused ones too.")
    ] = False,
    vacuum: Annotated[
        bool, typer.Option(help="Hand back the space. SQLite locks the file meanwhile.")
    ] = True,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Delete old checkpoints, or old threads, and free their space."""
    age = None if older_than is None else read_age("--older-than", older_than)
    if delete_threads and (keep is not None or (age is None and not threads)):
        raise Failure("--delete-threads takes the threads' ids or --older-than, and no --keep.")
    if not delete_threads and keep is None and age is None:
        raise Failure("Say what to delete, with --keep N or --older-than AGE.")
    strategy, noun = ("delete", "thread") if delete_threads else ("keep_latest", "checkpoint")
    with open_db(db) as saver:
        for thread in threads or ():
            find_thread(saver, thread)
        deleted = saver.prune(threads or None, strategy=strategy, keep=keep or 1, older_than=age)
        if vacuum:
            saver.vacuum()
    if json:
        print_json({"kind": noun, "deleted": deleted})
    else:
        say(f"Deleted {count(deleted, noun)}.")


def verify(threads: Threads = None, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Test every checksum and reference, and name the damaged threads."""
    with open_db(db) as saver:
        for thread in threads or ():
            find_thread(saver, thread)
        damage = saver.verify(threads or None)
    for each in damage:
        if json:
            print_json(each)
        else:
            say(("damaged ", "bold red"), f"{each.thread_id}: {each.problem}")
    if damage:
        raise typer.Exit(1)
    if not json:
        say("No damage found.")
