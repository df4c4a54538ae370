import json
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, interrupt

from stepgraph.store import open_store
from tests.cli.harness import GRAPHS, Terminal

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    value: Any
    log: list


def theirs(saver):
    """`asking`, on the real LangGraph."""
    builder = StateGraph(State).add_sequence(
        [
            ("first", lambda _: {"log": ["first"]}),
            ("one", lambda state: {"log": [*state["log"], interrupt("First?")]}),
            ("two", lambda state: {"log": [*state["log"], interrupt("Second?")]}),
        ]
    )
    return builder.add_edge(START, "first").compile(checkpointer=saver)


@pytest.fixture
def old_db(workspace):
    with SqliteSaver.from_conn_string("old.db") as saver:
        theirs(saver).invoke({"log": []}, THREAD)
    return "old.db"


def test_a_paused_thread_moves_in_and_out_again(cli, old_db):
    with SqliteStore.from_conn_string(old_db) as store:
        store.setup()
        store.put(("users",), "u1", {"tea": "green"})
    assert cli("import", old_db).out == "Imported 1 thread.\nImported 1 store item.\n"
    assert [each["skipped"] for each in cli("import", old_db, "--json").lines] == [1, 1]
    with open_store(".stepgraph/threads.db") as store:
        assert store.get(("users",), "u1").value == {"tea": "green"}
    assert cli("run", f"{GRAPHS}:asking", "-t", "t", "--resume", "here").status == 3
    assert cli("export", "back.db").status == 0
    with SqliteSaver.from_conn_string("back.db") as saver:
        result = theirs(saver).invoke(Command(resume="there"), THREAD)
    assert result["log"] == ["first", "here", "there"]


def test_import_shows_its_progress_at_a_terminal(old_db):
    with Terminal("import", "--db", old_db) as terminal:
        terminal.expect("1/1")
        terminal.expect("Imported 1 thread.")
        assert terminal.wait() == 0


def test_import_names_what_it_cannot_do(cli, old_db):
    cli("run", f"{GRAPHS}:plain", "-i", "{}", "-t", "t")
    assert "none of LangGraph's" in cli("import").err
    assert "missing.db" in cli("import", "missing.db").err and not Path("missing.db").exists()
    clash = cli("import", old_db)
    assert clash.status == 1 and "  failed t: " in clash.out
    assert cli("import", old_db, "--overwrite").status == 0


def test_prune_frees_space_and_keeps_the_thread_usable(cli):
    for _ in range(4):
        cli(
            "run",
            f"{GRAPHS}:echo",
            "-t",
            "t",
            "-i",
            json.dumps({"value": secrets.token_hex(10**5)}),
        )
    cli("run", f"{GRAPHS}:choosing", "-t", "t", "-i", '{"value": 0}')
    size = Path(".stepgraph/threads.db").stat().st_size
    assert cli("prune", "--older-than", "1h").out == "Deleted 0 checkpoints.\n"
    assert cli("prune", "--keep", 1).out == "Deleted 13 checkpoints.\n"
    assert Path(".stepgraph/threads.db").stat().st_size < size / 4
    assert cli("run", f"{GRAPHS}:choosing", "-t", "t", "--resume", "red").status == 0
    deleted = cli("prune", "--delete-threads", "--older-than", "0s", "--json")
    assert deleted.lines == [{"kind": "thread", "deleted": 1}]


@pytest.mark.parametrize(
    "arguments",
    [[], ["--delete-threads"], ["--older-than", "30"], ["t", "--delete-threads", "--keep", "1"]],
)
def test_prune_deletes_nothing_unless_told_exactly_what(cli, arguments):
    cli("run", f"{GRAPHS}:plain", "-t", "t", "-i", "{}")
    assert cli("prune", *arguments).status == 1
    assert len(cli("history", "t", "--json").lines) == 4


def test_verify_names_the_damaged_thread(cli):
    for thread in ("sound", "hurt"):
        cli("run", f"{GRAPHS}:echo", "-t", thread, "-i", json.dumps({"value": f"{thread}-text"}))
    assert cli("verify") == (0, "No damage found.\n", "")
    with closing(sqlite3.connect(".stepgraph/threads.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    path = Path(".stepgraph/threads.db")
    path.write_bytes(path.read_bytes().replace(b"hurt-text", b"hurt-texx"))
    result = cli("verify", "--json")
    assert result.status == 1 and [each["thread_id"] for each in result.lines] == ["hurt"]


def test_a_key_in_the_environment_encrypts_the_state(cli, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 32)
    cli("run", f"{GRAPHS}:echo", "-t", "t", "-i", '{"value": "private-text"}')
    assert "private-text" in cli("state", "t").out
    assert not any(b"private-text" in each.read_bytes() for each in Path(".stepgraph").iterdir())
