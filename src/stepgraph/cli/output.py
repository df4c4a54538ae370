"""Writing to the terminal, where a user's text must stay text."""

from __future__ import annotations

import shlex
import subprocess
import sys
from functools import cache
from typing import TYPE_CHECKING, Any, Final, TextIO

if TYPE_CHECKING:
    from rich.console import Console

Part = str | tuple[str, str]
"""A piece of text, or one with a Rich style."""

# Control characters move the cursor or retitle the window; the others reorder what is shown.
_UNSAFE: Final = (
    *range(0x09),
    *range(0x0B, 0x20),
    *range(0x7F, 0xA0),
    *range(0x202A, 0x202F),
    *range(0x2066, 0x206A),
    *range(0xD800, 0xE000),
)
_ESCAPES: Final = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}


def safe(text: object) -> str:
    """Spell out the characters that a terminal would act on, but for newlines and tabs."""
    return str(text).replace("\r\n", "\n").translate(_ESCAPES)


def brief(value: Any, width: int = 100) -> str:
    """Return a value on one line, cut to `width`: a string as it is, anything else as JSON."""
    line = safe(whole(value)[: width + 2]).replace("\n", "\\n")
    return line if len(line) <= width else f"{line[: width - 1]}…"


def whole(value: Any, indent: str = "") -> str:
    """Return a string as it is, with `indent` before its later lines, or anything else as JSON."""
    from stepgraph._json import dumps

    return value.replace("\n", f"\n{indent}") if isinstance(value, str) else dumps(value).decode()


def count(number: int, noun: str) -> str:
    """Return `1 thread` or `2 threads`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command_line(*words: str) -> str:
    """Join words into a command that can be pasted into this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


@cache
def console(*, stderr: bool = False) -> Console:
    """Return a Rich console that reads no markup or emoji codes in what it is given."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(*parts: Part, end: str = "\n", stderr: bool = False) -> None:
    """Print the parts, made safe, with nothing between them and no wrapping."""
    out = console(stderr=stderr)
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    is_coloured = out.is_terminal and not (out.no_color or out.legacy_windows)
    texts = (
        out.get_style(style).render(safe(text)) if style and is_coloured else safe(text)
        for text, style in styled
    )
    print(*texts, sep="", end=end, file=out.file, flush=True)


def print_json(value: Any, out: TextIO | None = None) -> None:
    """Print any value as one line of JSON."""
    from stepgraph._json import dumps

    out = out or sys.stdout
    out.buffer.write(dumps(value) + b"\n")
    out.flush()
