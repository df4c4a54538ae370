"""Listing, copying, deleting, pruning and verifying threads."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.base import empty_checkpoint
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import CorruptDataError, ThreadConflictError
from tests.checkpoint import raw
from tests.checkpoint.driver import Run, config, values_of


def names(threads):
    return "".join(each.thread_id for each in threads)


def history(saver, thread_id="t"):
    found = saver.list({"configurable": {"thread_id": thread_id}})
    return [(each.checkpoint, each.metadata, each.pending_writes) for each in found]


def rewrite_documents(saver, count, thread_id="t"):
    """Replace a document at each step, beside a log that only grows."""
    run = Run(saver, thread_id)
    for number in range(count):
        log = [*run.values.get("log", []), f"entry {number} " * 20]
        run.add(document=f"draft {number} {os.urandom(5000).hex()}", log=log)
    run.end()


async def test_threads_are_listed_by_status_and_metadata_in_pages(saver):
    before = datetime.now(UTC)
    for name, status in zip("abcdef", ["paused", "failed", "finished"] * 2, strict=True):
        run = Run(saver, name, user="ada" if name < "e" else "bob", tags=["left out"])
        run.step(n=0)
        run.end(status)
    later = Run(saver, "a", plan="pro")
    later.step(n=1)
    later.end("running")

    assert names(await saver.alist_threads()) == "fedcba"
    assert names(saver.list_threads(status="paused")) == "d"
    assert names(saver.list_threads(status="failed", metadata={"user": "ada"})) == "b"
    assert names(saver.list_threads(metadata={"user": "ada"}, limit=2, offset=1)) == "cb"
    for newest_first, expected in [(True, "dcb"), (False, "cde")]:
        cursor = saver.list_threads(limit=2, newest_first=newest_first)[-1].cursor
        page = saver.list_threads(limit=3, cursor=cursor, newest_first=newest_first)
        assert names(page) == expected
    info = saver.get_thread("a")
    assert (info.status, info.checkpoint_id) == ("running", later.id)
    assert info.metadata == {"user": "ada", "plan": "pro"}
    assert before <= info.created_at < info.updated_at <= datetime.now(UTC)
    assert saver.get_thread("z") is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda saver: saver.list_threads(status="done"), "one of running, paused"),
        (lambda saver: saver.list_threads(cursor="page 2"), "not the cursor"),
        (lambda saver: saver.list_threads(limit=-1), "negative"),
        (lambda saver: saver.prune("abc"), r"pass \['abc'\]"),
        (lambda saver: saver.prune(["t"], keep=0), "at least 1"),
        (lambda saver: saver.prune(["t"], strategy="all"), "'keep_latest' or 'delete'"),
        (lambda saver: saver.get_tuple({}), "names no thread"),
        (lambda saver: saver.put_writes(config(), [], "task"), "checkpoint_id"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(InMemorySaver())


async def test_a_copy_has_the_whole_history_and_a_life_of_its_own(saver):
    rewrite_documents(saver, 3)
    run = Run(saver)
    run.task(("log", ["pending"]))
    run.child("sub:1").add(n=1)
    run.end("paused")
    original = history(saver)
    await saver.acopy_thread("t", "copy")
    with pytest.raises(ValueError, match="'copy' exists already"):
        saver.copy_thread("t", "copy")
    await saver.adelete_thread("t")
    assert (history(saver, "copy"), history(saver)) == (original, [])
    assert saver.get_thread("copy").status == "paused"


def test_deleting_a_runs_checkpoints_keeps_those_built_on_them(saver):
    for run_id in ("first", "second", "third"):
        run = Run(saver, run_id=run_id)
        for _ in range(2):
            run.step(log=[*run.values.get("log", []), run_id * 30])
    before = history(saver)
    saver.delete_for_runs(["second", "unknown"])
    assert history(saver) == before[:2] + before[4:]
    saver.delete_for_runs(["third"])
    assert Run(saver).values == {"log": ["first" * 30] * 2}


def test_pruning_keeps_a_pause_inside_a_subgraph_and_drops_finished_calls(saver):
    run = Run(saver)
    for call in ("sub:finished", "sub:paused"):
        run.add(n=0)
        child = run.child(call)
        child.add(n=1)
        child.add(n=2)
    child.task(("__interrupt__", ["sure?"]))
    run.end("paused")
    before = history(saver)
    assert saver.prune(None) == 4
    assert history(saver) == [before[0], before[2]]
    assert saver.get_thread("t").status == "paused"


def test_pruning_by_age(saver):
    at = config()
    for days in (30, 20, 1, 0):
        made = datetime.now(UTC) - timedelta(days=days)
        at = saver.put(at, empty_checkpoint() | {"ts": made.isoformat()}, {"days": days}, {})
    assert saver.prune(None, older_than=timedelta(days=25), keep=4) == 0
    assert saver.prune(None, older_than=timedelta(days=7)) == 2
    assert [metadata["days"] for _, metadata, _ in history(saver)] == [0, 1]
    assert saver.prune(None, strategy="delete", older_than=timedelta(days=7)) == 0
    assert saver.prune(None, strategy="delete", older_than=timedelta(0)) == 1
    assert saver.list_threads() == []


def test_a_running_thread_is_pruned_only_if_it_is_named(saver):
    run = Run(saver)
    run.add(n=0)
    run.add(n=1)
    run.end("running")
    assert saver.prune(None) == 0
    run.step(n=2)
    assert saver.prune(["t"]) == 2
    with pytest.raises(ThreadConflictError, match="pruned or deleted"):
        run.step(n=3)
    assert values_of(saver) == {"n": 2}


@pytest.mark.parametrize("before", ["tasks", "checkpoints", "segments"])
def test_a_prune_in_the_middle_of_a_read_hides_nothing(reopen, before):
    reader, run = reopen(), Run(pruner := reopen())
    run.step(text="old " * 50)
    run.step(text="new " * 50)
    run.task(("n", 1), id="task")
    run.end("paused")
    storage, pruned = reader._storage, []

    def prune_first(*arguments):
        delattr(storage, before)
        pruned.append(pruner.prune(["t"]))
        return getattr(storage, before)(*arguments)

    setattr(storage, before, prune_first)
    found = reader.get_tuple(config())
    assert (pruned, found.pending_writes) == ([1], [("task", "n", 1)])
    assert found.checkpoint["channel_values"] == {"text": "new " * 50}


def test_a_reader_goes_on_through_a_prune(saver):
    rewrite_documents(saver, 30)
    before, reading = history(saver), saver.list(config())
    seen = [next(reading).checkpoint]
    saver.prune(["t"], keep=20)
    assert seen + [each.checkpoint for each in reading] == [each[0] for each in before[:20]]


def test_pruning_and_deleting_free_the_space(url):
    with open_saver(url) as saver:
        rewrite_documents(saver, 30)
        before, size = history(saver), len(raw.everything(url))
        assert saver.prune(["t"], keep=2) == 28
        saver.vacuum()
        assert history(saver) == before[:2]
        assert b"draft 27" not in raw.everything(url)
        assert len(raw.everything(url)) < size / 8
        assert "://" in url or os.path.getsize(url) < size / 2
        saver.delete_thread("t")
        assert raw.everything(url) == b""


DAMAGE = {
    "changed": lambda body: body.replace(b"1000", b"9000"),
    "cut short": lambda body: body[:-1],
    "missing": lambda body: None,
}


def test_damage_is_detected_and_verify_names_each_damaged_thread(url):
    cases = [f"{place} {how}" for place in ("segment", "row", "task") for how in DAMAGE][:-1]
    with open_saver(url) as saver:
        for name in ["sound", *cases]:
            run, text = Run(saver, name), f"pay 1000 in the {name}"
            place = name.split()[0]
            run.add(value={"segment": text * 20, "row": text}.get(place))
            run.add(n=1)
            run.task(("value", text if place == "task" else None))
            run.end()
    for name in cases:
        raw.tamper(url, f"in the {name}".encode(), DAMAGE[name.partition(" ")[2]])
    with open_saver(url) as saver:
        assert [each.thread_id for each in saver.verify()] == cases
        for name in cases:
            for read in (values_of, Run, history):
                with pytest.raises(CorruptDataError, match=f"Thread '{name}' is damaged"):
                    read(saver, name)
        saver.prune(cases, strategy="delete")
        assert (saver.verify(), names(saver.list_threads())) == ([], "sound")


def test_a_damaged_head_is_named(tmp_path):
    with open_saver(path := str(tmp_path / "state.db")) as saver:
        for name in "ab":
            Run(saver, name).step(n=0)
        raw.execute(path, "UPDATE stepgraph_threads SET metadata = '{' WHERE thread_id = 'a'")
        raw.execute(path, "UPDATE stepgraph_threads SET checkpoint_id = 'x' WHERE thread_id = 'b'")
        assert [each.problem for each in saver.verify()] == [
            "Thread 'a' is damaged: its metadata cannot be read.",
            "Thread 'b' is damaged: checkpoint x is missing.",
        ]
