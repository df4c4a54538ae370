"""Kills, races and restarts, with real graphs in real processes, on each database."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.errors import StorageError
from tests.checkpoint import scenarios
from tests.checkpoint.conftest import url_of
from tests.checkpoint.driver import Run, config, values_of, wait_until
from tests.checkpoint.scenarios import Child, Effects, in_step


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


def test_a_kill_at_any_moment_repeats_only_the_step_in_flight(url, effects):
    kills = 4
    for _ in range(kills):
        target, child = len(effects.read()) + 10, Child(scenarios.count, url, effects, 10**9)
        wait_until(lambda: len(effects.read()) >= target)  # noqa: B023
        child.kill()
    limit = effects.read()[-1] + 5
    assert scenarios.count(url, effects, limit) == {"items": [*range(limit)], "number": limit}
    assert [number for number, _ in groupby(effects.read())] == [*range(limit)]
    assert len(effects.read()) <= limit + kills
    with open_saver(url) as saver:
        assert saver.verify() == []


def test_a_kill_repeats_no_finished_sibling(url, effects):
    Child(scenarios.fan_out, url, effects, {"items": []}).await_death()
    with open_saver(url) as saver:
        assert saver.get_thread("t").status == "running"
    assert scenarios.fan_out(url, effects, None) == {"items": [*range(6)]}
    assert sorted(effects.read()) == [*range(6), 5]


def test_a_kill_loses_no_answer(url, effects):
    with open_saver(url) as saver:
        graph = scenarios.approval(saver, effects.add)
        graph.invoke({"number": 7}, config())
        Child(scenarios.approve_and_die, url, effects).await_death()
        assert graph.invoke(None, config()) == {"items": ["yes"], "number": 7}


def test_racing_processes_lose_no_acknowledged_turn(url):
    acknowledged = [turn for each in in_step(3, scenarios.talk, url, 15) for turn in each]
    with open_saver(url) as saver:
        stored = values_of(saver)["items"]
    assert {turn for turn, _ in acknowledged} == {*range(15)}
    assert {*acknowledged} <= {*stored}
    assert len(stored) == len({*stored})


def test_simultaneous_approvals_act_once(url, effects):
    with open_saver(url) as saver:
        graph = scenarios.approval(saver, effects.add)
        paused = [graph.invoke({"number": n}, config(str(n))) for n in range(10)]
        questions = [output["__interrupt__"][0].id for output in paused]
        in_step(3, scenarios.approve, url, effects, questions)
        assert effects.read() == [*range(10)]
        assert [len(values_of(saver, str(n))["items"]) for n in range(10)] == [1] * 10
        assert len(saver.list_threads(status="finished")) == 10


def test_many_processes_set_up_one_new_database_at_once(url):
    in_step(6, scenarios.set_up_and_write, url)
    with open_saver(url) as saver:
        assert len(saver.list_threads(status="finished")) == 6


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer", "redis"])
def test_a_run_rides_out_a_restart_of_the_server(kind, request):
    url, steps = url_of(kind, request), []
    server = request.getfixturevalue("redis_server" if kind == "redis" else "postgres_server")
    with open_saver(url) as saver, ThreadPoolExecutor(1) as pool:
        graph = scenarios.loop(saver, steps.append, lambda _: not restart.done())
        restart = pool.submit(lambda: (wait_until(lambda: len(steps) > 5), server.restart()))
        output = graph.invoke({"number": 0}, config() | {"recursion_limit": 10**9})
        restart.result()
        assert output["items"] == values_of(saver)["items"] == steps == [*range(len(steps))]
        assert len(saver.list_headers(config())) == len(steps) + 2


def count_in_parent_and_child(url):
    with open_saver(url) as saver:
        graph = scenarios.loop(saver, lambda _: None, lambda state: state["number"] < 20)
        graph.invoke({"number": 0}, config("before"), durability="async")
        is_parent = os.fork()
        graph.invoke({"number": 0}, config("parent" if is_parent else "child"), durability="async")
        if not is_parent:
            os._exit(0)
        os.wait()
        return [values_of(saver, name)["number"] for name in ("parent", "child")]


@pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)
def test_a_saver_that_was_used_before_a_fork_works_on_both_sides(url):
    assert Child(count_in_parent_and_child, url).result() == [20, 20]


def test_a_database_knows_its_own_errors_from_those_of_another(url):
    with open_saver(url) as other, open_saver(url) as saver:
        saver.close()
        with pytest.raises(StorageError) as raised:
            Run(saver)
        assert saver._storage.database.raised(raised.value)
        assert not other._storage.database.raised(raised.value)
