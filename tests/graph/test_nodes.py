"""What can be a node, what a node is given, and the graph as a Runnable."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import pytest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, dispatch_custom_event
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from stepgraph.callbacks import GraphCallbackHandler
from stepgraph.config import get_config, get_store
from stepgraph.graph import END, START, StateGraph
from stepgraph.runtime import Runtime, get_runtime
from stepgraph.store.base import BaseStore
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import Command, StreamWriter, TracePolicy, omit_payload
from tests.graph.kit import THREAD, Counted, Log, asks, chain, only, saved, says


def logs(word, state):
    return {"log": [word]}


class Awaited:
    async def __call__(self, state):
        return {"log": ["x"]}


@pytest.mark.parametrize(
    "node",
    [
        says("x"),
        partial(logs, "x"),
        Counted("x"),
        Counted("x").__call__,
        RunnableLambda(lambda state: "x") | (lambda word: {"log": [word]}),
        lambda state: RunnableLambda(says("x")),
        chain("x").compile(),
    ],
    ids=["function", "partial", "object", "method", "runnable", "returned runnable", "graph"],
)
def test_kinds_of_node(run, node):
    assert run(only(node).compile(), {}) == {"log": ["x"]}


@pytest.mark.parametrize(
    "node", [Awaited(), Awaited().__call__, RunnableLambda(Awaited().__call__)]
)
async def test_kinds_of_async_node(node):
    assert await only(node).compile().ainvoke({}) == {"log": ["x"]}


async def test_a_router_may_be_async():
    async def route(state):
        return "b"

    graph = chain("a").add_node("b", says("b")).add_conditional_edges("a", route).compile()
    assert await graph.ainvoke({}) == {"log": ["a", "b"]}


@dataclass
class Tenant:
    name: str


def test_parameters_are_injected_by_name_and_reachable_by_function(run):
    memory = InMemoryStore()

    def node(
        state, config: RunnableConfig, *, writer: StreamWriter, store: BaseStore, runtime: Runtime
    ):
        assert store is runtime.store is get_store() is memory
        assert runtime.context == get_runtime(Tenant).context == Tenant("acme")
        writer([config["configurable"]["mine"], get_config()["configurable"]["mine"]])

    builder = StateGraph(Log, context_schema=Tenant).add_node(node).add_edge(START, "node")
    graph, config = builder.compile(store=memory), {"configurable": {"mine": 1}}
    chunks = run.stream(graph, {}, config, context={"name": "acme"}, stream_mode="custom")
    assert chunks == [[1, 1]]
    assert list(graph.get_context_jsonschema()["properties"]) == ["name"]


def test_a_node_is_told_where_it_runs(run):
    seen = []

    def node(state, config, runtime):
        seen.extend([config["metadata"], runtime.execution_info])

    graph = saved(only(node, metadata={"team": "blue"}))
    run(graph, {}, {**THREAD, "metadata": {"user": "ada"}})
    (metadata, info), start = seen, run.before(graph, "node")
    [task] = start.tasks
    assert metadata.items() >= {
        "langgraph_node": "node",
        "langgraph_step": 1,
        "langgraph_triggers": ("branch:to:node",),
        "langgraph_path": ("__pregel_pull", "node"),
        "langgraph_checkpoint_ns": f"node:{task.id}",
        "thread_id": "t",
        "team": "blue",
        "user": "ada",
    }.items()  # fmt: skip
    assert (info.thread_id, info.task_id, info.node_attempt) == ("t", task.id, 1)
    assert info.checkpoint_id == start.config["configurable"]["checkpoint_id"]


@pytest.mark.parametrize("function", [get_config, get_runtime, get_store])
def test_outside_a_node_there_is_no_context(function):
    with pytest.raises(RuntimeError, match="outside"):
        function()


def test_with_config_gives_a_graph_and_leaves_the_first_alone(run):
    graph = saved(only(lambda state, config: {"value": config["configurable"].get("model")}))
    tuned = graph.with_config(configurable={"model": "small"})
    assert run(tuned, {})["value"] == "small"
    assert run.state(tuned).values["value"] == "small"
    assert run(graph, {})["value"] is None


def test_a_graph_composes_with_other_runnables(run):
    pipeline = (lambda word: {"log": [word]}) | chain("a").compile() | (lambda out: out["log"])
    assert run(pipeline, "in") == ["in", "a"]


class Tree(BaseCallbackHandler):
    """Records each run under the path of names that leads to it."""

    run_inline = True

    def __init__(self):
        self.paths, self.inputs, self.ends, self.events = {None: ""}, {}, {}, []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, name=None, **_):
        path = self.paths[run_id] = f"{self.paths[parent_run_id]}/{name or 'model'}"
        self.inputs[path] = inputs

    def on_chain_end(self, outcome, *, run_id, **_):
        self.ends[self.paths[run_id]] = outcome

    def on_custom_event(self, name, data, *, run_id, **_):
        self.events.append((self.paths[run_id], name, data))

    on_chat_model_start = on_chain_start
    on_chain_error = on_llm_end = on_chain_end


def test_callbacks_see_graph_nodes_routers_and_models_as_a_tree(run):
    model, tree = GenericFakeChatModel(messages=iter(["hi"])), Tree()

    def route(state):
        return END

    def talk(state):
        dispatch_custom_event("progress", 1)
        return {"log": [model.invoke("hello").content]}

    builder = chain(talk=talk, child=chain("inner").compile(name="Child"))
    graph = builder.add_conditional_edges("child", route).compile(name="Main")
    out = run(graph, {}, {"callbacks": [tree]})
    assert list(tree.inputs) == [
        "/Main",
        "/Main/talk",
        "/Main/talk/model",
        "/Main/child",
        "/Main/child/Child",
        "/Main/child/Child/inner",
        "/Main/child/route",
    ]
    assert tree.ends.keys() == tree.inputs.keys()
    assert (tree.ends["/Main"], tree.ends["/Main/talk"]) == (out, {"log": ["hi"]})
    assert tree.events == [("/Main/talk", "progress", 1)]


def test_a_custom_event_needs_no_listener(run):
    graph = only(lambda state: {"log": [dispatch_custom_event("unheard", 1)]}).compile()
    assert run(graph, {}) == {"log": [None]}


def test_a_failure_ends_the_nodes_run_and_the_graphs(run):
    error, tree = OSError("down"), Tree()
    with pytest.raises(OSError, match="down"):
        run(only(Counted("x", error)).compile(name="G"), {}, {"callbacks": [tree]})
    assert tree.ends == {"/G/node": error, "/G": error}


def test_a_trace_policy_hides_a_nodes_payload_from_tracers_alone(run):
    policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)
    tracer, tree = RunCollectorCallbackHandler(), Tree()
    graph = only(says("secret"), trace_policy=policy).compile(name="G")
    assert run(graph, {"log": ["in"]}, {"callbacks": [tracer, tree]}) == {"log": ["in", "secret"]}
    [traced] = tracer.traced_runs[0].child_runs
    assert (traced.name, traced.inputs, traced.outputs) == ("node", {}, {})
    assert (tree.inputs["/G/node"], tree.ends["/G/node"]) == ({"log": ["in"]}, {"log": ["secret"]})


def test_a_graph_handler_hears_of_pauses_and_resumes(run):
    heard = []

    class Listener(GraphCallbackHandler):
        def on_interrupt(self, event):
            heard.append([each.value for each in event.interrupts])

        def on_resume(self, event):
            heard.append("resumed")

    graph, config = saved(only(asks("q"))), {**THREAD, "callbacks": [Listener()]}
    run(graph, {}, config)
    run(graph, Command(resume=1), config)
    assert heard == [["q"], "resumed"]


def test_a_handler_that_a_library_adds_everywhere_is_not_told_of_pauses(run, monkeypatch, caplog):
    def init(self, *args, init=BaseCallbackManager.__init__, **kwargs):
        init(self, *args, **kwargs)
        self.add_handler(handler)

    handler = RunCollectorCallbackHandler()
    monkeypatch.setattr(BaseCallbackManager, "__init__", init)
    graph = saved(only(asks("q")))
    run(graph, {}, THREAD)
    run(graph, Command(resume=1), THREAD)
    assert len(handler.traced_runs) == 2
    assert not caplog.records


def test_a_deep_copy_of_the_runtime_still_belongs_to_the_run():
    def node(state, runtime):
        copied = deepcopy(runtime)
        copied.stream_writer("hello")
        assert copied.heartbeat == runtime.heartbeat

    assert list(saved(only(node)).stream({}, THREAD, stream_mode="custom")) == ["hello"]
