"""OpenTelemetry spans in the library, as the SDK exports them."""

import asyncio
import json
import operator
import os
import subprocess
import sys
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from typing_extensions import TypedDict

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command, RetryPolicy, interrupt, wait_for_event
from tests.otlp import Receiver

THREAD = {"configurable": {"thread_id": "t"}}
CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class State(TypedDict):
    log: Annotated[list, operator.add]


class Spans(InMemorySpanExporter):
    def named(self, name):
        return [each for each in self.get_finished_spans() if each.name == name]

    def paths(self):
        """Each span as its name after those of its ancestors, sorted."""
        by_id = {each.context.span_id: each for each in self.get_finished_spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))

    def errors(self):
        failed = (x for x in self.get_finished_spans() if x.status.status_code is StatusCode.ERROR)
        return [(each.name, each.attributes["error.type"]) for each in failed]


@pytest.fixture
def spans(monkeypatch):
    """The API lets a process set its provider once, and the other tests must have none."""
    exporter, provider = Spans(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        return lambda graph, *arguments, **options: graph.invoke(*arguments, **options)
    return lambda graph, *arguments, **options: asyncio.run(graph.ainvoke(*arguments, **options))


def own(name):
    return trace.get_tracer_provider().get_tracer("test").start_as_current_span(name)


def work(state):
    with own("query"):
        return {"log": ["secret"]}


def ask_twice(state):
    return {"log": [interrupt("a?"), interrupt("b?")]}


def chain(*nodes, **options):
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(InMemorySaver(), **options)


def test_spans_nest_from_the_caller_down_to_a_nodes_own(spans, call):
    inner = StateGraph(State).add_node(work).add_edge(START, "work").compile(name="inner")
    builder = StateGraph(State).add_node("sub", inner).add_node("beside", work)
    graph = builder.add_edge(START, "sub").add_edge(START, "beside").compile()
    with own("request"):
        call(graph, {"log": []})
    run = "request > invoke_workflow"
    assert spans.paths() == [
        "request",
        run,
        f"{run} > node beside",
        f"{run} > node beside > query",
        f"{run} > node sub",
        f"{run} > node sub > invoke_workflow inner",
        f"{run} > node sub > invoke_workflow inner > node work",
        f"{run} > node sub > invoke_workflow inner > node work > query",
    ]


def test_a_run_and_its_commits_name_their_thread_and_checkpoints(spans, call):
    graph = chain(work, name="shop")
    call(graph, {"log": []}, THREAD)
    assert spans.named("invoke_workflow shop")[0].attributes == {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.agent.name": "shop",
        "gen_ai.conversation.id": "t",
    }
    last, before, _ = (
        each.config["configurable"]["checkpoint_id"] for each in graph.get_state_history(THREAD)
    )
    assert spans.named("node work")[0].attributes["stepgraph.checkpoint.id"] == before
    commits = [each.attributes["stepgraph.checkpoint.id"] for each in spans.named("commit")]
    assert commits == [before, last]
    assert spans.paths().count("invoke_workflow shop > commit") == 2
    assert graph.get_state(THREAD).values == {"log": ["secret"]}


def test_a_task_nests_under_its_caller(spans, call):
    @entrypoint()
    def flow(given):
        with own("batch"):
            return task(work)(given).result()

    call(flow, {})
    assert spans.paths()[-1] == "invoke_workflow > node flow > batch > node work > query"


def test_a_readers_spans_stay_outside_the_run_and_leaving_is_no_error(spans):
    stream = chain(work, ask_twice).stream({"log": []}, THREAD)
    next(stream)
    with own("reading"):
        stream.close()
    assert "reading" in spans.paths()
    assert spans.named("invoke_workflow")[0].attributes["stepgraph.outcome"] == "cancelled"
    assert spans.errors() == []


def test_a_retried_error_marks_only_its_attempt(spans, call):
    failures = [ConnectionError("secret")]

    def flaky(state):
        if failures:
            raise failures.pop()
        return work(state)

    builder = StateGraph(State).add_edge(START, "flaky")
    builder.add_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    call(builder.compile(), {"log": []})
    assert [each.attributes["stepgraph.attempt"] for each in spans.named("attempt flaky")] == [1, 2]
    assert spans.errors() == [("attempt flaky", "ConnectionError")]
    assert spans.paths()[-1] == "invoke_workflow > node flaky > attempt flaky > query"


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_each_resumed_run_links_to_the_one_that_paused(spans, call, durability):
    graph = chain(ask_twice, work, interrupt_before=["work"])
    for given in ({"log": []}, Command(resume=1), Command(resume=2)):
        call(graph, given, THREAD, durability=durability)
    graph.update_state(THREAD, {"log": ["edit"]})
    for given in (None, {"log": []}):
        call(graph, given, THREAD, durability=durability)
    runs = spans.named("invoke_workflow")
    ids = [(each.context.trace_id, each.context.span_id) for each in runs]
    links = [[(x.context.trace_id, x.context.span_id) for x in each.links] for each in runs]
    assert links == [[], ids[0:1], ids[1:2], ids[2:3], []]
    outcomes = [each.attributes.get("stepgraph.outcome") for each in runs]
    assert outcomes == ["paused", "paused", "paused", None, "paused"]
    assert spans.errors() == []


def test_a_node_that_finds_its_event_waiting_runs_again_in_a_span(spans, call):
    def collect(state):
        wait_for_event("paid")
        return work(state)

    graph = chain(collect, interrupt_before=["collect"])
    call(graph, {"log": []}, THREAD)
    graph.send_event(THREAD, "paid", 40)
    call(graph, None, THREAD)
    assert "invoke_workflow > node collect > query" in spans.paths()
    assert spans.errors() == []


@tool
def look_up(order: str) -> str:
    """Find an order."""
    with own("query"):
        return f"{order} is sent"


@tool
async def divide(by: int) -> float:
    """Divide one."""
    return 1 / by


def tools_graph():
    node = ToolNode([look_up, divide], handle_tool_errors=True)
    return StateGraph(MessagesState).add_node(node).add_edge(START, "tools").compile()


def asking(**arguments):
    calls = [{"name": name, "args": each, "id": f"id-{name}"} for name, each in arguments.items()]
    return {"messages": [AIMessage("", tool_calls=calls)]}


def test_a_tool_call_has_the_conventions_names(spans, call):
    call(tools_graph(), asking(look_up={"order": "7"}), THREAD)
    assert spans.paths()[-1] == "invoke_workflow > node tools > execute_tool look_up > query"
    assert spans.named("execute_tool look_up")[0].attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "id-look_up",
        "gen_ai.conversation.id": "t",
    }


