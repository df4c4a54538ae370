"""What every saver does, whatever its database: reading, writing and the conflict rule."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph.checkpoint.base import empty_checkpoint
from stepgraph.constants import ERROR, INTERRUPT
from stepgraph.errors import ThreadConflictError, UnsavableValueError
from tests.checkpoint.driver import EMPTY, Run, config, values_of

TEXT = "long enough for a segment of its own " * 4


def ids(found):
    return [each.checkpoint["id"] for each in found]


def test_a_plain_put_comes_back_whole(saver):
    first = empty_checkpoint() | {
        "channel_values": {"pair": (1, 2), "log": [TEXT], "none": None},
        "channel_versions": {"pair": "0001.5", "log": 2},
        "versions_seen": {"node": {"pair": "0001.5"}},
        "ts": "2020-01-01T00:00:00+00:00",
    }
    at = saver.put(config(), first, {"step": 1, "tags": ("a",)}, {})
    second = empty_checkpoint() | {"channel_values": {"log": [TEXT, "more"]}}
    saver.put(at, second, {"step": 2}, {})
    saver.put_writes(at, [("log", ["first"]), (ERROR, "first")], "task", "path")
    saver.put_writes(at, [("log", ["second"]), (ERROR, "second")], "task", "path")

    latest, earlier = saver.list(config())
    assert (latest.checkpoint, latest.parent_config, latest.pending_writes) == (second, at, [])
    assert (earlier.checkpoint, earlier.metadata) == (first, {"step": 1, "tags": ("a",)})
    assert earlier.pending_writes == [("task", ERROR, "second"), ("task", "log", ["first"])]
    assert saver.get_tuple(at) == earlier
    assert saver.get_tuple(config("t", "unknown")) is saver.get_tuple(config("other")) is None


def test_replacing_a_checkpoint_leaves_those_built_on_it_as_they_were(saver):
    run = Run(saver)
    first, second = run.step(a=TEXT, b=1), run.step(b=2)
    replacement = saver.get(config("t", first)) | {"channel_values": {"a": "other"}}
    saver.put(config(), replacement, {"step": -1}, {})
    assert values_of(saver, "t", first) == {"a": "other"}
    assert values_of(saver, "t", second) == values_of(saver) == {"a": TEXT, "b": 2}


async def test_history_is_newest_first_and_can_be_narrowed(saver):
    run, other = Run(saver), Run(saver, "other")
    made = [run.add(n=n) for n in range(40)][::-1]
    inner = run.child("sub:1").add(n=0)
    run.end()
    other.step(n=0)
    assert ids(saver.list(config())) == made
    assert ids([each async for each in saver.alist(config())]) == made
    assert ids(saver.list(config(), before=config("t", made[4]), limit=20)) == made[5:25]
    assert ids(saver.list(config(), filter={"step": 2}, limit=1)) == [made[-4]]
    assert ids(saver.list(config("t", made[7]))) == [made[7]]
    assert ids(saver.list({"configurable": {"thread_id": "t"}}, limit=2)) == [inner, made[0]]
    assert ids(saver.list(None)) == [other.id, inner, *made]
    assert ids(saver.list(config(), limit=0)) == []
    headers = await saver.alist_headers(config(), limit=2)
    assert [(each.id, each.parent_id) for each in headers] == [(*made[:2],), (*made[1:3],)]
    assert headers[0].created_at == saver.get(config())["ts"]


def test_tasks_keep_their_node_duration_error_and_writes(saver):
    run = Run(saver)
    run.step(n=0)
    run.task((ERROR, "boom"), id="b", node="pay", duration=1.0)
    run.task(("n", 1), ("log", [TEXT]), id="b", node="pay", duration=2.0)
    run.task((INTERRUPT, ["sure?"]), id="c", node="ask", duration=3.0)
    run.end("paused")
    assert [(t.id, t.node, t.duration, t.error, t.writes) for t in saver.get_tasks(config())] == [
        ("c", "ask", 3.0, None, [(INTERRUPT, ["sure?"])]),
        ("b", "pay", 2.0, "boom", [("n", 1), ("log", [TEXT])]),
    ]


def test_updated_channels_and_paths_come_back_whether_usual_or_not(saver):
    run, paths = Run(saver), ["~__pregel_pull, node", "~__pregel_pull, other"]
    changes = [{"a": 0}, {"a": 1, "b": 1}, {"b": 2, "a": 2}, {}, {"a": EMPTY}, {"b": 3}]
    for each in changes:
        run.step(**each)
    for path in paths:
        run.task(("a", 1), path=path)
    run.end()
    assert [task.path for task in saver.get_tasks(config())] == paths
    for keep in (6, 1):
        saver.prune(["t"], keep=keep)
        updated = [found.checkpoint["updated_channels"] for found in saver.list(config())]
        assert updated == [[*each] for each in changes[::-1][:keep]]


def test_nothing_mutable_is_shared_with_a_caller(saver):
    run, log = Run(saver), [{"text": TEXT}]
    first = run.add(log=log)
    log[0]["text"] = "changed before the flush"
    run.end()
    Run(saver).values["log"][0]["text"] = "changed by a run"
    values_of(saver)["log"][0]["text"] = "changed by a reader"
    assert Run(saver).values == values_of(saver, "t", first) == {"log": [{"text": TEXT}]}


def test_an_unsavable_value_is_named_and_the_thread_goes_on(saver):
    run, cycle = Run(saver), []
    cycle.append({"again": cycle})
    run.step(log=[TEXT])
    with pytest.raises(UnsavableValueError, match=r"Key 'log'.*value\[1\].*node 'tools'"):
        run.task(("log", [TEXT, print]), node="tools")
    with pytest.raises(UnsavableValueError, match=r"Key 'log'.*contains itself"):
        run.add(fine=1, log=cycle)
    run.step(log=[TEXT, "next"])
    assert (values_of(saver), saver.verify()) == ({"log": [TEXT, "next"]}, [])


def test_any_text_can_be_a_name(saver):
    names = ["T", "t", "t ", "", "'; DROP TABLE x; --", "%s ? @ {} $1 *", "head:t", "线程 🧵"]
    for name in names:
        run = Run(saver, name, run_id=name)
        run.step(**{name: name})
        run.child(f"{name}:1").step(n=1)
    saver.delete_for_runs(["t"])
    for name in {*names} - {"t"}:
        assert values_of(saver, name) == {name: name}
        assert values_of(saver, name, None, f"{name}:1") == {"n": 1}
    assert saver.get_tuple(config("t")) is None
    assert [each.thread_id for each in saver.list_threads(newest_first=False)] == names


@pytest.mark.parametrize("is_new", [True, False], ids=["new thread", "stored thread"])
def test_of_two_runs_the_second_to_write_loses_and_stores_nothing(reopen, is_new):
    if not is_new:
        Run(reopen()).step(by="start")
    winner, loser = Run(reopen()), Run(saver := reopen())
    winner.step(by="winner")
    for _ in range(2):
        with pytest.raises(ThreadConflictError, match="Thread 't' was changed by another run"):
            loser.step(by="loser")
    assert "loser" not in repr(list(saver.list(None)))
    assert Run(saver).values == {"by": "winner"}


def test_a_claim_defeats_a_rivals_claim_tasks_and_subgraphs(saver):
    Run(saver).step(n=0)
    winner, claimant, worker, caller = (Run(saver) for _ in range(4))
    winner.journal.claim()
    winner.journal.flush()
    claimant.journal.claim()
    worker.task(("n", 1))
    caller.child("sub:1").add(n=1)
    for rival in (claimant, worker, caller):
        with pytest.raises(ThreadConflictError):
            rival.journal.flush()
    assert [each.pending_writes for each in saver.list(None)] == [[]]


def test_a_branch_takes_the_head_from_a_running_call(saver):
    running = Run(saver)
    first, _ = running.step(n=0), running.step(n=1)
    branch = Run(saver, "t", first)
    running.step(n=2)
    branch.step(n=10)
    with pytest.raises(ThreadConflictError):
        running.step(n=3)
    assert values_of(saver) == {"n": 10}


def test_one_runs_tasks_and_subgraphs_never_conflict(saver):
    run = Run(saver)
    run.step(n=0)

    def work(number):
        run.child(f"sub:{number}").step(n=number)
        run.task(("n", number), path=f"{number:02}")
        run.journal.flush()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))
    assert [value for *_, value in saver.get_tuple(config()).pending_writes] == [*range(16)]
    assert len(saver.list_headers(None)) == 17


async def test_many_async_runs_at_once_each_win_or_lose_alone(saver):
    rivals = [[Run(saver, str(number)) for _ in "ab"] for number in range(20)]
    for pair in rivals:
        for run, name in zip(pair, "ab", strict=True):
            run.add(by=name)
    flushes = (run.journal.aflush() for pair in rivals for run in pair)
    errors = await asyncio.gather(*flushes, return_exceptions=True)
    for number in range(20):
        outcome = dict(zip("ab", errors[2 * number :], strict=False))
        assert outcome.pop(values_of(saver, str(number))["by"]) is None
        assert [type(error) for error in outcome.values()] == [ThreadConflictError]


def test_a_flush_in_the_background_reports_its_failure_to_the_next(saver):
    run = Run(saver)
    run.step(n=0)
    saver.delete_thread("t")
    run.add(n=1)
    run.journal.flush_later()
    with pytest.raises(ThreadConflictError, match="pruned or deleted"):
        run.journal.flush()
    assert saver.list_threads() == []
