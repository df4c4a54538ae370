"""A run's `usage` equals what the provider counted."""

from pathlib import Path

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from stepgraph.func import entrypoint, task
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.server.access import Access
from stepgraph.server.models import RunCreate
from stepgraph.server.runs import following, intake
from stepgraph.types import Command, RetryPolicy, Send, interrupt
from tests.providers import Providers
from tests.server import test_recovery
from tests.server.app import spending
from tests.server.harness import Server, metric, until
from tests.server.local import serving


@pytest.fixture(scope="module")
def running_provider():
    with Providers(usage=lambda number: (100 + 7 * number, 10 + number)) as running:
        yield running


@pytest.fixture
def provider(running_provider):
    running_provider.counted.clear()
    return running_provider


def as_usage(counted):
    def totals(rows):
        used, made = sum(row[1] for row in rows), sum(row[2] for row in rows)
        return {"input_tokens": used, "output_tokens": made, "total_tokens": used + made}

    by_model = {name: totals([row for row in counted if row[0] == name]) for name, *_ in counted}
    return totals(counted) | {"by_model": by_model}


def request(provider, **more):
    return {"url": provider.url, "messages": "Please look up order 7", **more}


def test_usage_is_what_the_provider_counted(client, thread, provider):
    for mode in "values", "messages-tuple":  # The second turn streams, and has a history.
        provider.counted.clear()
        list(client.runs.stream(thread, "spender", input=request(provider), stream_mode=mode))
        run = client.runs.list(thread)[0]
        assert (run["status"], len(provider.counted)) == ("success", 6)
        assert run["usage"] == as_usage(provider.counted)


def test_replies_from_before_a_kill_are_counted_once(tmp_path, folder, provider):
    with Server("serve", "--db", tmp_path / "a.db") as server, server.client() as client:
        given = request(provider, folder=str(folder.path))
        run = client.runs.create("t", "spender", input=given, if_not_exists="create")["run_id"]
        until(
            lambda: (
                client.runs.get("t", run)["usage"] == as_usage(provider.counted[:5])
                and folder.effects
            )
        )
        server.restart()
        folder.open()
        client.runs.join("t", run)
        assert len(provider.counted) == 7  # The node that was killed has asked twice.
        assert client.runs.get("t", run)["usage"] == as_usage(provider.counted)
        with server.http() as http:
            since_start = as_usage(provider.counted[5:])["total_tokens"]
            assert metric(http, "stepgraph_tokens_total") == since_start


async def test_a_crash_after_any_write_keeps_the_count(tmp_path, provider):
    copies = []

    class Copies:
        def append(self, copy):
            copies.append((copy, [*provider.counted]))

    async with test_recovery.serving(spending.graph, ":memory:") as server:
        test_recovery.copy_after_each_write(server.sql.database, Copies())
        given = RunCreate(assistant_id="g", input=request(provider), if_not_exists="create")
        run = await intake.accept(Access(server, None), "t", given)
        await following.until_ended(server, run.run_id)
    tried = set()
    for number, (copy, before) in enumerate(copies):
        Path(db := tmp_path / f"{number}.db").write_bytes(copy)
        if test_recovery.is_under_way(db, run.run_id):
            provider.counted[:] = before
            async with test_recovery.serving(spending.graph, db) as server:
                ended = await following.until_ended(server, run.run_id)
            assert ended.shown()["usage"] == as_usage(provider.counted), number
            tried.add(len(before))
    assert tried == set(range(7))


async def usages(graph, *runs):
    async with serving(graphs={"g": graph}) as http:
        for body in runs:
            body = {"assistant_id": "g", "if_not_exists": "create", **body}
            await http.post("/threads/t/runs/wait", json=body)
        return [run["usage"] for run in reversed((await http.get("/threads/t/runs")).json())]


def one_node(node, **options):
    builder = StateGraph(MessagesState).add_node("n", node, **options)
    return builder.add_edge(START, "n").compile()


def several_choices(url):
    return one_node(lambda _: {"messages": spending.model(url, "m", n=3).invoke("Hi")})


def cached_by_langchain(url):
    model = spending.model(url, "m").model_copy(update={"cache": InMemoryCache()})
    return one_node(lambda _: {"messages": [model.invoke("Hi"), model.invoke("Hi")]})


def wrapped_in_another_model(url):
    class Router(BaseChatModel):
        _llm_type = "router"

        def _generate(self, messages, *arguments, **options):
            reply = spending.model(url, "m").invoke(messages)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return one_node(lambda _: {"messages": Router().invoke("Hi")})


def failing_after_each_reply(url):
    def node(state):
        spending.model(url, "m").invoke("Hi")
        raise ConnectionError

    return one_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))


def in_tasks(url):
    direct = task(name="direct")(lambda: spending.without_langchain(url))
    heard = task(name="heard")(lambda: spending.model(url, "m").invoke("Hi"))
    return entrypoint()(lambda _: [each.result() for each in (direct(), direct(), heard())])


def handed_to_the_parent(url):
    def hand_over(state):
        messages = [*state["messages"], spending.without_langchain(url)]
        return Command(graph=Command.PARENT, update={"messages": messages})

    first = ("first", lambda _: {"messages": spending.without_langchain(url)})
    inner = StateGraph(MessagesState).add_sequence([first, hand_over]).add_edge(START, "first")
    return one_node(inner.compile())


def in_parallel(url):
    builder = StateGraph(MessagesState)
    builder.add_node("n", lambda _: {"messages": spending.model(url, "m").invoke("Hi")})
    return builder.add_conditional_edges(START, lambda _: [Send("n", {})] * 8).compile()


@pytest.mark.parametrize(
    ("make", "replies"),
    [
        (several_choices, 1),
        (cached_by_langchain, 1),
        (wrapped_in_another_model, 1),
        (failing_after_each_reply, 3),
        (in_tasks, 3),
        (handed_to_the_parent, 2),
        (in_parallel, 8),
    ],
)
async def test_each_reply_counts_once(provider, make, replies):
    usage = {"input_tokens": 5, "output_tokens": 5, "total_tokens": 10}
    old = {"type": "ai", "content": "From a client", "usage_metadata": usage}
    [found] = await usages(make(provider.url), {"input": {"messages": [old]}})
    assert len(provider.counted) == replies
    assert found == as_usage(provider.counted)


@pytest.mark.parametrize("kind", ["subgraph", "task"])
async def test_a_reply_from_before_a_pause_belongs_to_the_run_that_got_it(provider, kind):
    def reply(state=None):
        return {"messages": spending.without_langchain(provider.url)}

    def ask(state=None):
        interrupt("Go on?")

    inner = StateGraph(MessagesState).add_sequence([reply, ask]).add_edge(START, "reply")
    graph = one_node(inner.compile())
    if kind == "task":
        graph = one_node(lambda _: [task(reply)().result(), ask()][0])
    found = await usages(graph, {"input": {"messages": "Hi"}}, {"command": {"resume": "yes"}})
    assert len(provider.counted) == 1
    assert found == [as_usage(provider.counted), as_usage([])]


async def test_equal_messages_from_one_node_each_count():
    usage = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}
    graph = one_node(lambda _: {"messages": [AIMessage("OK", usage_metadata=usage) for _ in "ab"]})
    found = await usages(graph, *[{"input": {"messages": "Hi"}}] * 2)
    assert found == [as_usage([("unknown", 6, 4)])] * 2
