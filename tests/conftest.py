"""Fixtures for every test: real database servers, each started on first use."""

import gc
import os
import sys

import pytest

from tests import services

# Before anything imports LangSmith, so that a developer's settings send no test run there.
for variable in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
    del os.environ[variable]

gc.set_threshold(50_000)


def pytest_collection_finish():
    if harness := sys.modules.get("tests.server.harness"):
        harness.Server.may_fork = sys.platform == "linux"
    gc.freeze()  # Or each full collection would walk every library that some test imports.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give each parallel process whole groups of tests, those that wait on servers first."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda item: item.path.parent.name not in ("server", "studio"))


def group_of(item):
    """Tests that share servers stay together, so that the servers start once."""
    folder, fixtures = item.path.parent.name, {*item.fixturenames}
    if folder == "studio" or (folder == "server" and fixtures & {"server", "dev", "cluster"}):
        return folder
    return "server.guarded" if "guarded" in fixtures else f"{folder}.{item.path.stem}"


def unavailable(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def installed(service, *args):
    try:
        return service(*args)
    except services.MissingProgram as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres_server():
    """The server, with `stop`, `start` and `restart`. Leave it running."""
    with installed(services.Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    with installed(services.PgBouncer, postgres_server) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    """The server, with `stop`, `start` and `restart`. Leave it running."""
    with installed(services.Redis) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """A new, empty database."""
    with postgres_server.database() as url:
        yield url


@pytest.fixture
def pgvector_url(postgres_server, postgres_url):
    """The database of `postgres_url`, on a server that has pgvector."""
    if not postgres_server.has_pgvector():
        unavailable(f"pgvector is not installed for {postgres_server.program}")
    return postgres_url


@pytest.fixture
def pgbouncer_url(pgbouncer_server, postgres_url):
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    return pgbouncer_server.route(postgres_url)


@pytest.fixture
def redis_url(redis_server):
    """An empty database."""
    with redis_server.database() as url:
        yield url
