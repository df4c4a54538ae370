"""Puts the commands together."""

from __future__ import annotations

import gc
import io
import sys
from typing import Annotated

import typer

from stepgraph.cli import (
    analysis,
    deploying,
    maintenance,
    pictures,
    running,
    serving,
    switching,
    threads,
    waits,
)
from stepgraph.cli.failures import reported
from stepgraph.version import __version__

app = typer.Typer(
    name="stepgraph",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"stepgraph {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Run, inspect and serve stateful agents written as graphs."""


_PASSES_ARGUMENTS_ON = {"allow_interspersed_args": False, "ignore_unknown_options": True}

# In the order that `--help` lists them.
app.command()(running.run)
app.command("exec", context_settings=_PASSES_ARGUMENTS_ON)(running.execute)
for command in (
    *(switching.switch, switching.scan),
    *(serving.dev, serving.serve, serving.worker, deploying.dockerfile),
    *(threads.threads, threads.history, threads.state, waits.send_event, waits.resume_due),
    *(analysis.check, analysis.diff, analysis.blame, analysis.record, analysis.replay),
    pictures.draw,
    *(maintenance.import_, maintenance.export, maintenance.prune, maintenance.verify),
):
    app.command(command.__name__.removesuffix("_").replace("_", "-"))(command)


def main() -> None:
    """Run the command that `sys.argv` names, and exit."""
    gc.set_threshold(50_000)  # The default spends a fifth of start-up time in the collector.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe's encoding lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    with reported():
        # On Windows, Typer would expand `*`, `?` and `%NAME%` inside a message or JSON input.
        app(prog_name="stepgraph", windows_expand_args=False)
