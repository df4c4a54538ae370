"""Threads go from LangGraph to stepgraph and back with nothing lost or repeated."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepgraph.checkpoint.interchange import export_threads, import_threads
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.constants import CALLER, CLAIM_TASK_ID, TASK_SCOPES, WRITE_LOG
from stepgraph.errors import CorruptDataError, StorageError
from tests.interchange.program import config

KEY = b"sixteen byte key"


def connect(location):
    if "://" not in location:
        return closing(sqlite3.connect(location, isolation_level=None))
    return pytest.importorskip("psycopg").connect(location, autocommit=True)


def their_rows(location):
    others = ["checkpoint_writes", "checkpoint_blobs"] if "://" in location else ["writes"]
    with connect(location) as connection:
        return {
            repr(row)
            for table in ["checkpoints", *others]
            for row in connection.execute(f"SELECT * FROM {table}").fetchall()
        }


def finish_approval(program, answers):
    for answer in answers[:-1]:
        _, questions, ran = program.run("approval", "t", resume=answer)
        assert ([*questions.values()], ran) == (["sure?"], [])
    output, questions, ran = program.run("approval", "t", resume=answers[-1])
    assert (output["answers"], output["checked"]) == (["Oslo", "yes", "sure"], True)
    assert (questions, ran) == ({}, ["ask", "pay"])


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_pause_inside_subgraphs_resumes_here(langgraph, stepgraph, database, key):
    _, questions, ran = langgraph(database, key=key).run("approval", "t", {})
    assert ran == ["check", "load", "look"]
    before, ours = their_rows(database), stepgraph(database, key=key)
    assert ours.questions("approval", "t") == questions
    finish_approval(ours, [dict.fromkeys(questions, "yes"), "sure"])
    assert their_rows(database) == before


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_pause_inside_subgraphs_resumes_in_langgraph(langgraph, stepgraph, new_database, key):
    ours, target = stepgraph(new_database(), key=key), new_database()
    _, questions, _ = ours.run("approval", "t", {})
    report = export_threads(ours.saver, target)
    assert (report.moved, report.failed, report.losses) == (1, {}, [])
    assert any("Oslo" in row for row in their_rows(target)) == (key is None)
    theirs = langgraph(target, key=key)
    assert theirs.questions("approval", "t") == questions
    finish_approval(theirs, [dict.fromkeys(questions, "yes"), "sure"])


def test_a_pause_between_a_split_and_its_join_resumes_in_langgraph(langgraph, stepgraph, database):
    ours = stepgraph(database)
    _, questions, ran = ours.run("branches", "t", {})
    assert ran == ["a1", "a2", "a3", "b1", "look"]
    assert export_threads(ours.saver, database).failed == {}
    theirs = langgraph(database)
    exported = theirs.questions("branches", "t")
    assert sorted(exported.values()) == sorted(questions.values()) == ["one?", "two?"]
    output, left, ran = theirs.run("branches", "t", resume=exported)
    assert (output["answers"], left) == (["a1", "b1", "a2", "one?", "two?", "a3", "join"], {})
    assert ran == ["a3", "ask", "join", "tell"]  # Only the result from ahead is dropped.


def test_each_side_answers_one_question_of_a_node(langgraph, stepgraph, database):
    theirs = langgraph(database)
    theirs.run("approval", "t", {})
    ours = stepgraph(database)
    ours.run("approval", "t", resume="yes")
    assert export_threads(ours.saver, database).moved == 1
    assert [*theirs.questions("approval", "t").values()] == ["sure?"]
    finish_approval(theirs, ["sure"])


def test_an_answer_given_in_langgraph_after_the_import_is_fetched(langgraph, stepgraph, database):
    theirs = langgraph(database)
    theirs.run("approval", "t", {})
    ours = stepgraph(database)
    import_threads(ours.saver)
    theirs.run("approval", "t", resume="yes")
    assert import_threads(ours.saver).moved == 1
    finish_approval(ours, ["sure"])


def fail_in_ask(program, graph, answer):
    record = program.node

    def stop_in_ask(name, *update):
        return record(name, lambda _: 1 / 0) if name == "ask" else record(name, *update)

    program.node = stop_in_ask
    with pytest.raises(ZeroDivisionError):
        program.run(graph, "t", resume=answer)


def test_an_answer_that_was_acknowledged_but_not_used_is_exported(langgraph, stepgraph, database):
    ours = stepgraph(database)
    ours.run("approval", "t", {})
    ours.run("approval", "t", resume="yes")
    fail_in_ask(ours, "approval", "sure")
    export_threads(ours.saver, database)
    output, _, ran = langgraph(database).run("approval", "t")
    assert (output["answers"], ran) == (["Oslo", "yes", "sure"], ["ask", "pay"])


def test_a_pause_that_was_edited_here_resumes_in_langgraph(langgraph, stepgraph, database):
    ours = stepgraph(database)
    ours.run("approval", "t", {})
    ours.edit("approval", "t", {"note": "edited"})
    export_threads(ours.saver, database)
    assert export_threads(ours.saver, database).skipped == 1
    finish_approval(langgraph(database), ["yes", "sure"])


@pytest.fixture(params=["in", "out"])
def handover(request, langgraph, stepgraph, database):
    """The program on one library, and a function that moves it to the other."""
    if request.param == "in":
        return langgraph(database), lambda: stepgraph(database)
    ours = stepgraph(database)

    def export():
        assert export_threads(ours.saver, database).failed == {}
        return langgraph(database)

    return ours, export


def test_a_subgraph_with_a_memory_keeps_it_and_its_pause(handover):
    first, move = handover
    first.run("remembering", "t", {"answers": []})
    first.run("remembering", "t", resume="one")
    first.run("remembering", "t", {"answers": []})
    second = move()
    resumed = second.run("remembering", "t", resume="two")
    assert resumed == ({"answers": ["one", "two"]}, {}, ["ask", "tell"])
    assert second.run("remembering", "t", {"answers": []})[2] == ["look"]


def test_parallel_pauses_are_answered_one_on_each_side(handover):
    first, move = handover
    one, two = sorted(questions := first.run("sent", "t", {})[1], key=questions.get)
    first.run("sent", "t", resume={one: "one"})
    assert move().run("sent", "t", resume={two: "two"}) == (
        {"answers": [0, "one", "two"]},
        {},
        ["ask"],
    )


def test_an_entrypoint_repeats_no_task(handover):
    first, move = handover
    first.run("functions", "t", {"text": "a"})
    first.run("functions", "t", resume="b")
    first.run("functions", "t", {"text": "c"})
    assert move().run("functions", "t", resume="d") == ({"answers": ["Ab!", "Cd!"]}, {}, ["send"])


def test_an_unused_answer_reaches_a_subgraph_with_a_memory(langgraph, stepgraph, database):
    ours = stepgraph(database)
    ours.run("remembering", "t", {"answers": []})
    fail_in_ask(ours, "remembering", "one")
    export_threads(ours.saver, database)
    assert langgraph(database).run("remembering", "t") == (
        {"answers": ["one"]},
        {},
        ["ask", "tell"],
    )


@pytest.mark.parametrize("graph", ["logging", "remembering"])
def test_nothing_that_only_our_engine_reads_is_exported(langgraph, stepgraph, database, graph):
    ours = stepgraph(database)
    ours.run(graph, "t", {"answers": []})
    ours.edit(graph, "t", {"answers": []})
    fail_in_ask(ours, graph, "yes")
    stored = repr([*ours.saver.list(None)])
    private = [CLAIM_TASK_ID, TASK_SCOPES, WRITE_LOG if graph == "logging" else CALLER]
    assert [name for name in private if name in stored] == private
    assert export_threads(ours.saver, database).losses == []
    assert [name for name in private if any(name in row for row in their_rows(database))] == []
    output, _, ran = langgraph(database).run(graph, "t")
    assert (output["answers"][-1], ran[0], "look" in ran) == ("yes", "ask", False)


def test_a_thread_deleted_after_an_export_beside_it_stays_deleted(stepgraph, database):
    ours = stepgraph(database)
    ours.say("t", "one")
    export_threads(stepgraph(database).saver, database)
    ours.saver.delete_thread("t")
    assert stepgraph(database).saver.list_threads() == []


def chat_with_a_fork(program):
    program.say("t", "one")
    after_one = program.history("chat", "t")[0]["id"]
    program.say("t", "two")
    assert program.say("t", "fork", at=after_one) == ["one", "reply 1", "fork", "reply 3"]
    return program.history("chat", "t")


def test_the_whole_history_comes_in(langgraph, stepgraph, database):
    assert chat_with_a_fork(langgraph(database)) == stepgraph(database).history("chat", "t")


def test_the_whole_history_goes_out(langgraph, stepgraph, new_database):
    ours, target = stepgraph(new_database()), new_database()
    history = chat_with_a_fork(ours)
    export_threads(ours.saver, target)
    assert langgraph(target).history("chat", "t") == history


def test_friday_to_monday_and_back(langgraph, stepgraph, database):
    theirs = langgraph(database)
    for thread in ("used", "idle", "deleted", "reborn"):
        theirs.say(thread, "thursday")
    ours = stepgraph(database)
    ours.saver.delete_thread("deleted")
    ours.saver.delete_thread("reborn")
    for thread in ("used", "new", "reborn"):
        ours.say(thread, "saturday")
    assert stepgraph(database).values("chat", "deleted") == {}

    report = export_threads(ours.saver, database)
    assert (report.moved, report.skipped, report.deleted, report.failed) == (3, 1, 1, {})
    said = {thread: theirs.say(thread, "monday")[::2] for thread in ("used", "idle", "new")}
    assert said["used"] == ["thursday", "saturday", "monday"]
    assert (said["idle"], said["new"]) == (["thursday", "monday"], ["saturday", "monday"])
    assert theirs.say("deleted", "monday")[::2] == ["monday"]
    assert len(theirs.history("chat", "reborn")) == len(ours.history("chat", "reborn"))

    assert export_threads(ours.saver, database).moved == 0
    assert import_threads(ours.saver).moved == 4
    assert ours.history("chat", "used") == theirs.history("chat", "used")
    assert ours.say("used", "tuesday")[::2] == [*said["used"], "tuesday"]
    assert ours.say("deleted", "tuesday")[::2] == ["monday", "tuesday"]
    assert ours.saver.verify() == []


def test_a_thread_that_both_sides_continued_is_left_alone(langgraph, stepgraph, database):
    theirs = langgraph(database)
    theirs.say("t", "shared")
    ours = stepgraph(database)
    ours.say("t", "ours")
    theirs.say("t", "theirs")
    before = their_rows(database)
    for report in (import_threads(ours.saver), export_threads(ours.saver, database)):
        assert "continued both" in report.failed["t"]
    assert their_rows(database) == before
    assert ours.values("chat", "t")["messages"][2].content == "ours"
    assert import_threads(ours.saver, thread_ids=["t"], overwrite=True).moved == 1
    assert ours.history("chat", "t") == theirs.history("chat", "t")
    ours.say("t", "ours again")
    theirs.say("t", "theirs again")
    assert export_threads(ours.saver, database, overwrite=True).moved == 1
    assert theirs.history("chat", "t") == ours.history("chat", "t")


def test_a_thread_pruned_here_still_goes_back(langgraph, stepgraph, database):
    langgraph(database).say("t", "one")
    ours = stepgraph(database)
    ours.say("t", "two")
    ours.saver.prune(["t"])
    assert import_threads(ours.saver).skipped == export_threads(ours.saver, database).moved == 1
    assert langgraph(database).say("t", "three")[::2] == ["one", "two", "three"]


def test_threads_never_touched_are_exported_to_a_new_database(langgraph, stepgraph, new_database):
    old, new = new_database(), new_database()
    langgraph(old).run("approval", "t", {})
    assert export_threads(stepgraph(old).saver, new).moved == 1
    finish_approval(langgraph(new), ["yes", "sure"])


def test_listing_shows_langgraphs_threads_with_their_status(langgraph, stepgraph, database):
    theirs = langgraph(database)
    theirs.say("finished", "hello")
    theirs.run("approval", "paused", {})
    theirs.say("breakpoint", "hello", interrupt_before=["part"])
    with pytest.raises(RuntimeError, match="asked to fail"):
        theirs.say("failed", "fail")
    ours = stepgraph(database)
    threads = ours.saver.list_threads(newest_first=False, metadata={"user": "ada"})
    assert [(each.thread_id, each.status) for each in threads] == [
        *(("finished", "finished"), ("paused", "paused")),
        *(("breakpoint", "paused"), ("failed", "failed")),
    ]
    assert ours.run("chat", "breakpoint")[0]["parts"] == [1, 2]


def test_an_interrupted_import_goes_on(langgraph, stepgraph, database):
    for thread in "abc":
        langgraph(database).say(thread, "hello")
    saver, seen = InMemorySaver(), []

    def stop_after_two(done, total):
        seen.append((done, total))
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_threads(saver, database, progress=stop_after_two)
    report = import_threads(saver, database)
    assert (seen, report.skipped, report.moved) == ([(1, 3), (2, 3)], 2, 1)
    assert len(saver.get(config("c"))["channel_values"]["messages"]) == 2


def test_simultaneous_first_touches_import_once(langgraph, stepgraph, database):
    langgraph(database).say("t", "hello")
    programs = [stepgraph(database) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        histories = list(pool.map(lambda program: program.history("chat", "t"), programs))
    assert histories == [langgraph(database).history("chat", "t")] * 4


def test_a_damaged_thread_is_named_and_stops_no_other(langgraph, stepgraph, database):
    for thread in ("bad", "good"):
        langgraph(database).say(thread, "hello")
    table, column = ("checkpoint_writes", "blob") if "://" in database else ("writes", "value")
    with connect(database) as connection:
        connection.execute(
            f"UPDATE {table} SET {column} = substr({column}, 1, 5) WHERE thread_id = 'bad'"
        )
    ours = stepgraph(database)
    with pytest.raises(CorruptDataError, match="Thread 'bad'"):
        ours.say("bad", "again")
    report = import_threads(ours.saver)
    assert (report.moved, [*report.failed]) == (1, ["bad"])


def test_a_table_that_only_has_langgraphs_name_is_left_alone(stepgraph, database):
    with connect(database) as connection:
        connection.execute("CREATE TABLE checkpoints (name text)")
    ours = stepgraph(database)
    assert ours.say("t", "hello") == ["hello", "reply 1"]
    with pytest.raises(StorageError, match="none of LangGraph's"):
        import_threads(ours.saver)
    with pytest.raises(StorageError, match="not LangGraph's"):
        export_threads(ours.saver, database)


def test_wrong_arguments_are_named(stepgraph, tmp_path):
    ours, target = stepgraph(str(tmp_path / "ours.db")), tmp_path / "theirs.db"
    with pytest.raises(StorageError, match="no SQLite database"):
        import_threads(ours.saver, target)
    with pytest.raises(StorageError, match="postgresql://"):
        export_threads(ours.saver, "redis://localhost")
    assert "no thread" in export_threads(ours.saver, target, thread_ids=["t"]).failed["t"]
    assert "no thread" in import_threads(ours.saver, target, thread_ids=["t"]).failed["t"]


def test_a_schema_of_its_own(langgraph, stepgraph, postgres_url):
    ours = stepgraph(postgres_url)
    ours.say("t", "one")
    export_threads(ours.saver, postgres_url, schema="old")
    separator = "&" if "?" in postgres_url else "?"
    langgraph(f"{postgres_url}{separator}options=-csearch_path%3Dold").say("t", "two")
    assert import_threads(ours.saver, postgres_url, schema="old").moved == 1
    assert ours.say("t", "three")[::2] == ["one", "two", "three"]


def test_an_older_sqlite_table_without_task_paths(langgraph, stepgraph, tmp_path):
    database = str(tmp_path / "old.db")
    langgraph(database).run("approval", "t", {})
    with connect(database) as connection:
        connection.execute("ALTER TABLE writes DROP COLUMN task_path")
    ours = stepgraph(database)
    finish_approval(ours, ["yes", "sure"])
    export_threads(ours.saver, database)
    assert langgraph(database).values("approval", "t")["answers"] == ["Oslo", "yes", "sure"]
