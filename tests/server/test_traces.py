"""What an OTLP receiver gets from a server and a worker on Postgres."""

from contextlib import ExitStack
from secrets import token_hex

import pytest

from tests.otlp import Receiver
from tests.server.harness import Server, together

WAIT = "POST /threads/{thread_id}/runs/wait"
TRACES = {name: token_hex(16) for name in ("ask", "answer", "fail", "nest", "unsampled")}
CALLER = token_hex(8)


@pytest.fixture(scope="module")
def spans(postgres_server):
    """The spans of one request for each of `TRACES`, once both processes have exited."""
    with Receiver() as receiver, postgres_server.database() as url, ExitStack() as stack:
        otel = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        api, worker = together(
            stack,
            Server("serve", "--db", url, "--jobs", 0, env=otel | {"OTEL_SERVICE_NAME": "api"}),
            Server("worker", "--db", url, env=otel | {"OTEL_SERVICE_NAME": "worker"}),
        )
        client = stack.enter_context(api.client())
        thread = client.threads.create()["thread_id"]

        def run(name, graph, flags="01", **options):
            headers = {"traceparent": f"00-{TRACES[name]}-{CALLER}-{flags}"}
            client.runs.wait(thread, graph, headers=headers, raise_error=False, **options)

        run("ask", "support", input={"messages": ["refund secret-order"]})
        run("answer", "support", command={"resume": "yes"})
        run("fail", "support", input={"messages": ["boom"]})
        run("unsampled", "support", "00", input={"messages": ["hello"]})
        run("nest", "errand", input={"job": "nest", "given": {"levels": 1}})
        stack.enter_context(api.http()).get("/ok")
        assert (api.stop(), worker.stop()) == (0, 0)
        return receiver.spans


def of(spans, name):
    return [each for each in spans if each.trace == TRACES[name]]


def one(spans, name):
    (found,) = (each for each in spans if each.name == name)
    return found


def path_to(span, trace):
    """The spans from the caller's down to this one. It fails if one of them is missing."""
    by_id = {each.id: each for each in trace}
    above = [] if span.parent == CALLER else path_to(by_id[span.parent], trace)
    return [*above, (span.service, span.name)]


@pytest.mark.parametrize("name", ["ask", "answer"])
def test_one_trace_leads_from_the_request_through_the_worker_to_the_tool(spans, name):
    trace = of(spans, name)
    assert path_to(one(trace, "execute_tool refund"), trace) == [
        ("api", WAIT),
        ("worker", "run support"),
        ("worker", "invoke_workflow support"),
        ("worker", "node tools"),
        ("worker", "execute_tool refund"),
    ]
    assert {path_to(each, trace)[0] for each in trace} == {("api", WAIT)}
    assert "commit" in {each.name for each in trace}
    assert not any(each.is_error for each in trace)


def test_the_resumed_run_links_to_the_one_that_paused(spans):
    paused, resumed = (one(of(spans, x), "invoke_workflow support") for x in ("ask", "answer"))
    assert paused.attributes["stepgraph.outcome"] == "paused"
    assert (paused.links, resumed.links) == ([], [(paused.trace, paused.id)])


def test_a_failure_marks_the_node_and_the_run(spans):
    failed = {x.name: x.attributes["error.type"] for x in of(spans, "fail") if x.is_error}
    names = ("node reply", "invoke_workflow support", "run support")
    assert failed == dict.fromkeys(names, "ValueError")


def test_a_run_that_a_node_starts_is_in_the_same_trace(spans):
    trace = of(spans, "nest")
    deepest = max((path_to(each, trace) for each in trace if each.name == "node do"), key=len)
    run = ["run errand", "invoke_workflow errand", "node do"]
    assert [name for _, name in deepest] == [WAIT, *run, "POST /runs/wait", *run]


def test_nothing_else_is_sent(spans):
    assert of(spans, "unsampled") == []
    assert [each.name for each in spans if each.trace not in TRACES.values()] == ["POST /threads"]
    assert "secret-order" not in repr(spans)
