"""Real Postgres, PgBouncer and Redis on free loopback ports, for tests and benchmarks.

Each is a context manager that keeps its files in a temporary folder:

    with Postgres() as server, server.database() as url:
        ...
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

HOST = "127.0.0.1"
START_SECONDS = 60


class MissingProgram(Exception):
    pass


def find_program(*names):
    """Look in $STEPGRAPH_TEST_SERVICES, then on the PATH, then where Debian puts servers."""
    chosen = os.environ.get("STEPGRAPH_TEST_SERVICES")
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    folders = [
        *([chosen, Path(chosen, "bin")] if chosen else []),
        *os.get_exec_path(),
        *sorted(debian, key=lambda folder: float(folder.parent.name), reverse=True),
        "/usr/sbin",
    ]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
            return Path(found).resolve() if name == "postgres" else Path(found)
    raise MissingProgram(
        f"{names[0]} is not installed: put it on the PATH, "
        "or name its folder in STEPGRAPH_TEST_SERVICES"
    )


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Service:
    """A server process. Subclasses give `command` and `answers`, and may `prepare` files."""

    stop_signal = signal.SIGTERM
    refuses_root = True

    def __init__(self, *names):
        self.program = find_program(*names)
        self.port = free_port()
        self.process = None
        self.account = {}
        if self.refuses_root and hasattr(os, "geteuid") and os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"stepgraph-{self.program.name}-"))
        try:
            if self.account:
                os.chown(self.folder, self.account["user"], self.account["group"])
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def spawn(self, *command):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                list(map(str, command)), cwd=self.folder, stdout=log, stderr=log, **self.account
            )

    def failure(self):
        return RuntimeError(f"{self.program} did not start:\n{(self.folder / 'log').read_text()}")

    def start(self):
        self.process = self.spawn(*self.command())
        deadline = time.monotonic() + START_SECONDS
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure()
            time.sleep(0.02)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(START_SECONDS)
            self.process = None

    def restart(self):
        """Drop every connection, and come back on the same port with the same data."""
        self.stop()
        self.start()


class PostgresProtocol(Service):
    user = "tester"
    password = "s3cret-pw"

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{database}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def answers(self):
        import psycopg

        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False


class Postgres(PostgresProtocol):
    """Postgres that asks for a password. Benchmarks pass `fsync=True`; tests don't need it."""

    stop_signal = signal.SIGINT  # A fast shutdown, which does not wait for clients.

    def __init__(self, fsync=False):
        super().__init__("postgres")
        self.fsync = fsync

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        options = (
            f"-D data -U {self.user} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N"
        )
        if self.spawn(self.program.with_name("initdb"), *options.split()).wait():
            raise self.failure()

    def command(self):
        return [
            self.program,
            *("-D", "data", "-h", HOST, "-p", self.port, "-k", ""),
            f"--fsync={'on' if self.fsync else 'off'}",
            "--max_connections=200",
        ]

    def has_pgvector(self):
        return bool(self.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"))

    @contextmanager
    def database(self):
        """Give the URL of a new, empty database, and drop it afterwards."""
        name = f"test_{uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")


class PgBouncer(PostgresProtocol):
    """PgBouncer in transaction mode, before every database of `postgres`.

    It resets the server's session after each transaction, so that relying on one fails at once.
    """

    stop_signal = signal.SIGKILL

    def __init__(self, postgres):
        super().__init__("pgbouncer")
        self.postgres = postgres

    def prepare(self):
        files = {
            "users.txt": f'"{self.user}" "{self.password}"\n',
            "pgbouncer.ini": (
                f"[databases]\n* = host={HOST} port={self.postgres.port}\n"
                f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\n"
                "unix_socket_dir =\nauth_type = plain\nauth_file = users.txt\n"
                "pool_mode = transaction\nserver_reset_query_always = 1\nserver_login_retry = 1\n"
            ),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def route(self, url):
        """Turn a URL of the server behind into one that goes through PgBouncer."""
        return self.url(url.rpartition("/")[2])


class Redis(Service):
    """Redis or Valkey that asks for a password, with a log that survives `restart`."""

    password = "s3cret-pw"
    refuses_root = False

    def __init__(self, fsync=False):
        super().__init__("redis-server", "valkey-server")
        self.fsync = fsync

    def url(self):
        return f"redis://:{self.password}@{HOST}:{self.port}/0"

    def command(self):
        return [
            self.program,
            *("--bind", HOST, "--port", self.port, "--requirepass", self.password, "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always" if self.fsync else "no"),
        ]

    def execute(self, *command):
        import redis

        with redis.Redis.from_url(self.url()) as client:
            return client.execute_command(*command)

    def answers(self):
        import redis

        try:
            return self.execute("PING")
        except redis.ConnectionError:
            return False

    @contextmanager
    def database(self):
        """Give the URL of an empty database, and empty it afterwards."""
        try:
            yield self.url()
        finally:
            self.execute("FLUSHALL")
