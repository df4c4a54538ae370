"""Graphs made straight from channels, with `NodeBuilder` and `Pregel`."""

import operator

import pytest

from stepgraph.channels import BinaryOperatorAggregate, EphemeralValue, LastValue, Topic
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.pregel import NodeBuilder, Pregel
from stepgraph.types import RetryPolicy
from tests.graph.kit import Counted


def step(source, function, *targets, **constants):
    return NodeBuilder().subscribe_only(source).do(function).write_to(*targets, **constants)


def app(nodes, inputs="a", outputs="b", checkpointer=None, **channels):
    return Pregel(
        nodes=nodes,
        channels={"a": LastValue(int), "b": LastValue(int)} | channels,
        input_channels=inputs,
        output_channels=outputs,
        checkpointer=checkpointer,
    )


def test_a_write_starts_the_nodes_that_subscribe_to_it(run):
    nodes = {"inc": step("a", lambda n: n + 1, "mid"), "twice": step("mid", lambda n: n * 2, "b")}
    graph = app(nodes, mid=EphemeralValue(int))
    assert run(graph, 1) == 4
    assert run.stream(graph, 1, stream_mode="updates") == [{"inc": {"mid": 2}}, {"twice": {"b": 4}}]


def test_a_node_reads_several_channels_and_writes_constants_and_functions(run):
    node = NodeBuilder().subscribe_to("a").read_from("c").do(lambda both: both["a"] + both["c"])
    node.do(str).write_to("b", size=len, done=True)
    channels = {name: LastValue(object) for name in ("c", "size", "done")}
    graph = app({"add": node}, ["a", "c"], ["b", "size", "done"], **channels)
    assert run(graph, {"a": 7, "c": 8}) == {"b": "15", "size": 2, "done": True}
    assert run(graph, {"c": 8}) is None


def test_a_topic_gathers_parallel_writes(run):
    nodes = {"x": step("a", lambda n: n + 1, "b"), "y": step("a", lambda n: n + 2, "b")}
    assert run(app(nodes, b=Topic(int)), 0) == [1, 2]


def test_an_aggregate_lasts_across_calls_on_a_thread(run):
    total = BinaryOperatorAggregate(int, operator.add)
    graph = app({"copy": step("a", lambda n: n, "b")}, checkpointer=InMemorySaver(), b=total)
    assert [run(graph, n) for n in (1, 2, 3)] == [1, 3, 6]
    assert run.state(graph).values == {"a": 3, "b": 6}


def test_a_built_node_has_tags_metadata_and_retries(run):
    flaky = Counted("", ConnectionError())

    def look(n, config):
        return flaky(n) and ("mine" in config["tags"], config["metadata"]["team"])

    node = step("a", look, "b").meta("mine", team="blue")
    node.add_retry_policies(RetryPolicy(initial_interval=0, jitter=False))
    assert run(app({"look": node}), 1) == (True, "blue")


def test_an_unknown_channel_is_named():
    with pytest.raises(ValueError, match="missing"):
        app({"node": step("missing", str, "b")})
    with pytest.raises(ValueError, match="missing"):
        app({"node": step("a", str, "b")}, outputs="missing")