async def test_a_tools_error_that_goes_to_the_model_marks_only_the_tool(spans):
    await tools_graph().ainvoke(asking(look_up={"order": "7"}, divide={"by": 0}))
    assert spans.errors() == [("execute_tool divide", "ZeroDivisionError")]
    assert "invoke_workflow > node tools > execute_tool look_up > query" in spans.paths()


def leak(state):
    raise ValueError(state["log"])


def run_with_secrets():
    tools_graph().invoke(asking(look_up={"order": "secret"}))
    with pytest.raises(ValueError, match="secret"):
        chain(work, leak).invoke({"log": []}, THREAD)


def test_no_state_message_or_error_text_is_recorded_unasked(spans):
    run_with_secrets()
    assert spans.errors() == [("node leak", "ValueError"), ("invoke_workflow", "ValueError")]
    assert not any("secret" in each.to_json() for each in spans.get_finished_spans())


def test_content_is_recorded_on_request(spans, monkeypatch):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    run_with_secrets()
    used, node = (spans.named(x)[0].attributes for x in ("execute_tool look_up", "node work"))
    assert json.loads(used["gen_ai.tool.call.arguments"]) == {"order": "secret"}
    assert json.loads(used["gen_ai.tool.call.result"]) == "secret is sent"
    assert json.loads(node["stepgraph.input"]) == {"log": []}
    assert json.loads(node["stepgraph.output"]) == {"log": ["secret"]}
    assert spans.named("node leak")[0].events[0].attributes["exception.message"] == "['secret']"


SCRIPT = """
import os, sys
from opentelemetry import trace
from stepgraph.func import entrypoint

flow = entrypoint()(lambda given: given)
for variables in sys.argv[1:]:
    if not os.fork():  # A process reads the variables once.
        os.environ.update(each.split("=") for each in variables.split())
        flow.invoke(1)
        print(not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider))
        break
    os.wait()
"""


def test_the_variables_alone_decide_whether_a_script_sends_spans():
    with Receiver() as receiver:
        endpoint = f"OTEL_EXPORTER_OTLP_ENDPOINT={receiver.url}"
        cases = {
            "OTEL_SERVICE_NAME=unasked": False,
            f"{endpoint} OTEL_SDK_DISABLED=true": False,
            f"{endpoint} OTEL_TRACES_EXPORTER=none": False,
            f"{endpoint} OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=redis,stepgraph": True,
            f"{endpoint} OTEL_TRACES_SAMPLER=always_off": True,
            f"{endpoint} OTEL_TRACES_EXPORTER=pigeon": False,
            f"{endpoint} OTEL_SERVICE_NAME=asked": True,
        }
        clean = {key: each for key, each in os.environ.items() if not key.startswith("OTEL_")}
        command = [sys.executable, "-c", SCRIPT, *cases]
        done = subprocess.run(command, env=clean, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(has_provider) for has_provider in cases.values()]
    assert "no installed package has the exporter 'pigeon'" in done.stderr
    sent = [(each.service, each.name) for each in receiver.spans]
    assert sent == [("asked", "node <lambda>"), ("asked", "invoke_workflow")]
