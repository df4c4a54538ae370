"""Turns an exception into a message and an exit status, showing only the user's own frames."""

from __future__ import annotations

import os
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stepgraph._tracebacks import is_users_file
from stepgraph.cli.output import say


class Failure(Exception):
    """A command cannot do what was asked. The message says why, and is all that is printed."""


@contextmanager
def reported() -> Iterator[None]:
    """Print what goes wrong inside and exit with 1. `STEPGRAPH_DEBUG=1` gives the traceback."""
    warnings.showwarning = _show_warning
    try:
        yield
    except Exception as error:
        if os.environ.get("STEPGRAPH_DEBUG"):
            raise
        report(error)
        raise SystemExit(1) from None


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: str | None = None,
) -> None:
    place = f"{filename}:{lineno}: " if is_users_file(filename) else ""
    say(("warning: ", "bold yellow"), f"{place}{message}", stderr=True)


def report(error: BaseException) -> None:
    """Print an error, after the lines of the user's code that led to it."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if is_users_file(frame.filename)]
    if frames:
        say("Traceback (your code only):\n", *traceback.format_list(frames), end="", stderr=True)
    if isinstance(error, Failure) or type(error).__module__.startswith("stepgraph."):
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    else:
        text = "".join(traceback.format_exception_only(error)).strip()
    say(("error: ", "bold red"), text, stderr=True)
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        report(inner)
