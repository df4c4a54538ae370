"""Reading a thread's past, editing it, and branching from it."""

import pytest

from stepgraph.errors import CheckpointNotFoundError, InvalidUpdateError
from stepgraph.graph import END, START
from stepgraph.types import Command, Overwrite, Send, StateUpdate
from tests.graph.kit import THREAD, Counted, asks, chain, fan, only, saved, says


def at(**keys):
    return {"configurable": {"thread_id": "t", **keys}}


def outline(snapshots):
    return [(s.metadata["step"], s.metadata["source"], s.next, s.values["log"]) for s in snapshots]


def test_history_is_a_chain_of_checkpoints_newest_first(run):
    graph = saved(chain("a", "b"))
    run(graph, {"log": ["in"]})
    history = run.history(graph)
    assert outline(history) == [
        (2, "loop", (), ["in", "a", "b"]),
        (1, "loop", ("b",), ["in", "a"]),
        (0, "loop", ("a",), ["in"]),
        (-1, "input", (START,), []),
    ]
    assert [s.parent_config for s in history] == [*(s.config for s in history[1:]), None]
    assert history[1].tasks[0].result == {"log": ["b"]}
    assert [run.state(graph, each.config) for each in history] == history
    assert run.state(graph) == history[0]


def test_history_is_filtered_and_paged(run):
    graph = saved(chain("a"))
    run(graph, {}, {**THREAD, "metadata": {"user": "ada"}})
    run(graph, {}, {**THREAD, "metadata": {"user": "bo"}})
    history = run.history(graph)
    assert run.history(graph, filter={"user": "ada"}) == history[3:]
    assert run.history(graph, before=history[1].config, limit=2) == history[2:4]


def test_an_unknown_thread_is_empty(run):
    snapshot = run.state(saved(chain("a")))
    assert (snapshot.values, snapshot.next, snapshot.created_at) == ({}, (), None)


def test_finished_siblings_show_in_the_live_state_but_not_at_its_checkpoint(run):
    graph = saved(fan("done", ask=asks("q")))
    run(graph, {})
    live = run.state(graph)
    pinned = run.state(graph, live.config)
    assert (live.values, live.next) == ({"log": ["done"]}, ("ask",))
    assert (pinned.values, pinned.next) == ({"log": []}, ("done", "ask"))


def test_a_replay_runs_only_what_follows_and_leaves_the_past_as_it_was(run):
    a, b = Counted("a"), Counted("b")
    graph = saved(chain(a=a, b=b))
    run(graph, {})
    past = run.history(graph)
    assert run(graph, None, past[1].config) == {"log": ["a", "b"]}
    assert (a.calls, b.calls) == (1, 2)
    history = run.history(graph)
    assert history[2:] == past
    assert (history[1].metadata["source"], history[1].parent_config) == ("fork", past[1].config)


def test_an_edit_of_the_past_starts_a_branch_that_becomes_the_thread(run):
    graph = saved(chain("a", "b"))
    run(graph, {})
    past = run.history(graph)
    branch = run.update(graph, {"log": ["edit"]}, past[1].config)
    assert run(graph, None, branch) == run.state(graph).values == {"log": ["a", "edit", "b"]}
    assert run.history(graph)[2:] == past


def test_new_input_at_a_past_checkpoint_branches_the_conversation(run):
    graph = saved(chain("a"))
    run(graph, {"log": [1]})
    first_turn = run.state(graph).config
    run(graph, {"log": [2]})
    assert run(graph, {"log": [3]}, first_turn) == {"log": [1, "a", 3, "a"]}
    assert run(graph, {"log": [4]}) == {"log": [1, "a", 3, "a", 4, "a"]}


def test_a_past_question_is_asked_again_or_answered_anew(run):
    graph = saved(only(asks("q")))
    run(graph, {})
    paused = run.state(graph).config
    for answer in ("yes", "no", "maybe"):
        assert run(graph, Command(resume=answer), paused) == {"log": [f"q={answer}"]}
    assert run(graph, None, paused)["__interrupt__"][0].value == "q"
    assert run(graph, Command(resume="at last")) == {"log": ["q=at last"]}


def test_thread_ts_names_a_checkpoint_too(run):
    graph = saved(chain("a", "b"))
    run(graph, {})
    config = at(thread_ts=run.before(graph, "b").config["configurable"]["checkpoint_id"])
    assert run.state(graph, config).next == ("b",)
    assert run.stream(graph, None, config) == [{"b": {"log": ["b"]}}]


