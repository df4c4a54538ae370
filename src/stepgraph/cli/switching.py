"""The `switch` and `scan` commands, which move a LangGraph project to stepgraph."""

from __future__ import annotations

import sys
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from stepgraph.cli.failures import Failure
from stepgraph.cli.output import print_json, say

_STYLES = {"missing": "bold red", "optional": "dim", "differs": "yellow"}


class Position(StrEnum):
    """The two positions of the switch."""

    ON = "on"
    OFF = "off"


def switch(
    position: Annotated[
        Position | None, typer.Argument(help="Without it, show the current position.")
    ] = None,
) -> None:
    """Make every program in this Python environment run on stepgraph, or on LangGraph again."""
    from stepgraph.compat._switch import switch_file, switch_off, switch_on

    try:
        if position is Position.ON:
            switch_on()
        elif position is Position.OFF:
            switch_off()
    except OSError as error:
        raise Failure(
            f"Cannot change {switch_file()}: {error.strerror}. Run this command as the user who "
            "installs this environment's packages."
        ) from error
    now, engine = ("on", "stepgraph") if switch_file().exists() else ("off", "LangGraph")
    say(f"The switch is {now}: in {sys.prefix}, `import langgraph` gives {engine}.")
    if position is not None:
        say("Restart the programs that are running, such as servers, workers and notebook kernels.")


def scan(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Files or folders. By default, the current folder."),
    ] = None,
    packages: Annotated[bool, typer.Option(help="Also read the installed packages.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """List what a project and its packages use of LangGraph that stepgraph lacks or does otherwise.

    Exits with 1 if something is missing.
    """
    from stepgraph.compat import _scan

    findings = _scan.scan(paths or [Path()], packages=packages)
    kinds: list[str] = [finding.kind for finding in findings]
    if as_json:
        for finding in findings:
            print_json(finding._asdict())
    else:
        for package, group in groupby(findings, lambda finding: finding.package):
            say((f"Package {package}" if package else "Project", "bold"))
            for _, file, line, kind, message in group:
                say(f"  {file}:{line}: ", (kind, _STYLES[kind]), f": {message}")
        say(", ".join(f"{kinds.count(kind)} {kind}" for kind in _STYLES), ".")
    if "missing" in kinds:
        raise typer.Exit(1)
