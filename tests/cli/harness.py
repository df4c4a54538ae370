"""Runs the command in this process, which is quick, or in a real one."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest

from stepgraph.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
GRAPHS = Path(__file__).with_name("graphs.py")
COMMAND = [sys.executable, "-m", "stepgraph"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def end(self):
        assert self.lines[-1]["type"] == "end", self
        return self.lines[-1]["data"]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current directory. Whatever the test imports from files is forgotten after it."""
    import_module("langgraph")  # With the real one imported, loading installs no alias.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in [name for name in os.environ if name.startswith(("STEPGRAPH_DB", "STEPGRAPH_M"))]:
        monkeypatch.delenv(name)
    before = set(sys.modules)
    yield tmp_path
    homes = tuple(map(str, (tmp_path, EXAMPLES, GRAPHS)))
    for name in set(sys.modules) - before:
        if str(vars(sys.modules[name]).get("__file__")).startswith(homes):
            del sys.modules[name]


@pytest.fixture
def cli(workspace, capsys, monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["stepgraph", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Result(exit.value.code, *capsys.readouterr())

    return call


def spawn(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=100, **options
    )
    return Result(done.returncode, done.stdout, done.stderr)


class Terminal:
    """A process whose input and output are a pseudo-terminal."""

    def __init__(self, *arguments):
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.fd, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={**os.environ, "TERM": "xterm", "NO_COLOR": "1"},
        )
        os.close(theirs)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text.encode() not in self.unread:
            data = b""
            if select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0]:
                with suppress(OSError):  # Linux's way to say that the other side has closed.
                    data = os.read(self.fd, 4096)
            assert data, f"{text!r} never came: {self.unread.decode()}"
            self.unread += data
        self.unread = self.unread.partition(text.encode())[2]

    def wait_until_asleep(self):
        status = Path(f"/proc/{self.process.pid}/status")  # Only Linux has it.
        while status.exists() and re.search(r"State:\s+[RD]", status.read_text()):
            time.sleep(0.01)

    def answer(self, prompt, text):
        self.expect(prompt)
        os.write(self.fd, f"{text}\n".encode())

    def wait(self):
        return self.process.wait(60)
