"""Values as they are typed on a command line or saved in a file."""

from __future__ import annotations

import json
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, Final

from stepgraph.cli.failures import Failure

_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_json(option: str, given: str) -> Any:
    """Return the value of an option that takes JSON, `@FILE`, or `@-` for standard input."""
    if not given.startswith("@"):
        return _parsed(option, given)
    try:
        data = (
            sys.stdin.buffer.read() if given == "@-" else Path(given[1:]).expanduser().read_bytes()
        )
    except OSError as error:
        raise Failure(f"{option} cannot read {given[1:]}: {error.strerror}.") from None
    return _parsed(f"{option} {given}", data)


def read_object(option: str, given: str | None) -> dict[str, Any] | None:
    """Return the value of an option that takes a JSON object."""
    value = None if given is None else read_json(option, given)
    if value is not None and not isinstance(value, dict):
        raise Failure(f'{option} takes a JSON object, such as {{"key": "value"}}.')
    return value


def read_loosely(what: str, text: str) -> Any:
    """Return typed text as JSON if it is JSON, and else as it stands."""
    word = text.strip()
    if word.lower() in ("true", "false"):  # The text "False" would count as a yes.
        return word.lower() == "true"
    if word.startswith(("{", "[")):
        return _parsed(what, text)
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def read_age(option: str, text: str) -> timedelta:
    """Return an age such as `30d`."""
    found = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    age = found and timedelta(**{_UNITS[found[2]]: float(found[1])})
    if age is None or age.days > 365_000:
        raise Failure(f"{option} takes an age such as 90m, 12h, 30d or 8w, not {text!r}.")
    return age


def _parsed(what: str, data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        problem = _syntax_problem(error)
    except UnicodeDecodeError:
        problem = "it is not saved as UTF-8"
    except RecursionError:
        problem = "it is nested too deeply"
    raise Failure(f"{what} is not valid JSON: {problem}.")


def _syntax_problem(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if not before and not after:
        return "it is empty"
    is_spare_comma = before.endswith(",") and after.startswith(("}", "]"))
    what = (
        "Remove the comma before the bracket" if is_spare_comma else error.msg.removesuffix(" at")
    )
    found = repr(after.splitlines()[0][:20]) if after else "nothing more"
    return f"{what} at line {error.lineno}, column {error.colno}, where it has {found}"