def test_an_unknown_checkpoint_is_refused_by_name(run):
    graph = saved(chain("a"))
    run(graph, {})
    history = run.history(graph)
    for attempt in (run, run.update):
        with pytest.raises(CheckpointNotFoundError, match="nowhere"):
            attempt(graph, {}, at(checkpoint_id="nowhere"))
    assert run.history(graph) == history


def test_an_edit_goes_through_the_reducer_in_the_last_nodes_name(run):
    graph = saved(chain("a", "b"), interrupt_before=["b"])
    run(graph, {})
    assert run.update(graph, {"log": ["edit"]}) == run.state(graph).config
    assert outline([run.state(graph)]) == [(2, "update", ("b",), ["a", "edit"])]
    run.update(graph, {"log": Overwrite(["fresh"])})
    assert run(graph, None) == {"log": ["fresh", "b"]}


def test_an_edit_as_a_node_skips_that_node(run):
    graph = saved(chain(ask=asks("q"), b=says("b")))
    run(graph, {})
    run.update(graph, {"log": ["by hand"]}, as_node="ask")
    assert run.state(graph).interrupts == ()
    assert run(graph, None) == {"log": ["by hand", "b"]}


def test_an_edit_asks_the_routers_again(run):
    builder = chain("a").add_node("b", says("b")).add_node("c", says("c"))
    graph = saved(builder.add_conditional_edges("a", lambda s: s["value"]), interrupt_after=["a"])
    run(graph, {"value": "b"})
    run.update(graph, {"value": "c"})
    assert run(graph, None)["log"] == ["a", "c"]


@pytest.mark.parametrize("goto", ["b", Send("b", {})], ids=["name", "send"])
def test_an_edit_keeps_what_a_goto_chose(run, goto):
    builder = only(lambda state: Command(goto=goto)).add_node("b", says("b"))
    graph = saved(builder, interrupt_before=["b"])
    run(graph, {})
    run.update(graph, {"log": ["edit"]})
    assert run(graph, None) == {"log": ["edit", "b"]}


def test_an_answer_still_arrives_after_an_edit(run):
    graph = saved(chain("a", ask=asks("q")))
    run(graph, {})
    run.update(graph, {"log": ["edit"]})
    assert run(graph, Command(resume=1)) == {"log": ["a", "edit", "q=1"]}


def test_an_edit_can_start_a_thread(run):
    graph = saved(chain("a"))
    run.update(graph, {"log": ["seed"]})
    assert run(graph, None) == {"log": ["seed", "a"]}


def test_an_edit_as_end_drops_the_pending_tasks(run):
    graph = saved(chain("a", ask=asks("q")))
    run(graph, {})
    run.update(graph, None, as_node=END)
    assert run.state(graph)[:2] == ({"log": ["a"]}, ())


def test_an_edit_as_copy_makes_a_sibling_checkpoint(run):
    graph = saved(chain("a", "b"))
    run(graph, {})
    original = run.before(graph, "b")
    copy = run.state(graph, run.update(graph, None, original.config, as_node="__copy__"))
    assert copy.config != original.config
    assert (*copy[:2], copy.parent_config) == (*original[:2], original.parent_config)


def test_after_parallel_nodes_an_edit_must_say_whose_it_is(run):
    graph = saved(fan("left", "right"))
    run(graph, {})
    with pytest.raises(InvalidUpdateError, match=r"'left' and 'right'.*as_node"):
        run.update(graph, {})
    with pytest.raises(InvalidUpdateError, match="Did you mean 'right'"):
        run.update(graph, {}, as_node="rihgt")


def test_a_bulk_edit_makes_a_checkpoint_for_each_step_or_none(run):
    graph = saved(fan("a", "b").add_node("c", says("c")).add_edge(["a", "b"], "c"))
    steps = [
        [StateUpdate({"log": [0]}, START)],
        [StateUpdate({"log": [1]}, "a"), StateUpdate({"log": [2]}, "b")],
    ]
    with pytest.raises(InvalidUpdateError, match="missing"):
        run.call(graph, "bulk_update_state", THREAD, [*steps, [StateUpdate({}, "missing")]])
    assert run.history(graph) == []
    run.call(graph, "bulk_update_state", THREAD, steps)
    assert [each.next for each in run.history(graph)] == [("c",), ("a", "b")]
    assert run(graph, None) == {"log": [0, 1, 2, "c"]}
