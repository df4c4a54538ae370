"""A run's time limit and its token budget."""

import asyncio
import operator
import time
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from typing_extensions import TypedDict

from stepgraph.checkpoint import open_saver
from stepgraph.func import entrypoint, task
from stepgraph.graph import END, START, StateGraph
from stepgraph.server.access import Access
from stepgraph.server.models import RunCreate
from stepgraph.server.runs import following, intake
from stepgraph.types import Command, interrupt, sleep
from tests.cli.harness import spawn
from tests.server import test_recovery
from tests.server.harness import APP, Server, refused
from tests.server.local import serving

BRIEFLY = {"run_timeout": 1}


def test_a_run_that_times_out_leaves_its_thread_able_to_go_on(client, thread, folder):
    client.runs.wait(thread, "held", input={"folder": str(folder.path)})
    answer = {"command": {"resume": "yes"}, "config": BRIEFLY, "raise_error": False}
    assert client.runs.wait(thread, "held", **answer)["__error__"]["error"] == "RunTimeout"
    assert len(client.runs.list(thread, status="timeout")) == 1
    assert client.threads.get(thread)["status"] == "interrupted"
    folder.open()
    assert client.runs.wait(thread, "held", command={"resume": "no"})["paid"] == "no"


def test_a_sync_node_that_outlasts_the_limit_does_not_run_again(client, thread, folder):
    client.runs.wait(thread, "payment", input={"folder": str(folder.path)})
    client.runs.wait(
        thread, "payment", command={"resume": "yes"}, config=BRIEFLY, raise_error=False
    )
    assert client.runs.list(thread)[0]["status"] == "timeout"
    folder.open()
    assert client.runs.wait(thread, "payment")["paid"] == "yes"
    assert folder.effects == ["paying"]


@pytest.mark.parametrize(
    "limit", [{"run_timeout": 0}, {"run_timeout": "soon"}, {"token_budget": -1}]
)
def test_a_senseless_limit_is_refused(client, thread, limit):
    with refused(422, *limit):
        client.runs.create(thread, "echo", input={"text": "a"}, config=limit)


def test_the_agent_servers_variable_sets_the_timeout(tmp_path, folder):
    server = Server("serve", "--db", tmp_path / "a.db", env={"BG_JOB_TIMEOUT_SECS": "0.3"})
    with server, server.client() as client:
        given = folder.steps("a", 1, hold=0)
        output = client.runs.wait(None, "steps", input=given, raise_error=False)
        assert "0.3 seconds" in output["__error__"]["message"]
    failed = spawn("serve", "--port", 0, cwd=APP, env=server.env | {"BG_JOB_TIMEOUT_SECS": "1h"})
    assert failed.status == 1 and "BG_JOB_TIMEOUT_SECS must be" in failed.err


class State(TypedDict, total=False):
    replies: Annotated[list, operator.add]
    paid: str


def reply():
    return AIMessage("", usage_metadata={"input_tokens": 7, "output_tokens": 3, "total_tokens": 10})


def looping(node, *names):
    builder = StateGraph(State)
    for name in names:
        builder.add_node(name, node).add_edge(START, name).add_edge(name, name)
    return builder.compile()


