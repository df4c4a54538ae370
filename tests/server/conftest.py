"""Servers that the tests share. A test that takes `server` runs on SQLite and on Postgres."""

from contextlib import ExitStack

import pytest

from tests.server.harness import Folder, Server, together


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


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def folder(tmp_path):
    """Lets the runs that it holds go when the test ends."""
    made = Folder(tmp_path)
    yield made
    made.open()
