"""A thread search that goes through the index finds exactly what a scan would."""

import random

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.server.records import threads
from stepgraph.server.records.sql import Where, contains
from stepgraph.server.records.table import Page
from tests.server.records import open_records

LONG = "x" * 300
SCALARS = ["ada", "bob", "é", "", "a=b", "7", 7, 7.0, 7.5, -0.5, 2**60, True, LONG, LONG + "y"]
VALUES = [*SCALARS, None, ["ada", 7], ["bob", ["ada"]], {"name": "ada"}, []]


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    is_file = request.param == "sqlite"
    return str(tmp_path / "a.db") if is_file else request.getfixturevalue("postgres_url")


def some_metadata(chance, values=VALUES):
    return {key: chance.choice(values) for key in chance.sample("abc", chance.randint(0, 2))}


def run_in_library(saver, thread_id, metadata):
    config = {"configurable": {"thread_id": thread_id}, "metadata": metadata}
    builder = StateGraph(MessagesState).add_node("idle", lambda state: None).add_edge(START, "idle")
    builder.compile(saver).invoke({"messages": []}, config)


def test_random_pages_are_those_of_a_scan(address):
    chance, found = random.Random(5), 0
    with open_saver(address) as saver:
        for name in range(10):  # These are there before the index is.
            run_in_library(saver, str(name), some_metadata(chance, SCALARS))
        with open_records(address) as sql:
            query = sql.query
            for _ in range(150):
                name, action = str(chance.randrange(70)), chance.random()
                if action < 0.4:
                    threads.create(query, threads.new_row(name, some_metadata(chance)))
                elif action < 0.65:
                    threads.amend(query, name, some_metadata(chance), None)
                elif action < 0.9:
                    run_in_library(saver, name, some_metadata(chance, SCALARS))
                else:
                    saver.delete_thread(name)
            every = {name: threads.get(query, name) for name in map(str, range(70))}
            for _ in range(150):
                parts = [some_metadata(chance) for _ in range(chance.choice([1, 1, 1, 2]))]
                column, order = (
                    chance.choice(["created", "updated"]),
                    chance.choice(["asc", "desc"]),
                )
                limit, offset = chance.choice([(1, 0), (2, 1), (100, 0)])
                matches = sorted(
                    (
                        t
                        for t in every.values()
                        if t and all(contains(t.metadata, p) for p in parts)
                    ),
                    key=lambda each: (getattr(each, column), each.thread_id),
                    reverse=order == "desc",
                )
                where = Where().metadata(*parts)
                page = Page(f"{column} {order}, thread_id {order}", limit, offset)
                assert threads.search(query, where, page) == matches[offset : offset + limit], parts
                assert threads.count(query, where) == len(matches)
                found += len(matches)
            assert found > 1000
            for name in every:
                saver.delete_thread(name)
            assert query("SELECT * FROM @server_thread_terms") == []


def test_metadata_that_is_not_json_does_not_stop_the_library_from_writing(address):
    with open_records(address), open_saver(address) as saver:
        run_in_library(saver, "t", {"score": float("nan")})
        assert saver.get_thread("t").status == "finished"


def test_the_work_for_a_page_does_not_grow_with_the_threads():
    def instructions(size):
        counted = []
        with open_records(":memory:") as sql:
            sql.database.connection.set_progress_handler(lambda: counted.append(1), 10)
            for n in range(size):
                counted.clear()
                threads.create(sql.query, threads.new_row(str(n), {"owner": n // 20, "app": "a"}))
            threads.amend(sql.query, "0", {"app": "b"}, None)
            for metadata, column in [
                ({}, "created"),
                ({"app": "a"}, "created"),
                ({"owner": 0}, "updated"),
            ]:
                page = Page(f"{column} desc, thread_id desc", 10)
                assert len(threads.search(sql.query, Where().metadata(metadata), page)) == 10
        return len(counted)

    assert instructions(1000) < 1.5 * instructions(100)
