"""The first seeds of each check. `python -m tests.differential` runs more, and shrinks."""

import json
from collections import Counter

import pytest

from stepgraph.checkpoint.frozen import FrozenMessages
from stepgraph.engine import parallel, state
from stepgraph.engine.ahead.forecast import Forecast
from tests.differential.__main__ import main
from tests.differential.ahead import generate_ahead
from tests.differential.cases import Node, nodes_of
from tests.differential.checks import CHECKS
from tests.differential.compare import compare
from tests.differential.crash import crash_everywhere
from tests.differential.generate import generate
from tests.differential.samples import case, graph
from tests.differential.shrink import shrink
from tests.differential.widen import generate_wide

pytestmark = pytest.mark.filterwarnings("ignore::stepgraph.warnings.GraphWarning")


def run(check, seeds, generate=generate):
    total = Counter()
    for seed in seeds:
        counts, fault = CHECKS[check](generate(seed), seed)
        assert not fault, f"Seed {seed}: {fault}"
        total.update(counts)
    return total


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_cases_run_as_in_langgraph(first):
    assert run("compare", range(first, first + 50))["cases compared to the end"] >= 30


def test_random_agents_run_as_in_langgraph():
    assert run("compare", range(60), generate_wide)["cases compared to the end"] >= 30


@pytest.mark.parametrize("first", [0, 15])
def test_a_crash_at_any_write_changes_no_result_and_repeats_no_finished_node(first):
    assert run("crash", range(first, first + 15))["crash points"] >= 80


def test_a_crash_at_any_write_changes_nothing_for_waits_events_and_at_most_once_work():
    assert run("waits", range(5))["crash points"] >= 50


def test_a_replay_from_any_checkpoint_ends_the_same():
    assert run("replay", range(40))["replays"] >= 100


@pytest.mark.parametrize(
    ("check", "seeds", "count", "least"),
    [
        ("compare", 40, "cases compared to the end", 15),
        ("timing", 40, "early starts", 40),
        ("crash", 5, "crash points", 40),
        ("waits", 2, "crash points", 20),
        ("replay", 10, "replays", 20),
    ],
)
def test_each_check_passes_when_branches_run_ahead(check, seeds, count, least):
    assert run(check, range(seeds), generate_ahead)[count] >= least


def test_a_node_that_starts_before_all_its_predecessors_are_known_is_found(monkeypatch):
    monkeypatch.setattr(Forecast, "is_settled", lambda *_: True)
    assert any(CHECKS["timing"](generate_ahead(seed), seed)[1] for seed in range(100))


def test_long_chats_with_immutable_messages_run_as_in_langgraph_and_survive_crashes():
    assert run("immutable", range(8))["crash points"] >= 30


def test_a_replaced_message_that_is_taken_for_the_old_one_is_found(monkeypatch):
    def trusts_all(frozen, values, at, start):
        return max(0, min(len(values) - at, len(frozen.items) - start))

    monkeypatch.setattr(FrozenMessages, "count_identical", trusts_all)
    with pytest.raises(AssertionError, match="Seed"):
        run("immutable", range(20))


def test_a_wrong_order_of_writes_is_found_and_shrunk(monkeypatch):
    def fails(case):
        return compare(case).difference

    monkeypatch.setattr(state, "_is_sent", lambda task: False)
    small = shrink(next(filter(fails, map(generate, range(300)))), fails)
    assert fails(small)
    assert len(nodes_of(small.graph)) <= 3


def test_work_that_is_repeated_after_a_crash_is_found(monkeypatch):
    monkeypatch.setattr(
        parallel, "settle", lambda run, task: None
    )  # a sibling is not stored at once
    assert "ran again" in crash_everywhere(case(graph(Node("a"), "b", starts=("b",)))).fault


def test_a_long_run_goes_on_from_its_log(tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    batch = {"check": "compare", "seeds": [0, 100], "counts": {"cases": 99}, "failed": [7]}
    log.write_text(json.dumps(batch) + "\n")
    assert main(["compare", "--seeds", "102", "--log", str(log)]) == 0
    assert "102  cases\n" in capsys.readouterr().out
