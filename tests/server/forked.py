"""Starts `python -m stepgraph` as a fork of a process that has done the imports already.

Importing takes nine tenths of a server's start, and the tests start about a hundred. The standard
library's fork server will not do: its children end without the interpreter's usual shutdown.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from functools import cache
from importlib import import_module

_IMPORTS = ("stepgraph.cli", "stepgraph.server.process", "stepgraph.server.cluster")
_lock = threading.Lock()


@cache
def _parent():
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-P", __file__], env=env, text=True, **pipes)
    atexit.register(process.communicate)
    return process


def _ask(**request):
    with _lock:
        print(json.dumps(request), file=_parent().stdin, flush=True)
        return json.loads(_parent().stdout.readline())


class ForkedProcess:
    """Has as much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, cwd, env, log):
        self.pid = _ask(arguments=arguments, cwd=os.path.abspath(cwd), env=env, log=log)
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=None):
        started = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:  # Until it has been waited for, no other process can have its id.
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _fork_on_request():
    """Answer requests until the pipe closes. In each child, return the request that made it."""
    for request in map(json.loads, sys.stdin):
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if pid else None
        elif not (reply := os.fork()):
            return request
        print(json.dumps(reply), flush=True)
    sys.exit()


def _become_server(arguments, cwd, env, log):
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for source, target in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source.fileno(), target)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    runpy.run_module("stepgraph", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.set_threshold(50_000)
    for name in _IMPORTS:
        import_module(name)
    gc.freeze()
    _become_server(**_fork_on_request())
