import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from tests.cli.harness import cli, workspace  # noqa: F401


@pytest.fixture
def saver():
    return InMemorySaver()


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def database(request, tmp_path):
    is_file = request.param == "sqlite"
    url = str(tmp_path / "t.db") if is_file else request.getfixturevalue(f"{request.param}_url")
    with open_saver(url) as saver:
        yield saver
