"""The commands that run a server: `dev`, `serve` and `worker`."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from stepgraph.cli.failures import Failure
from stepgraph.cli.options import DEFAULT_DB, TokenBudget

if TYPE_CHECKING:
    from stepgraph.server.process import Process, Role

_CONFIG: Final = Path("langgraph.json")
_PORT: Final = 2024

Graphs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE.py:GRAPH]...", help="Graphs to serve in place of a config's."),
]
Config = Annotated[
    Path | None, typer.Option("--config", dir_okay=False, help="By default, ./langgraph.json.")
]
Db = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="STEPGRAPH_DB",
        help=f"A SQLite path or postgresql:// URL. By default, {DEFAULT_DB}.",
    ),
]
Host = Annotated[str, typer.Option(help="Beyond loopback, it needs API keys or an auth handler.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Origins = Annotated[
    list[str] | None,
    typer.Option("--allow-origin", metavar="URL", help="A site whose pages may call the server."),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=0, help="Runs at once. [default: 1000 on SQLite, 100 on Postgres]"),
]
Drain = Annotated[float, typer.Option(min=0, help="How long steps get to finish on SIGTERM.")]
Lease = Annotated[
    float, typer.Option(min=1, help="How long it may be silent before its runs are taken over.")
]


def _above_zero(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise typer.BadParameter("Give a number of seconds above 0.")
    return seconds


RunTimeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        callback=_above_zero,
        help="End runs that take longer. By default, BG_JOB_TIMEOUT_SECS or no limit.",
    ),
]
IsolateStore = Annotated[
    bool,
    typer.Option("--isolate-store", help="Switch an older database: store handlers cover graphs."),
]
Immutable = Annotated[
    bool,
    typer.Option(
        "--immutable-messages",
        help="Promise that old messages are never edited in place. dev checks the promise.",
    ),
]


def _process(role: Role, graphs: Graphs, config: Config, db: Db, **settings: Any) -> Process:
    try:
        from stepgraph.server.process import Process
    except ModuleNotFoundError as error:
        extra = "cluster" if role == "worker" else "server"
        raise Failure(f"{error}. Run: pip install 'stepgraph[{extra}]'") from None
    from stepgraph.server.project import Project
    from stepgraph.server.settings import Settings

    if graphs and config:
        raise typer.BadParameter("Name either graphs or a config, not both.")
    read = (
        partial(Project.from_specs, graphs)
        if graphs
        else partial(Project.from_file, config or _CONFIG)
    )
    given = Settings(db=DEFAULT_DB if db is None else db, **settings)
    return Process(role, given, read, is_db_chosen=db is not None)


def dev(
    graphs: Graphs = None,
    config: Config = None,
    port: Port = _PORT,
    db: Db = None,
    allow_origin: Origins = None,
    browser: Annotated[bool, typer.Option(help="Open the studio.")] = True,
    reload: Annotated[bool, typer.Option(help="Start anew after each edit.")] = True,
    isolate_store: IsolateStore = False,
    immutable_messages: Immutable = False,
    run_timeout: RunTimeout = None,
    token_budget: TokenBudget = None,
) -> None:
    """Serve graphs on this machine, with the studio, reloading on edit."""
    process = _process(
        "dev",
        graphs,
        config,
        run_timeout=run_timeout,
        token_budget=token_budget,
        port=port,
        db=db,
        origins=tuple(allow_origin or ()),
        drain_seconds=2,
        immutable_messages="check" if immutable_messages else False,
        isolate_store=isolate_store,
    )
    if reload:
        process.run_reloading((config or _CONFIG).resolve().parent, open_browser=browser)
    else:
        process.run(open_browser=browser)


def serve(
    graphs: Graphs = None,
    config: Config = None,
    host: Host = "127.0.0.1",
    port: Port = _PORT,
    db: Db = None,
    allow_origin: Origins = None,
    jobs: Jobs = None,
    max_queued: Annotated[int, typer.Option(min=1, help="Unfinished runs in all.")] = 10_000,
    drain_seconds: Drain = 25,
    lease_seconds: Lease = 15,
    isolate_store: IsolateStore = False,
    immutable_messages: Immutable = False,
    run_timeout: RunTimeout = None,
    token_budget: TokenBudget = None,
) -> None:
    """Serve graphs in production. On Postgres, --jobs 0 leaves the runs to workers."""
    _process(
        "serve",
        graphs,
        config,
        run_timeout=run_timeout,
        token_budget=token_budget,
        host=host,
        port=port,
        db=db,
        origins=tuple(allow_origin or ()),
        jobs=jobs,
        max_queued=max_queued,
        isolate_store=isolate_store,
        drain_seconds=drain_seconds,
        lease_seconds=lease_seconds,
        immutable_messages=immutable_messages,
    ).run()


def worker(
    db: Annotated[
        str | None, typer.Option(metavar="URL", envvar="STEPGRAPH_DB", help="The Postgres URL.")
    ] = None,
    graphs: Graphs = None,
    config: Config = None,
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For /ok and /metrics.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Runs at once.")] = 100,
    drain_seconds: Drain = 25,
    lease_seconds: Lease = 15,
    immutable_messages: Immutable = False,
    run_timeout: RunTimeout = None,
    token_budget: TokenBudget = None,
) -> None:
    """Execute the runs that servers on the same Postgres database accept."""
    _process(
        "worker",
        graphs,
        config,
        run_timeout=run_timeout,
        token_budget=token_budget,
        host=host,
        port=port,
        db=db,
        jobs=jobs,
        drain_seconds=drain_seconds,
        lease_seconds=lease_seconds,
        immutable_messages=immutable_messages,
    ).run()
