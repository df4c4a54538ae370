"""The real LangGraph in a process of its own, and databases of both kinds."""

import pickle
import subprocess
import sys
from contextlib import ExitStack, closing
from importlib.util import find_spec
from uuid import uuid4

import pytest

from tests.conftest import unavailable
from tests.interchange.program import Program, logs


class Remote:
    def __init__(self, process, settings):
        self._process, self._settings = process, settings

    def __getattr__(self, method):
        def call(*args, **options):
            pickle.dump((self._settings, method, args, options), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
            if error:
                raise RuntimeError(error)
            return result

        return call


def served(call):
    if find_spec("langgraph") is None:
        unavailable("LangGraph is not installed")
    command = [sys.executable, "-c", f"from tests.interchange.program import *; {call}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield lambda location, **settings: Remote(process, {"location": location, **settings})


@pytest.fixture(scope="package")
def langgraph():
    """Open the program on LangGraph."""
    yield from served("serve()")


@pytest.fixture(scope="package")
def through_alias():
    """Open the program on stepgraph's engine, with LangGraph's savers."""
    yield from served("keep_only_their_savers(); serve()")


@pytest.fixture
def stepgraph():
    """Open the program on stepgraph."""
    with ExitStack() as opened:
        yield lambda *args, **settings: opened.enter_context(
            closing(Program("stepgraph", *args, **settings))
        )


@pytest.fixture(params=["sqlite", "postgres"])
def new_database(request, tmp_path):
    """Make empty databases."""
    if request.param == "sqlite":
        yield lambda: str(tmp_path / f"{uuid4().hex}.db")
        return
    server = request.getfixturevalue("postgres_server")
    with ExitStack() as made:
        yield lambda: made.enter_context(server.database())


@pytest.fixture
def database(new_database):
    return new_database()


@pytest.fixture
def written(langgraph, database):
    """Leave a delta channel with snapshots, an overwrite, an edit, a fork and later writes."""
    theirs = langgraph(database)
    for turn in range(6):
        theirs.run("delta", "t", {"log": [turn], "reset": turn == 4})
    theirs.edit("delta", "t", {"log": ["edit"]})
    theirs.run("delta", "t", {"log": ["fork"]}, at=theirs.history("delta", "t")[-8]["id"])
    theirs.run("delta", "t", {"log": [0], "reset": False})
    return logs(theirs)
