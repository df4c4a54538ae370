"""Faults that random cases found, each shrunk."""

from typing import TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, interrupt
from tests.differential.cases import END, Call, Node
from tests.differential.compare import compare
from tests.differential.play import THREAD, Player
from tests.differential.samples import GO, LOG, around, calling, case, graph

EDIT = Call("edit")
CLASH = [Node(name, writes=("last",)) for name in "cd"]
REMEMBERS = graph(Node("x", fails=1), checkpointer=True)
REPLIES = graph(Node("u", saying="reply"), schema="chat")

AS_IN_LANGGRAPH = {
    "a Send starts before the nodes of its step and writes after them": case(
        graph(Node("a", edges=("b",), routes=((">c",),)), Node("b", LOG), Node("c", LOG)),
        Call(modes=("tasks", "checkpoints")),
    ),
    "a deferred node runs beside Sends": case(
        graph(Node("a", writes=LOG, defer=True), routes=((">a",),))
    ),
    "new input releases no deferred node early": case(
        graph("a", Node("c", defer=True), starts=("c",), before=("a",)), GO, Call("input")
    ),
    "a checkpoint that is not stored is no parent": case(
        graph("a"), Call(modes=("checkpoints",), durability="exit")
    ),
    "a subgraph's breakpoint follows its sibling's values": case(
        around(graph("p", before=("p",)), Node("c", LOG), starts=("c",)),
        Call(modes=("updates", "values")),
    ),
    "a question is streamed though its siblings clash": case(
        graph(Node("a", asks=1), *CLASH, starts=("c", "d")), Call(modes=("updates",))
    ),
    "a caller's update shows in its checkpoint": case(graph("a"), GO, Call("command", writes=LOG)),
    "an edit keeps no edge of an earlier edit": case(
        graph(Node("a", edges=("b",)), "b"), Call("edit", as_node="a"), EDIT
    ),
    "an edit that sends again keeps no edge of the earlier Sends": case(
        graph(
            Node("a", routes=((">b",),), has_path_map=True),
            Node("b", edges=("c",)),
            "c",
            before=("c",),
        ),
        GO,
        EDIT,
    ),
    "a thread that was only cleared has nothing to continue": case(
        graph("a"), Call("edit", as_node=END), Call("none")
    ),
    "input at the latest checkpoint rewinds no subgraph": case(
        around(graph(Node("p", graph=REMEMBERS)), "b"), GO, Call("edit", as_node="b"), Call(back=1)
    ),
    "a subgraph does not use its parent's cache": case(
        around(graph(Node("p", graph=graph(Node("x", cached=True))))), GO, Call(back=2)
    ),
    "a node fails once in the stream, though its handler fails too": case(
        graph(Node("a", fails=1, handler="fails")), *[Call(modes=("tasks",))] * 3
    ),
    "only the nearest stream gets a custom chunk": case(
        graph(Node("a", graph=graph(Node("p", says=True)), wraps=True, streams="custom")),
        Call(modes=("custom",), subgraphs=True),
    ),
    "a graph on its own thread keeps the outer checkpoint in its metadata": case(
        graph(Node("a", graph=REPLIES, wraps=True, own_thread=True)),
        GO,
        Call(back=1, modes=("messages",), subgraphs=True),
    ),
    "a graph that one of several tools calls has the node's namespace in its metadata": case(
        calling("agent", "plain"), Call(modes=("messages",), subgraphs=True)
    ),
    "a handoff's message is not streamed": case(
        around(graph(Node("p", saying="reply", hands_off=True), schema="chat"), schema="chat"),
        Call(modes=("messages",), subgraphs=True),
    ),
}


@pytest.mark.parametrize("name", AS_IN_LANGGRAPH)
def test_as_in_langgraph(name):
    verdict = compare(AS_IN_LANGGRAPH[name])
    assert verdict.difference is None, str(verdict.difference)
    assert verdict.notes <= {"Writes that cannot be merged"}


def test_a_goto_outlasts_several_edits():
    writer = Node("a", edges=("b",), gotos=(("c",),))
    with Player("stepgraph", case(graph(writer, "b", "c", before=("c",)))) as player:
        turns = [player.play(call) for call in (GO, EDIT, EDIT, EDIT)]
    assert [turn.state.next for turn in turns] == [("b", "c")] * 4


def test_a_resume_that_fails_before_its_first_step_leaves_the_thread_free():
    class State(TypedDict, total=False):
        answer: str

    class LosesAReply(InMemorySaver):
        loses = False

        def put_writes(self, *args):
            super().put_writes(*args)
            if self.loses:
                self.loses = False
                raise ConnectionError

    saver = LosesAReply()
    builder = StateGraph(State).add_node("ask", lambda state: {"answer": interrupt("?")})
    asking = builder.add_edge(START, "ask").compile(saver)
    asking.invoke({}, THREAD)
    saver.loses = True
    with pytest.raises(ConnectionError) as failure:  # its traceback keeps the failed run alive
        asking.invoke(Command(resume="yes"), THREAD)
    assert asking.invoke(None, THREAD) == {"answer": "yes"}, failure
