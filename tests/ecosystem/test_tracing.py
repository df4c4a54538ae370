"""LangSmith receives the same tree of runs from both engines."""

import json
from collections import defaultdict

import pytest

from tests.ecosystem.engines import on_both_engines
from tests.ecosystem.loopback import serving

COMPARED_METADATA = (
    "langgraph_node",
    "langgraph_step",
    "langgraph_triggers",
    "thread_id",
    "user",
    "ls_integration",
)


@pytest.fixture(scope="module")
def runs():
    """The runs that each engine reported, by id."""
    received = defaultdict(lambda: defaultdict(dict))

    def record(path, headers, body):
        if path.endswith("/runs/batch"):
            batch = json.loads(body)
            for run in (*batch.get("post", ()), *batch.get("patch", ())):
                given = {key: value for key, value in run.items() if value is not None}
                received[headers["x-api-key"]][run["id"]].update(given)
        limits = {"size_limit": 100, "size_limit_bytes": 10**7, "use_multipart_endpoint": False}
        scaling = {
            "scale_up_nthreads_limit": 1,
            "scale_up_qsize_trigger": 1000,
            "scale_down_nempty_trigger": 4,
        }
        return "application/json", json.dumps({"batch_ingest_config": limits | scaling})

    with serving(record) as url:
        settings = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": url}
        on_both_engines("traced.py", lambda engine: settings | {"LANGSMITH_API_KEY": engine})
    return received


def outline(runs, run, depth=0):
    metadata = run["extra"]["metadata"]
    shown = {key: metadata[key] for key in COMPARED_METADATA if key in metadata}
    shape = [sorted(run.get(side) or ()) for side in ("inputs", "outputs")]
    tags = sorted(run.get("tags", ()))
    if run["name"] == "RunnableSequence":  # LangGraph repeats the parent's position on this run
        tags = [tag for tag in tags if not tag.startswith("seq:step:")]
    line = (
        f"{'  ' * depth}{run['name']} {run['run_type']} {tags} {shown} {shape} {'end_time' in run}"
    )
    children = [child for child in runs.values() if child.get("parent_run_id") == run["id"]]
    below = sorted(outline(runs, child, depth + 1) for child in children)
    return [line, *(line for lines in below for line in lines)]


@pytest.mark.parametrize("root", ["sync", "async", "functional"])
def test_the_run_trees_match(runs, root):
    ours, theirs = (
        outline(runs[engine], next(run for run in runs[engine].values() if run["name"] == root))
        for engine in ("stepgraph", "langgraph")
    )
    assert ours == theirs
    assert any(line.split()[0] == "multiply" for line in ours)


def test_no_run_is_left_outside_its_tree(runs):
    roots = [run["name"] for run in runs["stepgraph"].values() if "parent_run_id" not in run]
    assert sorted(roots) == ["async", "functional", "sync"]
