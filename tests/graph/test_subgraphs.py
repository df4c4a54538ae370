"""Graphs inside graphs."""

import pytest
from typing_extensions import TypedDict

from stepgraph.graph import START, StateGraph
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import Command, Send, interrupt
from tests.graph.kit import Counted, Log, asks, chain, names, only, questions, saved, says


def test_a_subgraph_node_hands_its_whole_state_to_the_reducers(run):
    graph = chain("a", child=chain("b").compile()).compile()
    assert run(graph, {}) == {"log": ["a", "a", "b"]}


def test_returns_writes_hands_up_only_what_is_new_even_across_a_pause(run):
    child = chain("b", ask=asks("q")).compile()
    graph = saved(only(child, returns="writes"))
    run(graph, {"log": ["a"]})
    assert run(graph, Command(resume=1)) == {"log": ["a", "b", "q=1"]}


def test_keys_that_only_one_side_has_stay_there(run):
    class Inner(TypedDict):
        value: int
        scratch: int

    def finish(state):
        return {"value": sorted(state)}

    child = chain(begin=lambda state: {"scratch": 1}, finish=finish, schema=Inner).compile()
    out = run(only(child).compile(), {"log": ["mine"], "value": 0})
    assert out == {"log": ["mine"], "value": ["scratch", "value"]}


def test_context_store_and_config_reach_every_depth(run):
    store = InMemoryStore()

    def look(state, config, runtime):
        return {"log": [runtime.context, runtime.store is store, config["configurable"]["mine"]]}

    inner = only(look).compile()
    graph = only(only(lambda state: inner.invoke(state)).compile()).compile(store=store)
    out = run(graph, {}, {"configurable": {"mine": 1}}, context={"user": "ada"})
    assert out == {"log": [{"user": "ada"}, True, 1]}


def test_a_parent_command_ends_the_child_and_speaks_for_its_node(run):
    def escape(state):
        return Command(graph=Command.PARENT, update={"log": ["escape"]}, goto="rescue")

    child = chain("lost", escape=escape, never=says("never")).compile()
    graph = only(child).add_node("rescue", says("rescue")).compile()
    assert run(graph, {}) == {"log": ["escape", "rescue"]}


def test_a_parent_command_goes_up_one_level_only(run):
    inner = only(lambda state: Command(graph=Command.PARENT, goto="rescue")).compile()
    middle = only(inner).add_node("rescue", says("middle")).compile()
    assert run(only(middle).add_node("rescue", says("outer")).compile(), {}) == {"log": ["middle"]}


@pytest.mark.parametrize(("mode", "remembered"), [(None, 1), (False, 1), (True, 2)])
def test_only_checkpointer_true_remembers_between_calls(run, mode, remembered):
    child = chain("visit").compile(checkpointer=mode)
    graph = saved(only(lambda state: {"value": len(child.invoke({})["log"])}))
    assert [run(graph, {})["value"] for _ in range(2)] == [1, remembered]


@pytest.mark.parametrize(("mode", "calls"), [(None, 1), (True, 1), (False, 2)])
def test_only_checkpointer_false_restarts_after_a_pause(run, mode, calls, durability):
    first = Counted("first")
    graph = saved(only(chain(first=first, ask=asks("q")).compile(checkpointer=mode)))
    run(graph, {}, durability=durability)
    assert run(graph, Command(resume=1), durability=durability) == {"log": ["first", "q=1"]}
    assert first.calls == calls


def test_the_parents_saver_beats_the_childs_own(run):
    child = saved(only(asks("q")))
    graph = saved(only(child))
    run(graph, {})
    assert run(graph, Command(resume=1)) == {"log": ["q=1"]}
    assert list(child.checkpointer.list(None)) == []


def test_a_thread_id_of_its_own_makes_a_call_independent(run):
    child, elsewhere = saved(chain("visit")), {"configurable": {"thread_id": "elsewhere"}}
    graph = saved(only(lambda state: {"value": child.invoke({}, elsewhere)["log"]}))
    run(graph, {})
    assert run(graph, {})["value"] == run.state(child, elsewhere).values["log"] == ["visit"] * 2


def test_several_calls_from_one_node_are_numbered_and_each_finishes_once(run):
    work = Counted("work")
    child = chain(work=work, ask=asks("q")).compile()
    graph = saved(only(lambda state: {"log": child.invoke({})["log"] + child.invoke({})["log"]}))
    run(graph, {})
    chunks = run.stream(graph, Command(resume=1), subgraphs=True)
    assert [names(ns) for ns, update in chunks if "work" in update] == [("node", "1")]
    assert run(graph, Command(resume=2)) == {"log": ["work", "q=1", "work", "q=2"]}
    assert work.calls == 2


def test_each_send_has_a_subgraph_of_its_own(run):
    child = only(lambda state: {"log": [interrupt(state["value"])]})
    builder = StateGraph(Log).add_node("child", child.compile(), returns="writes")
    builder.add_conditional_edges(START, lambda s: [Send("child", {"value": v}) for v in "ab"])
    graph = saved(builder)
    answers = {id: value.upper() for value, id in questions(run(graph, {})).items()}
    assert run(graph, Command(resume=answers)) == {"log": ["A", "B"]}


