"""A server process from start to exit: its socket, its signals, and reloading after an edit."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import platform
import socket
import subprocess
import sys
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, Literal, NoReturn, TypeAlias

import uvicorn
import watchfiles

from stepgraph import _telemetry
from stepgraph._db.address import parse_address
from stepgraph._forking import after_fork
from stepgraph.server import assembly, limits, logs, stopping
from stepgraph.server.app import create_app
from stepgraph.server.errors import SetupError
from stepgraph.server.logs import about, logger
from stepgraph.server.loopback import sdk
from stepgraph.server.origins import is_loopback
from stepgraph.server.project import Project
from stepgraph.server.settings import Settings
from stepgraph.server.studio.load_failure import explaining

Role: TypeAlias = Literal["dev", "serve", "worker"]

_RELOADED_ON: Final = "STEPGRAPH_RELOADED_ON_PORT"
_WANTS_RELOAD: Final = 75  # The exit status by which, on Windows, a server asks to be restarted.
_IDLE_CHECK_SECONDS: Final = 0.05
_BUSY_CHECK_SECONDS: Final = 0.004
_HANDOVER_SECONDS: Final = 0.0002
_TIMEOUT_VARIABLE: Final = "BG_JOB_TIMEOUT_SECS"
_UNFINISHED: Final = "ASGI callable returned without completing response."


class _Http(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # We handle them, in order to drain runs before HTTP stops.


class Process:
    """One `stepgraph dev`, `serve` or `worker`. Unless `is_db_chosen`, its project may name one."""

    def __init__(
        self,
        role: Role,
        settings: Settings,
        read_project: Callable[[], Project],
        *,
        is_db_chosen: bool,
    ) -> None:
        self._is_db_chosen = is_db_chosen
        self._role = role
        self._settings = replace(settings, is_dev=role == "dev")
        self._read_project = read_project
        self._stop: Callable[[], object] = lambda: None
        self._is_signalled = False
        self._edited = threading.Event()

    def run(self, *, open_browser: bool = False) -> None:
        """Serve until a signal says to stop."""
        logs.configure(as_json=self._role != "dev")
        logging.getLogger("uvicorn.error").addFilter(lambda record: record.msg != _UNFINISHED)
        project = self._read_project()
        sdk.install()
        for name, value in project.environment().items():
            os.environ.setdefault(name, value)
        if not self._is_db_chosen and (db := os.environ.get("STEPGRAPH_DB")):
            self._settings = replace(self._settings, db=db)
        if self._settings.run_timeout is None and (text := os.environ.get(_TIMEOUT_VARIABLE)):
            self._settings = replace(self._settings, run_timeout=_seconds(text))
        if ignored := list(project.config.ignored()):
            logger.warning("config keys ignored", extra=about(keys=", ".join(ignored)))
        if project.env_file and not project.env_file.is_file():
            logger.warning("env file not found", extra=about(path=str(project.env_file)))
        guard, settings = assembly.load_guard(project), self._settings
        if guard.kind == "none" and not is_loopback(settings.host):
            raise SetupError(
                f"Anyone who can reach {settings.host} could use this server. Set "
                f"{assembly.KEYS_VARIABLE}, or name an auth handler in the config."
            )
        if self._role == "worker" and parse_address(settings.db).kind != "postgres":
            raise SetupError("Workers share runs through Postgres. Give --db a postgresql:// URL.")
        targets = assembly.load_graphs(project)
        # On Windows, subprocesses need one kind of loop and psycopg's async connections the other.
        # The server works on both, so the project chooses, through asyncio's event loop policy.
        fastest = uvicorn.Config("", log_config=None).get_loop_factory()
        with asyncio.Runner(loop_factory=None if _is_windows() else fastest) as runner:
            runner.run(self._serve(project, guard, targets, open_browser))

    def run_reloading(self, folder: Path, *, open_browser: bool) -> None:
        """Serve, and start this program anew after each edit of a source file in `folder`."""
        environment, port = dict(os.environ), os.environ.pop(_RELOADED_ON, None)
        if port is not None:
            self._settings = replace(self._settings, port=int(port))
        leave = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(folder, leave))
        watcher.start()
        try:
            self.run(open_browser=open_browser and port is None)
        except Exception as error:
            if port is None:
                raise
            logger.exception("cannot start; waiting for another edit")
            with self._explaining(error, int(port)):
                # In short waits, since on Windows Ctrl-C does not end a wait for a lock.
                while not (self._is_signalled or self._edited.wait(0.2)):
                    pass
        finally:
            leave.set()
            watcher.join()
        if self._edited.is_set() and not self._is_signalled:
            environment[_RELOADED_ON] = str(self._settings.port)
            _restart(environment, is_first=port is None)

    def _explaining(self, error: Exception, port: int) -> AbstractContextManager[None]:
        """Show a failure to start in the studio, unless the config or the port is what failed."""
        try:
            project = self._read_project()
            has_keys = assembly.KEYS_VARIABLE in {*os.environ, *project.environment()}
            listener = _listen(self._settings.host, port)
        except Exception:
            return nullcontext()
        return explaining(error, listener, project.config, has_keys=has_keys)

    def _watch(self, folder: Path, leave: threading.Event) -> None:
        ordinary = watchfiles.DefaultFilter()

        def is_source(change: watchfiles.Change, path: str) -> bool:
            name, inside = os.path.basename(path), os.path.relpath(path, folder)
            is_config = name.startswith(("langgraph", ".env")) or name.endswith(".env")
            return (name.endswith(".py") or is_config) and ordinary(change, inside)

        for changes in watchfiles.watch(
            folder, watch_filter=is_source, stop_event=leave, ignore_permission_denied=True
        ):
            logger.info("reloading", extra=about(path=os.path.relpath(changes.pop()[1], folder)))
            self._edited.set()
            self._stop()
            return

    async def _serve(
        self, project: Project, guard: Any, targets: dict[str, Any], open_browser: bool
    ) -> None:
        settings, stop = self._settings, asyncio.Event()
        listener = None if settings.port is None else _listen(settings.host, settings.port)
        async with assembly.open_server(settings, project, guard, targets) as (server, worker):
            _telemetry.configure()  # Only now: the project's code may have set up a provider.
            self._stop_on_signals(stop)
            facts: dict[str, Any] = {"graphs": ", ".join(targets), "db": server.sql.database.name}
            http, serving, prefix = None, [], project.config.http.mount_prefix
            if listener is not None:
                app = create_app(server, with_protocol=self._role != "worker")
                http = _Http(_http_config(app, websockets=server.custom_app is not None))
                serving.append(asyncio.create_task(http.serve([listener])))
                self._settings = replace(settings, port=listener.getsockname()[1])
                host = f"[{settings.host}]" if ":" in settings.host else settings.host
                facts["url"] = f"http://{host}:{self._settings.port}{prefix}"
            sharing = asyncio.create_task(_share_the_gil())
            gc.freeze()  # Keeps imported modules out of every later garbage collection.
            # The threshold that speeds up the start would let megabytes of cycles pile up.
            gc.set_threshold(2000)
            logger.info("ready", extra=about(**facts))
            if open_browser:
                threading.Thread(
                    target=webbrowser.open, args=[f"{facts['url']}/studio"], daemon=True
                ).start()
            await stop.wait()
            logger.info("draining", extra=about(seconds=settings.drain_seconds))
            await assembly.drain(server, worker)
            if http is not None:
                http.should_exit = True
            await asyncio.gather(*serving)
            sharing.cancel()

    def _stop_on_signals(self, stop: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        self._stop = lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set)
        if self._edited.is_set():
            stop.set()

        def on_signal(number: int, frame: object) -> None:
            if self._is_signalled:
                os._exit(128 + number)  # A second signal. Runs recover as after a kill.
            self._is_signalled = True
            self._stop()

        stopping.handle_signals(on_signal)


async def _share_the_gil() -> None:
    """Give the other threads, the database's above all, some time while the loop is never idle.

    A thread that wants the GIL forces a switch only after 5 ms in which the GIL was not released.
    A spinning event loop releases it at every poll and has it back before that thread has woken,
    so the thread can wait for seconds. Only a real sleep hands the GIL over.
    """
    interval = _IDLE_CHECK_SECONDS
    while True:
        used = time.thread_time()
        await asyncio.sleep(interval)
        is_busy = time.thread_time() - used > interval / 2
        interval = _BUSY_CHECK_SECONDS if is_busy else _IDLE_CHECK_SECONDS
        if is_busy:
            time.sleep(_HANDOVER_SECONDS)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) <= limits.DELAY_SECONDS:
            return seconds
    raise SetupError(f"{_TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}.")


def _is_windows() -> bool:
    return platform.system() == "Windows"


def _restart(environment: dict[str, str], *, is_first: bool) -> NoReturn:
    """Run this program again, in such a way that whoever started it can still stop it."""
    command = [sys.executable, *sys.orig_argv[1:]]
    sys.stdout.flush()
    if not _is_windows():
        os.execve(sys.executable, command, environment)
    # On Windows `exec` starts another process and ends this one, which gives the console back to
    # the shell. So the first process stays, and runs each later server as its child.
    if not is_first:
        sys.exit(_WANTS_RELOAD)
    stopping.handle_signals(lambda number, frame: None)  # The console signals the child too.
    while (status := subprocess.call(command, env=environment)) == _WANTS_RELOAD:
        pass
    sys.exit(status)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"Cannot listen on {host}, port {port}: {reason}.") from None
    # Connections inherit it. Without it, a response in several pieces waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    after_fork(listener.close)  # A child that outlives this process must not hold the port.
    return listener


def _http_config(app: Any, *, websockets: bool) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        lifespan="off",
        ws="auto" if websockets else "none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than the usual load balancer's, which must close first.
        timeout_graceful_shutdown=2,
    )