def around(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


async def run(http, **body):
    """Return the run's record, and the questions that are open after it."""
    body = {"assistant_id": "g", "if_not_exists": "create", **body}
    assert (await http.post("/threads/t/runs/stream", json=body)).status_code == 200
    [record] = (await http.get("/threads/t/runs?limit=1")).json()
    return record, (await http.get("/threads/t/state")).json()["interrupts"]


@pytest.mark.parametrize(("of_server", "of_run"), [(0.2, 3600), (3600, 0.2)])
async def test_the_lower_timeout_stops_even_a_subgraph_in_sync_code(of_server, of_run):
    steps = []
    inner = looping(lambda _: steps.append(time.sleep(0.01)), "work")
    graph = around(outer=lambda state: inner.invoke(state, {"recursion_limit": 3000}))
    async with serving(graphs={"g": graph}, run_timeout=of_server) as http:
        record, _ = await run(http, input={}, config={"run_timeout": of_run})
        assert record["status"] == "timeout"
        count = None
        while count != (count := len(steps)):
            await asyncio.sleep(0.1)
        assert count < 100


def spend(state):
    return {"replies": [reply()]}


@entrypoint()
def functional(_):
    while True:
        task(reply)().result()


LOOPS = {
    "root": looping(spend, "a"),
    "parallel": looping(spend, "a", "b"),
    "subgraph": around(inner=looping(spend, "a")),
    "subgraphs": around(x=around(y=looping(spend, "a")), z=looping(spend, "a")),
    "tasks": functional,
}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("name", LOOPS)
async def test_a_loop_pauses_at_its_budget_and_asks_once(name, durability):
    options = {"durability": durability, "stream_mode": ["updates", "debug"]}
    async with serving(graphs={"g": LOOPS[name]}) as http:
        given, ids = {"input": {}, "config": {"token_budget": 35}}, set()
        for _ in range(3):
            record, [question] = await run(http, **given, **options)
            assert record["status"] == "success"
            assert question["value"]["token_budget"] == 35
            # A node that runs beside the one that reaches the budget still finishes.
            assert record["usage"]["total_tokens"] in (40, 50 if name == "subgraphs" else 40)
            ids.add(question["id"])
            given = {"command": {"resume": True}}
        assert len(ids) == 3

        record, still_open = await run(http, **options)
        assert (record["usage"]["total_tokens"], still_open) == (0, [question])
        record, still_open = await run(http, command={"resume": "perhaps"}, **options)
        assert (record["status"], still_open) == ("error", [question])
        record, still_open = await run(http, command={"resume": False}, **options)
        assert (record["status"], record["usage"]["total_tokens"], still_open) == ("success", 0, [])
        record, [_] = await run(http, config={"token_budget": 5}, **options)
        assert record["usage"]["total_tokens"] in (10, 20)


async def test_an_answer_by_the_thread_protocol_keeps_the_limits_of_the_run_that_asked():
    graph = StateGraph(State).add_node("ask", lambda _: {"paid": interrupt("Pay?")})
    graph.add_node(spend).add_edge(START, "ask").add_edge("ask", "spend").add_edge("spend", "spend")
    limits = {"token_budget": 25, "run_timeout": 3600, "recursion_limit": 20}
    async with serving(graphs={"g": graph}) as http:
        _, [question] = await run(http, input={}, config=limits)
        params = {"interrupt_id": question["id"], "response": "yes"}
        body = {"id": 1, "method": "input.respond", "params": params}
        run_id = (await http.post("/threads/t/commands", json=body)).json()["result"]["run_id"]
        await http.get(f"/threads/t/runs/{run_id}/join")
        record = (await http.get(f"/threads/t/runs/{run_id}")).json()
    assert record["usage"]["total_tokens"] == 30
    assert record["kwargs"]["config"].items() >= limits.items()


async def test_a_run_cannot_raise_the_servers_budget():
    async with serving(graphs={"g": LOOPS["root"]}, token_budget=20) as http:
        record, [_] = await run(http, input={}, config={"token_budget": 1000})
        assert record["usage"]["total_tokens"] == 20


async def test_a_crash_after_any_write_changes_neither_the_question_nor_a_no(tmp_path):
    graph, copies, runs = LOOPS["subgraph"], [], []
    async with test_recovery.serving(graph, ":memory:") as server:
        test_recovery.copy_after_each_write(server.sql.database, copies)
        for given, asks in ({"input": {}}, 1), ({"command": {"resume": False}}, 0), ({}, 1):
            options = {"config": {"token_budget": 10}, "if_not_exists": "create"}
            request = RunCreate(assistant_id="g", **options, **given)
            run_id = (await intake.accept(Access(server, None), "t", request)).run_id
            await test_recovery.ending(server, run_id)
            runs.append((run_id, [*copies], asks))
            copies.clear()
    for run_id, stored, asks in runs:
        paths = [tmp_path / f"{run_id}-{number}.db" for number in range(len(stored))]
        for db, copy in zip(paths, stored, strict=True):
            db.write_bytes(copy)
        under_way = [db for db in paths if test_recovery.is_under_way(db, run_id)]
        assert under_way
        for db in under_way:
            async with test_recovery.serving(graph, db) as server:
                _, state = await test_recovery.ending(server, run_id)
                record = await following.until_ended(server, run_id)
            assert (len(state.interrupts), record.tokens) == (asks, 10 * asks), db.name


def spending_thrice():
    async def slowly(state):
        await asyncio.sleep(0.05)
        return spend(state)

    builder = StateGraph(State).add_sequence([(name, slowly) for name in "abc"])
    return builder.add_edge(START, "a").compile()


async def test_a_branch_that_runs_ahead_never_leaves_a_pause_without_a_question():
    builder = StateGraph(State).add_node("slow", spending_thrice()).add_edge(START, "slow")
    builder.add_sequence([(name, spend) for name in "xyz"]).add_edge(START, "x")
    async with serving(graphs={"g": builder.compile(run_ahead=True)}, token_budget=20) as http:
        record, questions = await run(http, input={})
        assert len(questions) == 1
        used = record["usage"]["total_tokens"]
        while questions:
            record, questions = await run(http, command={"resume": True})
            used += record["usage"]["total_tokens"]
        state = (await http.get("/threads/t/state")).json()
        assert (state["next"], len(state["values"]["replies"]), used) == ([], 6, 60)


async def test_a_wait_keeps_its_time_when_the_budget_stops_its_node():
    has_begun, has_spent = asyncio.Event(), asyncio.Event()

    async def nap(state):
        has_begun.set()
        sleep(3600)

    async def late(state):
        if has_begun.is_set():  # In the second run, it comes after the budget is used up.
            await has_spent.wait()
        return await around(nap=nap).ainvoke(state)

    async def work(state):
        await has_begun.wait()
        try:
            return await spending_thrice().ainvoke(state)
        finally:
            has_spent.set()

    graph = around(late=late, work=work)
    async with serving(graphs={"g": graph}, token_budget=10) as http:
        _, [wait, first] = await run(http, input={})
        has_spent.clear()
        _, [same_wait, second] = await run(http, command={"resume": True})
        assert wait["due"] and same_wait == wait
        assert first["id"] != second["id"]


def pay(state):
    return {"paid": interrupt("Pay?")}


async def test_an_answer_to_another_question_waits_for_the_budgets():
    async with serving(graphs={"g": around(pay=pay, b=spending_thrice())}, token_budget=20) as http:
        _, [payment, budget] = await run(http, input={})
        record, still_open = await run(http, command={"resume": {payment["id"]: "yes"}})
        assert (record["usage"]["total_tokens"], still_open) == (0, [budget])
        await run(http, command={"resume": True})
        values = (await http.get("/threads/t/state")).json()["values"]
        assert (values["paid"], len(values["replies"])) == ("yes", 3)


async def test_a_yes_to_the_budget_approves_nothing_else_even_in_the_library(tmp_path):
    builder = StateGraph(State).add_sequence([spend, pay]).add_edge(START, "spend")
    builder.add_edge("pay", END)
    async with serving(graphs={"g": builder}, db=tmp_path / "a.db", token_budget=10) as http:
        await run(http, input={})
    with open_saver(tmp_path / "a.db") as saver:
        thread = {"configurable": {"thread_id": "t"}}
        output = builder.compile(saver).invoke(Command(resume=True), thread)
    assert [each.value for each in output["__interrupt__"]] == ["Pay?"]
