"""What is saved comes back, finished work is not repeated, and of two rivals one loses."""

import asyncio
import enum
import operator
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.memory import InMemorySaver, MemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepgraph.errors import ThreadConflictError
from stepgraph.types import Command, Overwrite, interrupt
from tests.graph.kit import PATIENCE, THREAD, Counted, asks, chain, fan, only, saved, says


class Order(BaseModel):
    class Stage(enum.StrEnum):
        OPEN = "open"

    stage: Stage
    parts: tuple["Order", ...] = ()


def test_values_come_back_exactly_from_state_questions_and_answers(any_saver):
    value = [
        {(0, 1): (2, {3}), 4: range(5)},
        [defaultdict(list, a=[1]), Counter("aab"), OrderedDict(b=1, a=2), deque([1], maxlen=2)],
        [2**80, Decimal("1.50"), 1j, "nul \0 and half an emoji \ud83d", b"\xff"],
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo")),
        Order(stage="open", parts=[Order(stage="open")]),
    ]
    builder = only(lambda state: {"log": [interrupt(state["value"]), interrupt("again")]})
    graph = builder.compile(checkpointer=any_saver)
    graph.invoke({"value": value}, THREAD)
    question = graph.get_state(THREAD).interrupts[0].value
    graph.invoke(Command(resume=value), THREAD)
    graph.invoke(Command(resume=1), THREAD)
    stored = graph.get_state(THREAD).values
    assert repr([question, stored["value"], stored["log"][0]]) == repr([value] * 3)


def test_threads_are_apart_and_can_be_deleted(run, any_saver):
    graph, other = chain("a").compile(any_saver), {"configurable": {"thread_id": 7}}
    run(graph, {"log": [1]})
    assert run(graph, {"log": [2]}, other) == {"log": [2, "a"]}
    assert run(graph, {"log": [3]}) == {"log": [1, "a", 3, "a"]}
    run.call(any_saver, "delete_thread", "t")
    assert (run.history(graph), len(run.history(graph, other))) == ([], 3)


def test_a_pause_outlives_its_saver_and_its_graph(run, tmp_path):
    def graph_on(saver):
        return chain("a", child=chain(ask=asks("q")).compile()).compile(saver)

    with SqliteSaver.from_conn_string(str(tmp_path / "t.db")) as saver:
        run(graph_on(saver), {})
    saver = SqliteSaver.from_conn_string(str(tmp_path / "t.db"))  # `with` is optional
    assert run(graph_on(saver), Command(resume=1)) == {"log": ["a", "a", "q=1"]}
    saver.close()


async def test_the_older_and_async_names_are_savers_with_both_kinds_of_method():
    async with AsyncSqliteSaver.from_conn_string(":memory:") as sqlite:
        for saver in (sqlite, MemorySaver()):
            graph = chain("a").compile(saver)
            assert await graph.ainvoke({}, THREAD) == graph.get_state(THREAD).values


def test_a_pruned_thread_goes_on(run):
    graph = saved(chain("a", ask=asks("q")))
    run(graph, {})
    run.call(graph.checkpointer, "prune", ["t"], strategy="keep_latest")
    assert len(run.history(graph)) == 1
    assert run(graph, Command(resume=1)) == {"log": ["a", "q=1"]}


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_changes_made_in_place_never_reach_the_past(run, durability):
    def bump(state):
        state["value"][0]["n"] += 1
        return {"value": state["value"]}

    graph = saved(chain(a=bump, b=bump))
    out = run(graph, {"value": [{"n": 0}]}, durability=durability)
    out["value"][0]["n"] = run.state(graph).values["value"][0]["n"] = "tampered"
    history = run.history(graph)
    assert [each.values["value"] for each in history[:3]] == [[{"n": n}] for n in (2, 1, 0)]
    assert [each.tasks[0].result["value"] for each in history[1:3]] == [[{"n": 2}], [{"n": 1}]]


