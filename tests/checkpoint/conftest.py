"""Savers on every database."""

from contextlib import ExitStack
from copy import copy

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver

DATABASES = ["sqlite", "postgres", "pgbouncer", "redis"]


def url_of(kind, request):
    if kind == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "state.db")
    return request.getfixturevalue(f"{kind}_url")


@pytest.fixture(params=DATABASES)
def url(request):
    """An empty database that other processes can open too."""
    return url_of(request.param, request)


@pytest.fixture(params=["memory", *DATABASES])
def reopen(request):
    """Opens another saver on one database, with the serializer it is given."""
    memory = InMemorySaver()
    url = None if request.param == "memory" else url_of(request.param, request)

    def opened(serde=None):
        if url is not None:
            return savers.enter_context(open_saver(url, serde=serde))
        twin = copy(memory)
        twin.serde = serde or memory.serde
        return twin

    with ExitStack() as savers:
        yield opened


@pytest.fixture
def saver(reopen):
    return reopen()
