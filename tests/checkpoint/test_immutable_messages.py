"""Savers that reuse message objects: by the program's promise, or because a server holds none."""

from random import Random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint._serving import ServedThreads
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.serde.jsonplus import pack
from stepgraph.errors import MessageEditedError
from stepgraph.graph import START, MessagesState, StateGraph
from tests.checkpoint.driver import config


def chat(
    saver, node=lambda state: {"messages": [AIMessage("Yes.", id=f"a{len(state['messages'])}")]}
):
    return StateGraph(MessagesState).add_node("reply", node).add_edge(START, "reply").compile(saver)


def opening(count=40):
    return {"messages": [HumanMessage(f"Line {n}", id=f"m{n}") for n in range(count)]}


def say(graph, text="More", thread="t"):
    return graph.invoke({"messages": [HumanMessage(text, id=text)]}, config(thread))["messages"]


def stored(graph, thread="t"):
    return graph.get_state(config(thread)).values["messages"]


def served():
    ServedThreads(saver := open_saver(":memory:")).recycle_objects()
    return saver


@pytest.mark.parametrize("promise", [False, True])
def test_turns_share_old_messages_only_under_the_promise(url, promise):
    with open_saver(url, immutable_messages=promise) as saver:
        (graph := chat(saver)).invoke(opening(), config())
        first, second = say(graph, "One"), say(graph, "Two")
        assert [old is new for old, new in zip(first, second, strict=False)] == [promise] * 35 + [
            False
        ] * 8
        first.clear()
        second[-1].content = "The caller's own"
        assert say(graph, "Three")[:-2] == stored(graph)[:-2]
        assert [len(stored(graph)), stored(graph)[-3].content] == [47, "Yes."]


def edit(messages, chance):
    """Do something that the promise allows, and return a write."""
    name, old = f"n{chance.random()}", chance.choice(messages)
    match chance.randrange(8):
        case 0:
            return [old.model_copy(update={"content": name})]
        case 1:  # Equal to the last one of its kind, but with another type inside.
            value = chance.choice([1, True, 1.0])
            return [messages[0].model_copy(update={"additional_kwargs": {"flag": value}})]
        case 2:
            return [RemoveMessage(messages[0].id), AIMessage(name, id=name)]
        case 3:
            messages[-1].content = name
        case 4:
            messages[chance.randrange(len(messages))] = HumanMessage(name, id=name)
        case 5:
            messages.insert(chance.randrange(len(messages)), messages.pop())
    return [AIMessage(name, id=name)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("option", [True, "check", "served"])
def test_a_program_that_keeps_the_promise_has_the_same_history(option, seed):
    def history(saver):
        chance = Random(seed)
        inner = chat(None, lambda state: {"messages": edit(state["messages"], chance)})
        with saver:
            graph = chat(saver, inner if seed % 2 else inner.builder.nodes["reply"].runnable)
            results = [pack(graph.invoke(opening(30), config()))]
            for turn in range(12):
                results.append(pack(say(graph, f"Turn {turn}")))
                if turn % 7 == 3:
                    past = [*graph.get_state_history(config(), limit=5)][-1]
                    results.append(pack(graph.invoke(None, past.config)))
            return results, [pack(each.values) for each in graph.get_state_history(config())]

    saver = served() if option == "served" else InMemorySaver(immutable_messages=option)
    assert history(saver) == history(InMemorySaver())


def test_threads_that_share_messages_keep_their_own_histories():
    graph, shared = chat(InMemorySaver(immutable_messages=True)), opening(20)["messages"]
    for thread in "ab":
        own = [HumanMessage(thread, id=f"{thread}{n}!") for n in range(20)]
        graph.invoke({"messages": shared + own}, config(thread))
    for thread in "ab":
        graph.invoke({"messages": [HumanMessage("Edited", id="a0!")]}, config(thread))
    assert [(len(stored(graph, each)), stored(graph, each)[20].content) for each in "ab"] == [
        (42, "Edited"),
        (43, "b"),
    ]


@pytest.mark.parametrize("culprit", ["node", "caller"])
def test_check_names_a_message_that_was_edited_and_loses_nothing(culprit):
    def meddle(state):
        state["messages"][3].additional_kwargs["seen"] = True
        return {"messages": [AIMessage("Done")]}

    saver = InMemorySaver(immutable_messages="check")
    result = chat(saver).invoke(opening(), config())
    if culprit == "caller":
        meddle(result)
    with pytest.raises(MessageEditedError, match="HumanMessage with id 'm3'"):
        say(chat(saver, meddle) if culprit == "node" else chat(saver))
    assert say(chat(saver), "Again")[:40] == opening()["messages"]


def test_a_value_that_is_no_setting_is_refused():
    with pytest.raises(ValueError, match="True, False or 'check', not 'yes'"):
        open_saver(":memory:", immutable_messages="yes")


def test_a_server_recycles_only_objects_that_are_its_own_and_unchanged():
    constant, seen = SystemMessage("Shared by all threads", id="constant"), []

    def node(state):
        seen.append([*state["messages"]])
        if len(seen) == 3:
            state["messages"][5].content = "Never written"
            return {}
        return {"messages": [constant] if len(seen) == 1 else []}

    with served() as saver:
        (graph := chat(saver, node)).invoke(opening(10), config())
        for turn in range(3):
            say(graph, f"Turn {turn}")
    assert seen[1][10] == constant and seen[1][10] is not constant
    assert [old is new for old, new in zip(seen[1], seen[2], strict=False)] == [True] * 11 + [False]
    assert seen[3][4] is seen[2][4]
    assert seen[3][5].content == "Line 5"


@pytest.mark.parametrize("promise", [False, True])
def test_savers_that_take_turns_on_a_thread_read_only_what_the_other_added(tmp_path, promise):
    def reply(state):
        edited = [HumanMessage("Edited", id="m3")] if state["messages"][-1].id == "Turn 36" else []
        return {"messages": [*edited, AIMessage("Yes. " * 30)]}

    path, fetched, results = tmp_path / "state.db", [], []
    with open_saver(path, immutable_messages=promise) as one, open_saver(path) as other:
        graphs, fetch = [chat(other, reply), chat(one, reply)], one._storage.segments
        one._storage.segments = lambda key, ids: fetched.extend(ids) or fetch(key, ids)
        graphs[1].invoke(opening(), config())
        for turn in range(40):
            fetched.clear()
            results.append(say(graphs[turn % 2], f"Turn {turn}"))
            assert len(fetched) <= 6 or turn == 37  # That reads the subtree with the edit.
            assert results[-1] == stored(graphs[0])
    assert (results[33][0] is results[35][0]) == promise
    assert results[-1][3].content == "Edited"
