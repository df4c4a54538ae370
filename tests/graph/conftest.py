import warnings

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.testing import MockClock
from stepgraph.warnings import GraphWarning
from tests.graph.kit import Awaiting, Blocking


@pytest.fixture(params=[Blocking, Awaiting], ids=["sync", "async"])
def run(request):
    return request.param()


@pytest.fixture(params=["sync", "async", "exit"])
def durability(request):
    return request.param


@pytest.fixture(params=["memory", "sqlite", "postgres", "redis"])
def any_saver(request, tmp_path):
    if request.param == "memory":
        yield InMemorySaver()
        return
    is_file = request.param == "sqlite"
    url = str(tmp_path / "t.db") if is_file else request.getfixturevalue(f"{request.param}_url")
    with open_saver(url) as saver:
        yield saver


@pytest.fixture(autouse=True)
def no_false_alarms():
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphWarning)
        yield


@pytest.fixture
def clock():
    with MockClock() as standing:
        yield standing
