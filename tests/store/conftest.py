from contextlib import ExitStack
from uuid import uuid4

import pytest

from stepgraph.store.memory import InMemoryStore
from stepgraph.store.postgres import PostgresStore
from stepgraph.store.sqlite import SqliteStore


@pytest.fixture(scope="module")
def shared_database(postgres_server):
    """One database for a module's tests, which each take a schema: that is much quicker."""
    with postgres_server.database() as url:
        yield url


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def make_store(kind, request):
    """Makes empty stores of one kind, and closes them afterwards."""
    url = request.getfixturevalue("shared_database") if kind == "postgres" else None

    def make(**options):
        if kind == "memory":
            return stores.enter_context(InMemoryStore(**options))
        if kind == "sqlite":
            return stores.enter_context(SqliteStore(":memory:", **options))
        if "index" in options and not request.getfixturevalue("postgres_server").has_pgvector():
            request.getfixturevalue("pgvector_url")  # Skips or fails, with the reason.
        return stores.enter_context(PostgresStore(url, schema=uuid4().hex, **options))

    with ExitStack() as stores:
        yield make


@pytest.fixture
def store(make_store):
    return make_store()
