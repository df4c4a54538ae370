"""Servers that the tests share. A test that takes `server` runs on SQLite and on Postgres."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stepgraph.checkpoint.interchange import export_threads
from stepgraph.checkpoint.memory import InMemorySaver
from tests.server.app.graphs import approval
from tests.server.harness import Folder, Server, together

UNIMPORTED = ["to-run", "to-create", "to-read", "to-search"]


@pytest.fixture(scope="package")
def dev(tmp_path_factory):
    with Server("dev", "--no-reload", "--db", tmp_path_factory.mktemp("dev") / "dev.db") as running:
        yield running


@pytest.fixture(scope="package")
def cluster(postgres_server):
    """Two processes that only answer requests, and a worker."""
    with postgres_server.database() as url, ExitStack() as stack:
        apis = [Server("serve", "--db", url, "--jobs", 0) for _ in range(2)]
        yield together(stack, *apis, Server("worker", "--db", url))


@pytest.fixture(scope="package", params=["sqlite", "postgres"])
def server(request):
    if request.param == "sqlite":
        return request.getfixturevalue("dev")
    return request.getfixturevalue("cluster")[0]


@pytest.fixture(scope="package")
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture(scope="package")
def http(server):
    with server.http() as connected:
        yield connected


def write_langgraphs_tables(db):
    """Leave threads of Ann's that no saver of ours has read yet."""
    saver = InMemorySaver()
    for thread in UNIMPORTED:
        config = {"configurable": {"thread_id": thread}, "metadata": {"owner": "ann", "old": 1}}
        approval.copy({"checkpointer": saver}).invoke({"order": "secret"}, config)
    export_threads(saver, db)


@pytest.fixture(scope="package", params=["sqlite", "postgres"])
def guarded(request, tmp_path_factory):
    """A server with the auth handlers of `app/auth.py`."""
    with ExitStack() as stack:
        db = tmp_path_factory.mktemp("auth") / "auth.db"
        if request.param == "postgres":
            db = stack.enter_context(request.getfixturevalue("postgres_server").database())
        write_langgraphs_tables(db)
        yield stack.enter_context(Server("serve", "--config", "guarded.json", "--db", db))


def user(name):
    @pytest.fixture(scope="package")
    def connected(guarded):
        with guarded.client(Authorization=f"Bearer {name}") as client:
            yield client

    return connected


ann, bob, guest = user("ann"), user("bob"), user("guest")


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def folder(tmp_path):
    """Lets the runs that it holds go when the test ends."""
    made = Folder(tmp_path)
    yield made
    made.open()


@pytest.fixture
def receiver():
    """Takes webhooks. Its first answer is a redirect, which counts as a failure."""
    calls = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append((self.path, self.headers["X-Hook"], body))
            self.send_response(307 if len(calls) == 1 else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        yield listening.server_port, calls
        listening.shutdown()