@pytest.mark.parametrize(
    ("durability", "stored", "checkpoints"), [(None, ["a"], 4), ("exit", None, 1)]
)
def test_by_default_a_step_is_stored_before_the_next_begins(run, durability, stored, checkpoints):
    seen = []

    def peek(state):
        found = graph.checkpointer.get(THREAD)
        seen.append(found and found["channel_values"]["log"])

    graph = saved(chain("a", peek=peek))
    run(graph, {}, durability=durability)
    assert (seen, len(run.history(graph))) == ([stored], checkpoints)


@pytest.mark.parametrize("make_saver", [InMemorySaver, lambda: SqliteSaver(":memory:")])
def test_on_exit_a_subgraphs_memory_is_not_stored_before_its_caller(run, make_saver):
    stored, diary = [], chain("entry").compile(checkpointer=True)

    def write(state):
        stored.append(len(list(saver.list(THREAD))))
        return {"value": diary.invoke({"log": ["x" * 200]})["log"]}

    builder = chain(write=write)
    builder.add_conditional_edges("write", lambda s: "write" if len(s["value"]) % 6 else "__end__")
    with make_saver() as saver:
        graph = builder.compile(checkpointer=saver)
        for calls in (3, 6):
            assert run(graph, {}, durability="exit")["value"] == ["x" * 200, "entry"] * calls
    assert stored == [0, 0, 0, 4, 4, 4]


def test_after_a_failure_only_the_failed_node_runs_again(run, durability):
    before, sibling, failing = Counted("before"), Counted("sibling"), Counted("x", OSError("down"))
    builder = chain(before=before, a_sibling=sibling)
    graph = saved(builder.add_node("failing", failing).add_edge("before", "failing"))
    with pytest.raises(OSError, match="down"):
        run(graph, {}, {**THREAD, "max_concurrency": 1}, durability=durability)
    snapshot = run.state(graph)
    assert (snapshot.next, snapshot.tasks[1].error) == (("failing",), "OSError('down')")
    assert run(graph, None) == {"log": ["before", "sibling", "x"]}
    assert (before.calls, sibling.calls, failing.calls) == (1, 1, 2)


def test_ctrl_c_leaves_a_thread_that_goes_on(durability):
    first = Counted("a")
    graph = saved(chain(a=first, b=Counted("b", KeyboardInterrupt())))
    with pytest.raises(KeyboardInterrupt):
        graph.invoke({}, THREAD, durability=durability)
    assert (graph.invoke(None, THREAD), first.calls) == ({"log": ["a", "b"]}, 1)


async def test_a_cancelled_run_keeps_what_had_finished(durability):
    quick, may_finish, is_reported = Counted("quick"), asyncio.Event(), asyncio.Event()

    async def slow(state):
        await may_finish.wait()
        return {"log": ["slow"]}

    async def read():
        async for _ in graph.astream({}, THREAD, durability=durability):
            is_reported.set()

    graph = saved(fan(quick=quick, slow=slow))
    reading = asyncio.create_task(read())
    await is_reported.wait()
    reading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await reading
    may_finish.set()
    assert (await graph.ainvoke(None, THREAD), quick.calls) == ({"log": ["quick", "slow"]}, 1)


def test_continuing_a_finished_thread_runs_nothing(run):
    node = Counted("a")
    graph = saved(only(node))
    assert run(graph, {}) == run(graph, None) == {"log": ["a"]}
    assert node.calls == 1


def test_a_repeated_run_id_continues_and_does_not_start_again(run):
    graph = saved(chain("a", b=Counted("b", OSError("down"))))
    config = {**THREAD, "metadata": {"run_id": "r1"}}
    with pytest.raises(OSError, match="down"):
        run(graph, {"log": ["in"]}, config)
    assert run(graph, {"log": ["in"]}, config) == {"log": ["in", "a", "b"]}


