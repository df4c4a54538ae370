"""LangGraph's published conformance suite for savers, run on ours through the import alias."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.checkpoint.conftest import DATABASES, url_of
from tests.conftest import unavailable

VALIDATE = """
import asyncio, json, sys
from stepgraph import compat

compat.install()
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint import open_saver

for line in sys.stdin:
    @checkpointer_test(name="stepgraph")
    async def factory():
        async with open_saver(line) if line.strip() else InMemorySaver() as saver:
            yield saver

    results = asyncio.run(validate(factory)).results
    print(json.dumps({n: [r.tests_passed, r.failures] for n, r in results.items()}), flush=True)
"""
CAPABILITIES = {
    *("put", "put_writes", "get_tuple", "list", "delete_thread"),
    *("delete_for_runs", "copy_thread", "prune"),
}


@pytest.fixture(scope="module")
def validate():
    if not (find_spec("langgraph") and find_spec("langgraph.checkpoint.conformance")):
        unavailable("langgraph-checkpoint-conformance is not installed")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", VALIDATE], **pipes) as process:

        def run(url):
            print(url, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


@pytest.mark.parametrize("kind", ["memory", *DATABASES])
def test_every_capability_passes(validate, kind, request):
    results = validate("" if kind == "memory" else url_of(kind, request))
    assert {name: failures for name, (_, failures) in results.items() if failures} == {}
    assert {name for name, (passed, _) in results.items() if passed} == CAPABILITIES
