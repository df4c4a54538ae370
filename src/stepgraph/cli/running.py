"""The commands that run a user's code: `run` and `exec`."""

from __future__ import annotations

import os
import re
import secrets
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, Final, cast

import typer
from typer import Option

from stepgraph.cli.failures import Failure
from stepgraph.cli.options import (
    DEFAULT_DB,
    Checkpoint,
    Db,
    GraphSpec,
    Json,
    TokenBudget,
    find_checkpoint,
    find_thread,
    open_db,
    open_items,
)
from stepgraph.cli.output import command_line, say
from stepgraph.cli.reading import read_json, read_object

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepgraph.cli.conversation import Conversation

PAUSED: Final = 3


def run(
    graph: GraphSpec,
    input: Annotated[
        str | None, Option("--input", "-i", metavar="JSON|@FILE", help="The graph's input.")
    ] = None,
    message: Annotated[
        str | None, Option("--message", "-m", metavar="TEXT", help="A user's chat message.")
    ] = None,
    resume: Annotated[
        str | None, Option("--resume", "-r", metavar="VALUE", help="An answer, as JSON or text.")
    ] = None,
    question: Annotated[
        str | None, Option("--question", metavar="ID", help="Answer only this question.")
    ] = None,
    thread: Annotated[
        str | None, Option("--thread", "-t", metavar="ID", help="By default, a new thread.")
    ] = None,
    checkpoint: Checkpoint = None,
    context: Annotated[
        str | None, Option("--context", metavar="JSON|@FILE", help="The run's context.")
    ] = None,
    config: Annotated[
        str | None, Option("--config", metavar="JSON|@FILE", help="The run's RunnableConfig.")
    ] = None,
    token_budget: TokenBudget = None,
    db: Db = DEFAULT_DB,
    sync: Annotated[bool, Option("--sync", help="Use stream(), not astream().")] = False,
    json: Json = False,
) -> None:
    """Run a graph, or go on with a paused, failed or killed thread."""
    if sum(each is not None for each in (input, message, resume)) > 1:
        raise Failure("Give only one of --input, --message and --resume.")
    if question is not None and resume is None:
        raise Failure("--question needs the answer, in --resume.")
    value = read_json("--input", input) if input is not None else None
    if message is not None:
        value = {"messages": [{"role": "user", "content": message}]}
    if thread is None and (value is None or checkpoint):
        raise Failure("Start a thread with --input or --message, or name one with --thread.")
    thread_id = thread or secrets.token_hex(6)
    settings = read_object("--config", config) or {}
    if not isinstance(settings.setdefault("configurable", {}), dict):
        raise Failure('In --config, "configurable" takes a JSON object.')
    settings["configurable"]["thread_id"] = thread_id
    run_config, run_context = cast("RunnableConfig", settings), read_object("--context", context)
    repeated = {"context": context, "config": config, "token-budget": token_budget}
    command = _command_line(graph, db, sync, thread=thread_id, **repeated)

    from stepgraph.cli.conversation import Conversation
    from stepgraph.cli.transcript import JsonLines, Text
    from stepgraph.loading import load_object

    view = JsonLines() if json else Text()
    with ExitStack() as stack:
        if json:
            stack.enter_context(redirect_stdout(sys.stderr))
        target = load_object(graph)
        saver = stack.enter_context(open_db(db, create=value is not None))
        store = stack.enter_context(open_items(db))
        if value is None:
            find_thread(saver, thread_id)
        start = checkpoint and find_checkpoint(saver, thread_id, checkpoint)

        def begin(compiled: Any) -> tuple[Conversation, Any]:
            own_store = store if compiled.store is None else compiled.store
            saved = compiled.copy({"checkpointer": saver, "store": own_store})
            talk = Conversation(saved, run_config, run_context, view, command, token_budget)
            first = value if resume is None else talk.answer(resume, question, start)
            view.start(thread_id)
            return talk, first

        try:
            is_finished = (_run_sync if sync else _run_async)(target, run_config, begin, start)
        except KeyboardInterrupt:
            say(("stopped", "bold yellow"), f". To go on:\n  {command}", stderr=True)
            raise typer.Exit(130) from None
    raise typer.Exit(0 if is_finished else PAUSED)


_Begin = Callable[[Any], "tuple[Conversation, Any]"]


def _run_sync(target: Any, config: RunnableConfig, begin: _Begin, start: str | None) -> bool:
    from stepgraph.loading import open_graph_sync

    with open_graph_sync(target, config) as compiled:
        talk, first = begin(compiled)
        talk.run(first, start)
        return talk.conclude()


def _run_async(target: Any, config: RunnableConfig, begin: _Begin, start: str | None) -> bool:
    import asyncio

    from stepgraph.loading import open_graph

    async def main() -> bool:
        async with open_graph(target, config) as compiled:
            talk, first = begin(compiled)
            try:
                await talk.arun(first, start)
            except asyncio.CancelledError:
                # A sync node cannot be stopped, and the loop goes on until its result is saved.
                notice = "Waiting for a node to finish. Press Ctrl-C again to leave without it."
                asyncio.get_running_loop().call_later(0.5, lambda: say(notice, stderr=True))
                raise
            return talk.conclude()

    return asyncio.run(main())


def _command_line(graph: str, db: str, sync: bool, **options: object) -> str:
    """Return the command that continues this thread. It never holds a password."""
    if db != os.environ.get("STEPGRAPH_DB", DEFAULT_DB):
        options["db"] = "URL" if re.search(r"password|://.*:.*@", db, re.I | re.S) else db
    given = (part for key, value in options.items() if value for part in (f"--{key}", str(value)))
    return command_line("stepgraph", "run", graph, *given, *(["--sync"] if sync else []))


def execute(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file, or a module.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="Passed on.")] = None,
    module: Annotated[bool, Option("-m", help="SCRIPT is a module's name.")] = False,
) -> None:
    """Run a program written for LangGraph on stepgraph, unchanged."""
    import runpy

    from stepgraph import compat

    if module:
        compat.install()
        sys.argv, sys.path[:0] = [script, *(args or ())], [os.getcwd()]
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    elif os.path.exists(script):
        compat.run_script(script, args or ())
    else:
        raise Failure(f"There is no file {script}. For a module, write: stepgraph exec -m NAME")