def elsewhere(call, *args):
    """Call from another thread, so outside any node."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *args).result(PATIENCE)


RIVALS = {
    "another run": lambda graph: elsewhere(graph.invoke, {"log": ["rival"]}, THREAD),
    "an edit": lambda graph: elsewhere(graph.update_state, THREAD, {"log": ["rival"]}),
    "a run inside the node": lambda graph: graph.invoke({"log": ["rival"]}, THREAD),
}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("rival", RIVALS)
def test_the_run_that_is_overtaken_raises_and_the_rivals_write_stands(run, rival, durability):
    waiting = [RIVALS[rival]]

    def node(state):
        if waiting:
            waiting.pop()(graph)
            return {"log": ["lost"]}
        return None

    graph = saved(only(node))
    with pytest.raises(ThreadConflictError, match="'t'") as refusal:
        run(graph, {}, durability=durability)
    assert refusal.value.thread_id == "t"
    assert run.state(graph).values == {"log": ["rival"]}


@pytest.mark.parametrize("pause", ["interrupt", "breakpoint"])
def test_of_two_continuations_at_once_only_one_acts(any_saver, pause):
    acted, refused = [], threading.Event()

    def act(state):
        acted.append(pause == "interrupt" and interrupt("q"))
        assert refused.wait(PATIENCE)

    def go_on(_):
        try:
            graph.invoke(Command(resume="yes") if pause == "interrupt" else None, THREAD)
        except ThreadConflictError:
            refused.set()

    graph = only(act).compile(any_saver, interrupt_before=["node"] * (pause == "breakpoint"))
    graph.invoke({}, THREAD)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(go_on, range(2)))
    assert len(acted) == 1


def test_an_abandoned_stream_blocks_nobody():
    graph = saved(chain("a", "b"))
    abandoned = graph.stream({}, THREAD)
    next(abandoned)
    assert graph.invoke(None, THREAD) == {"log": ["a", "b"]}
    abandoned.close()
    assert graph.get_state(THREAD)[:2] == ({"log": ["a", "b"]}, ())


def test_a_subclass_that_overrides_put_sees_every_checkpoint_whole(run):
    seen = []

    class Watching(InMemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            seen.append(checkpoint["channel_values"].get("log"))
            return super().put(config, checkpoint, metadata, new_versions)

    run(chain("a", "b").compile(Watching()), {"log": ["in"]})
    assert seen == [None, ["in"], ["in", "a"], ["in", "a", "b"]]


def test_a_delta_channel_keeps_its_branches_apart_on_every_saver(any_saver):
    batches = []

    def fold(current, writes):
        batches.append(len(writes))
        return "".join([current or "", *writes])

    class State(TypedDict):
        log: Annotated[str, DeltaChannel(fold, snapshot_frequency=2)]

    builder = fan(a=lambda state: {"log": "a"}, b=lambda state: {"log": "b"}, schema=State)
    graph = builder.compile(any_saver)

    def turn(word, config=THREAD):
        graph.invoke({"log": word}, config)
        return graph.get_state(THREAD).config

    base = turn("1")
    assert batches == [1, 2]
    tips = [turn("2"), turn("3", base), graph.update_state(base, {"log": "4"}, as_node="a")]
    tips.append(turn(Overwrite("5")))
    logs = [graph.get_state(config).values["log"] for config in (base, *tips)]
    assert logs == ["1ab", "1ab2ab", "1ab3ab", "1ab4", "5ab"]


def test_a_step_touches_only_the_keys_that_changed(run):
    merges = Counter()

    def counted(key):
        return lambda old, new: merges.update([key]) or operator.add(old, new)

    keys = {key: Annotated[list, counted(key)] for key in ("log", "idle")}
    graph = saved(chain(a=says("a"), b=says("b"), schema=TypedDict("State", keys)))
    run(graph, {"idle": [1]})
    run.history(graph)
    assert merges == {"idle": 1, "log": 2}