def test_a_failure_deep_down_goes_on_from_the_failed_node(run, durability):
    first, second = Counted("a"), Counted("b", OSError("down"))
    graph = saved(only(only(chain(a=first, b=second).compile()).compile()))
    with pytest.raises(OSError, match="down"):
        run(graph, {}, durability=durability)
    assert run(graph, None, durability=durability) == {"log": ["a", "b"]}
    assert (first.calls, second.calls) == (1, 2)


@pytest.fixture
def deep(run):
    """A thread that is paused two graphs down, after the counted nodes a and b."""
    a, b = Counted("a"), Counted("b")
    inner = chain(a=a, b=b, ask=asks("q")).compile()
    graph = saved(chain(middle=chain(inner=inner).compile()))
    run(graph, {})
    return graph, a, b


def innermost(run, graph):
    return run.state(graph, subgraphs=True).tasks[0].state.tasks[0].state


def test_subgraphs_are_listed_and_their_state_is_read(run, deep):
    graph, *_ = deep
    assert [name for name, _ in graph.get_subgraphs(recurse=True)] == ["middle", "middle|inner"]
    assert innermost(run, graph)[:2] == ({"log": ["a", "b"]}, ("ask",))
    assert run.state(graph, run.state(graph).tasks[0].state).next == ("inner",)


def test_a_subgraphs_state_is_edited(run, deep):
    graph, a, b = deep
    run.update(graph, {"log": ["edit"]}, innermost(run, graph).config)
    assert run(graph, Command(resume=1)) == {"log": ["a", "b", "edit", "q=1"]}
    assert (a.calls, b.calls) == (1, 1)


def test_an_edit_of_the_parent_keeps_the_subgraphs_progress(run, deep):
    graph, a, b = deep
    run.update(graph, {"value": "noted"})
    assert run(graph, Command(resume=1)) == {"log": ["a", "b", "q=1"], "value": "noted"}
    assert (a.calls, b.calls) == (1, 1)


def test_naming_the_latest_checkpoint_is_an_ordinary_resume(run, deep):
    graph, a, _ = deep
    assert run(graph, Command(resume=1), run.state(graph).config) == {"log": ["a", "b", "q=1"]}
    assert a.calls == 1


@pytest.mark.parametrize("edit", [[], ["edit"]])
def test_time_travel_starts_at_the_subgraphs_own_checkpoint(run, deep, edit):
    graph, a, b = deep
    namespace = innermost(run, graph).config["configurable"]["checkpoint_ns"]
    run(graph, Command(resume=1))
    inside = {"configurable": {"thread_id": "t", "checkpoint_ns": namespace}}
    config = run.before(graph, "b", inside).config
    if edit:
        config = run.update(graph, {"log": edit}, config)
    assert list(questions(run(graph, None, config))) == ["q"]
    assert run(graph, Command(resume=2)) == {"log": ["a", *edit, "b", "q=2"]}
    assert (a.calls, b.calls) == (1, 2)


def test_a_replay_of_the_parent_starts_the_subgraph_afresh(run, deep):
    graph, a, _ = deep
    run(graph, Command(resume=1))
    assert list(questions(run(graph, None, run.before(graph, "middle").config))) == ["q"]
    assert a.calls == 2


def test_a_past_question_in_a_subgraph_is_answered_anew_without_its_earlier_nodes(run, deep):
    graph, a, _ = deep
    paused = run.state(graph).config
    run(graph, Command(resume=1))
    assert run(graph, Command(resume=2), paused) == {"log": ["a", "b", "q=2"]}
    assert a.calls == 1


def test_a_replay_rewinds_what_a_subgraph_remembers(run):
    child = chain("visit").compile(checkpointer=True)
    graph = saved(only(lambda state: {"value": len(child.invoke({})["log"])}))
    run(graph, {})
    run(graph, {})
    assert run(graph, None, run.before(graph, "node").config)["value"] == 2


def test_a_breakpoint_in_a_subgraph_pauses_the_whole_run(run):
    graph = saved(only(chain("a", "b").compile(interrupt_before=["b"])))
    run(graph, {})
    assert run.state(graph, subgraphs=True).tasks[0].state.next == ("b",)
    assert run(graph, None) == {"log": ["a", "b"]}


def test_a_subgraph_is_found_without_source_and_beside_an_unset_variable():
    scope = {"team": type("Team", (), {"child": chain("inner").compile()})}
    exec("def node(state): return [team.child.invoke(state) for _ in 'a'][0]", scope)

    def enclosing(state):
        return child.invoke(state) or later

    child = chain("inner").compile()
    graph = chain(compiled=scope["node"], enclosing=enclosing).compile()
    assert dict(graph.get_subgraphs()) == {"compiled": scope["team"].child, "enclosing": child}
    later = None
