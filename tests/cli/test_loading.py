import sys
from pathlib import Path

import pytest

from stepgraph.loading import LoadError, load_graph, load_object, open_graph

PROGRAM = """
from contextlib import asynccontextmanager, contextmanager
from typing import TypedDict
from stepgraph.graph import START, StateGraph

class State(TypedDict):
    n: int

def step(state):
    return {"n": state["n"] + 1}

builder = StateGraph(State).add_node(step).add_edge(START, "step")
graph = builder.compile()
events = []

def factory():
    return builder

def configured(config):
    return builder.compile(name=config["configurable"].get("name", "none"))

async def awaited():
    return graph

@contextmanager
def managed():
    yield graph

@asynccontextmanager
async def amanaged(config):
    yield graph
    events.append("closed")
"""


def write(path, text=PROGRAM):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture(autouse=True)
def program(workspace):
    write("flow.py")


@pytest.mark.parametrize(
    "name", ["graph", "builder", "factory", "configured", "awaited", "managed", "amanaged"]
)
def test_each_way_to_give_a_graph(name):
    assert load_graph(f"flow.py:{name}").invoke({"n": 1}) == {"n": 2}


def test_every_spelling_gives_the_same_module(workspace):
    specs = ["flow.py:graph", "./flow.py", "flow:graph", f"{workspace}/flow.py:graph", "flow"]
    assert len({id(load_object(spec)) for spec in specs}) == 1
    assert load_object("flow.py:State").__module__ == "flow"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_factory_gets_the_config_and_stays_open(anyio_backend):
    async with open_graph(load_object("flow:configured"), {"configurable": {"name": "x"}}) as graph:
        assert graph.name == "x"
    async with open_graph(load_object("flow:amanaged")):
        assert load_object("flow:events") == []
    assert load_object("flow:events") == ["closed"]


def test_a_file_in_a_package_imports_its_neighbours_in_every_way():
    write("src/shop/__init__.py", "")
    write("src/shop/prices.py", "A = 1")
    write("src/shop/main.py", f"from . import prices\nimport shop.prices, prices, flow\n{PROGRAM}")
    assert load_object("src/shop/main.py:State").__module__ == "shop.main"


def test_files_with_taken_names_do_not_replace_other_modules():
    real = sys.modules["json"]
    for path in ("a/json.py", "b/flow.py", "my agent.v2.py"):
        write(path)
    ours = load_object("flow.py:State")
    for path in ("a/json.py", "b/flow.py", "my agent.v2.py"):
        state = load_object(f"{path}:State")
        assert state is load_object(f"{path}:State") is sys.modules[state.__module__].State
        assert state is not ours
    assert sys.modules["json"] is real


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("flwo.py:graph", "no file flwo.py. Did you mean 'flow.py'?"),
        ("flow.py:grpah", "Did you mean 'graph'?"),
        ("flow.py:zzz", "Its graphs: graph."),
        ("nowhere.at_all:graph", "no module 'nowhere.at_all'"),
        ("flow.py:events", "got a value of type list"),
        ("flow.py:step", "step takes state"),
        ("two.py", "several graphs: graph, other"),
        ("my-notes.txt:graph", "not a Python file"),
        (":graph", "names no file"),
    ],
)
def test_mistakes_are_named(spec, message):
    write("two.py", f"{PROGRAM}\nother = builder.compile()")
    write("my-notes.txt")
    with pytest.raises(LoadError) as caught:
        load_graph(spec)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [("import absent_package", "No module named 'absent_package'"), ("def (", "SyntaxError")],
)
def test_the_files_own_errors_point_into_it(cli, text, message):
    write("broken.py", text)
    result = cli("draw", "broken:graph")
    assert result.status == 1 and message in result.err
    assert result.err.count('File "') == 1 and 'broken.py", line 1' in result.err


def test_a_file_as_a_windows_editor_saves_it():
    Path("SAVED.PY").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    assert load_graph("SAVED.PY:graph").invoke({"n": 1}) == {"n": 2}
