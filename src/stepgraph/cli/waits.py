"""The commands for threads that wait: `send-event` and `resume-due`."""

from __future__ import annotations

import sys
from contextlib import ExitStack, redirect_stdout
from typing import Annotated, Any

import typer

from stepgraph.cli.failures import Failure, report
from stepgraph.cli.options import (
    DEFAULT_DB,
    Db,
    GraphSpec,
    Json,
    ThreadId,
    find_thread,
    open_db,
    open_items,
)
from stepgraph.cli.output import brief, print_json, say
from stepgraph.cli.reading import read_json, read_object


def send_event(
    thread: ThreadId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in wait_for_event(NAME).")],
    payload: Annotated[
        str | None, typer.Argument(metavar="[JSON|@FILE]", help="What the wait returns.")
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A repeat of this id is not stored.")
    ] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Store an event for a thread. A server, or `resume-due`, then continues it."""
    value = None if payload is None else read_json("The payload", payload)
    with open_db(db) as saver:
        find_thread(saver, thread)
        try:
            is_stored = saver._send_event(thread, name, value, id)
        except ValueError as error:
            raise Failure(str(error)) from None
    if json:
        print_json({"stored": is_stored})
    else:
        say("Stored." if is_stored else "Not stored: the thread has had an event with this id.")


def resume_due(
    graph: GraphSpec,
    context: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="The context of the runs.")
    ] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Continue the graph's threads that have a past deadline or an awaited event."""
    import asyncio

    from stepgraph.loading import load_object, open_graph

    given = read_object("--context", context)

    resumed: list[str] = []
    failed: list[str] = []  # A status would not tell: a thread that is refused stays paused.

    async def resume(target: Any, saver: Any, store: Any) -> None:
        async with open_graph(target, {"configurable": {}}) as compiled:
            own_store = store if compiled.store is None else compiled.store
            saved = compiled.copy({"checkpointer": saver, "store": own_store})
            for thread_id in await saved.adue_threads():
                config: Any = {"configurable": {"thread_id": thread_id}}
                try:
                    resumed.extend(await saved.aresume_due(config, context=given))
                except Exception as error:
                    error.add_note(f"While continuing thread {thread_id!r}.")
                    report(error)
                    resumed.append(thread_id)
                    failed.append(thread_id)

    with ExitStack() as stack:
        saver, store = stack.enter_context(open_db(db)), stack.enter_context(open_items(db))
        with redirect_stdout(sys.stderr):
            asyncio.run(resume(load_object(graph), saver, store))
        threads = [*filter(None, map(saver.get_thread, resumed))]
    for thread in threads:
        if json:
            print_json(thread)
        else:
            say(f"{brief(thread.thread_id, 256)}  {thread.status}")
    raise typer.Exit(bool(failed))
