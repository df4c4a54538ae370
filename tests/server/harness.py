"""Real server processes, for the tests and the benchmark."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import langgraph_sdk
from prometheus_client.parser import text_string_to_metric_families

from tests.server.forked import ForkedProcess

APP = Path(__file__).parent / "app"
PATIENCE = 60


def until(condition, seconds=PATIENCE):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return result


class Server:
    """`stepgraph COMMAND ARGUMENTS` on a free loopback port, which it keeps when started again."""

    may_fork = False  # The tests turn it on. Benchmarks measure processes that start from nothing.

    def __init__(self, command, *arguments, cwd=APP, env=None):
        self.command = [command, *map(str, arguments)]
        if command == "dev":
            self.command.append("--no-browser")
        self.cwd = cwd
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("STEPGRAPH_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiling is much of a start's time.
        self.env = inherited | {k: str(v) for k, v in (env or {}).items()}
        # A reload starts its own command line again, and some variables are read on import.
        reloads = command == "dev" and "--no-reload" not in arguments
        is_read_early = any(name.startswith(("PYTHON", "OTEL")) for name in env or ())
        self.may_fork = self.may_fork and not (reloads or is_read_early)
        self.port = 0
        self.process = None
        self._log = None
        self._starts = 0

    def __enter__(self):
        return self.spawn().wait_ready()

    def __exit__(self, *exc_info):
        self.kill()
        os.unlink(self._log)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def db(self):
        return self.command[self.command.index("--db") + 1]

    @property
    def log(self):
        return Path(self._log).read_text()

    def spawn(self):
        """Start the process and return at once."""
        if self._log is None:
            handle, self._log = tempfile.mkstemp(prefix="stepgraph-", suffix=".log")
            os.close(handle)
        self._starts = len(self.ports())
        arguments = [*self.command, "--port", str(self.port)]
        if self.may_fork:
            self.process = ForkedProcess(arguments, self.cwd, self.env, self._log)
            return self
        command = [sys.executable, "-m", "stepgraph", *arguments]
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.cwd, env=self.env, stdout=log, stderr=log
            )
        return self

    def ports(self):
        """The port of each start so far."""
        return [int(port) for port in re.findall(r"ready.*http://\S+:(\d+)", self.log)]

    def is_ready(self):
        return len(self.ports()) > self._starts

    def wait_ready(self):
        try:
            with suppress(AssertionError):
                until(lambda: self.is_ready() or self.process.poll() is not None, 2 * PATIENCE)
            assert self.is_ready(), f"the server did not start:\n{self.log}"
        except BaseException:
            self.kill()
            raise
        self.port = self.ports()[-1]
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def restart(self):
        self.kill()
        return self.spawn().wait_ready()

    def client(self, **headers):
        """The official SDK's blocking client."""
        return langgraph_sdk.get_sync_client(url=self.url, api_key=None, headers=headers)

    def async_client(self):
        return langgraph_sdk.get_client(url=self.url, api_key=None)

    def http(self, **headers):
        return httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False)


def together(stack, *servers):
    """Start servers at the same time. They end when `stack` does."""
    for server in servers:
        stack.push(server.spawn())
    return [server.wait_ready() for server in servers]


def metric(http, name):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return sum(each.value for family in families for each in family.samples if each.name == name)


@contextmanager
def refused(status, words=""):
    """Expect the SDK to raise for this status, with these words in the server's reason."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        assert error.response.status_code == status, error
        assert words in error.response.json()["detail"], error
    else:
        raise AssertionError(f"not refused with {status}")


class Folder:
    """Where the graphs of `app` note their side effects, and wait to be let through."""

    def __init__(self, path):
        self.path = path

    def steps(self, tag, steps, **more):
        """An input for the graph `steps`."""
        return {"tag": tag, "steps": steps, "i": 0, "hold": None, "folder": str(self.path), **more}

    def order(self, order, **more):
        """An input for the graph `approval`."""
        return {"order": order, "folder": str(self.path), **more}

    @property
    def effects(self):
        noted = self.path / "effects"
        return noted.read_text().splitlines() if noted.exists() else []

    def wait_for(self, effect, times=1):
        until(lambda: self.effects.count(effect) >= times)

    def open(self):
        (self.path / "open").touch()
