"""Every difference that a case may show is documented, and is real."""

from pathlib import Path

import pytest

from tests.differential.allowed import BY_CHANCE, RACE, RULES
from tests.differential.cases import Call, Node
from tests.differential.compare import compare
from tests.differential.samples import GO, LOG, around, calling, case, graph

PAGE = Path(__file__).parents[2] / "docs" / "differences.md"
EDIT, NONE, EXIT = Call("edit"), Call("none"), Call(durability="exit")
ASKS = Node("p", LOG, asks=1)
CLASH = graph(Node("a", ("last",)), Node("b", ("last",)), starts=("b",))
STOPS = graph(Node("p", edges=("q",)), "q", before=("q",))
REMEMBERS = around(graph("p", checkpointer=True))
UPDATE = Call("command", writes=("last",))

EXAMPLES = {
    "Graphs called by parallel tools": case(
        calling("plain", "agent"), Call(modes=("messages",), subgraphs=True)
    ),
    "A finished tool call beside one that pauses or fails": case(calling("plain", "asks"), GO, GO),
    "Tool calls still running when another pauses or fails": case(
        calling("fails", "says", "says", "says"), Call(modes=("custom",))
    ),
    "Answers to parallel tool calls": case(calling("asks", "asks")),
    "A finished error handler beside a node that pauses or fails": case(
        graph(Node("a", fails=1, handler="writes"), ASKS, starts=("p",)), GO, GO
    ),
    "A cached node that was given an answer": case(
        graph(Node("a", asks=2, cached=True)), GO, GO, GO, Call(back=3)
    ),
    "The messages of a cache hit": case(
        graph(Node("a", saying="chat", cached=True), schema="chat"), GO, Call(back=2)
    ),
    "Writes that cannot be merged": case(CLASH),
    "Short-lived keys of a paused step": case(graph(ASKS, Node("q", ("note",)), starts=("q",))),
    "A question that has been answered": case(around(graph(ASKS, after=("p",))), GO, GO),
    "An error that a later attempt got past": case(
        graph(Node("p", fails=1), Node("q", asks=1), starts=("q",)), GO, GO
    ),
    "A cancelled node": case(
        graph(
            Node("b", graph=graph(Node("r", fails=1))),
            Node("c", graph=graph(Node("p", graph=graph("x")))),
            starts=("c",),
        )
    ),
    "A node that fails after its answer": case(
        graph(Node("a", asks=1, fails=2)), GO, Call(modes=("updates",))
    ),
    "A call that names a subgraph's checkpoint": case(around(graph(ASKS)), GO, Call(inside=True)),
    "Tasks that the caller's `goto` started": case(
        graph("a", ASKS), GO, Call("command", goto=("p",))
    ),
    "An edit in the name of a finished task": case(
        graph(ASKS, "q", starts=("q",)),
        GO,
        Call("edit", writes=("log", "total"), as_node="q"),
    ),
    "The order of a step's tasks after an edit": case(
        graph("a", "b", starts=("b",), added_backwards=True), EDIT, Call(modes=("tasks",))
    ),
    "An empty `Command`": case(graph("a"), GO, Call("command")),
    "Resuming a thread that does not exist": case(graph("a"), Call("answer")),
    "A `Command` as a thread's first input": case(graph("a"), Call("command", writes=LOG)),
    "Two `Command`s with updates at one checkpoint": case(graph("a"), GO, UPDATE, UPDATE),
    "Answering a past checkpoint": case(graph(ASKS), GO, GO, Call(back=2)),
    "Answering with a subgraph's config": case(
        around(graph(Node("p", asks=2))), GO, Call(inside=True)
    ),
    "Replaying from inside a subgraph": case(around(STOPS), GO, Call(inside=True)),
    "A new answer after a failure": case(graph(Node("a", LOG, asks=1, fails=2)), GO, GO, GO),
    "Going on without answering the next question": case(graph(Node("a", asks=2)), GO, GO, NONE),
    "Answers to a subgraph that saves nothing": case(
        around(graph(ASKS, checkpointer=False)), GO, Call(by_id=1)
    ),
    "An answer without an id": case(
        around(graph(ASKS, before=("p",)), Node("c", asks=1), starts=("c",)), GO, GO
    ),
    "A subgraph that remembers, inside one that saves nothing": case(
        around(
            graph(
                Node("p", edges=("q",), graph=graph("x", checkpointer=True)),
                Node("q", fails=1),
                checkpointer=False,
            )
        ),
        GO,
        GO,
    ),
    'A join in a step that pauses under `durability="exit"`': case(
        graph(Node("a", edges=("p", "c")), ASKS, "c", "d", joins=((("a", "c"), "d"),)), EXIT
    ),
    "An async router after a handoff": case(
        graph(Node("a", routes=((),), graph=graph(Node("p", hands_off=True))))
    ),
    "Finished work when a node is retried": case(graph(Node("b", tasks=1, retried=True))),
    "Several handoffs from one step": case(
        around(graph(*(Node(name, LOG, hands_off=True) for name in "pq"), starts=("q",)))
    ),
    "The nodes of a cancelled subgraph": case(
        graph(
            Node("a", edges=("b", "c")),
            Node("b", fails=1),
            Node("c", graph=graph("p", "q", starts=("q",))),
        )
    ),
    "A new call of a subgraph that remembers": case(REMEMBERS, GO, Call("command", goto=("a",))),
    "Naming the latest edit or fork again": case(
        graph("a", ASKS, starts=("p",)), EDIT, GO, Call("none", back=1)
    ),
    "A question in a subgraph that is then cancelled": case(
        graph(
            Node("a", LOG, edges=("b", "c")),
            Node(
                "b", graph=graph(Node("p", ("total",), edges=("r",), fails=2), Node("r", fails=3))
            ),
            Node(
                "c", graph=graph(Node("p", tasks=1), Node("q", asks=1), starts=("q",)), wraps=True
            ),
        ),
        GO,
        GO,
        Call(modes=("tasks",), subgraphs=True),
    ),
    "New input at a past checkpoint": case(REMEMBERS, GO, Call("input", back=2)),
    "An edit and a pending `goto`": case(
        graph(Node("a", gotos=(("b",),)), "b", before=("b",)), GO, EDIT
    ),
    "An edit after a node with several triggers": case(
        graph(Node("a", edges=("b",)), "b", joins=((("a",), "b"),)), GO, EDIT
    ),
    "An edit after a caller's `Command`": case(graph("a"), GO, UPDATE, EDIT),
    "An edit while a subgraph is paused": case(around(STOPS), GO, EDIT),
    '`durability="sync"` and a subgraph that saves nothing': case(
        around(graph("p", checkpointer=False)), Call(durability="sync")
    ),
    'Subgraphs under `durability="exit"`': case(
        graph(Node("a", asks=1, graph=graph("p"), wraps=True)), EXIT
    ),
    'Writes that cannot be merged under `durability="exit"`': case(CLASH, EXIT),
}


def test_every_rule_is_a_row_of_the_page():
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    rows = {line.split("|")[1].strip() for line in lines if line.startswith("|")}
    assert {RACE, *(rule.name for rule in RULES)} - rows == set()


@pytest.mark.parametrize("name", sorted({rule.name for rule in RULES} - BY_CHANCE))
def test_a_rule_explains_a_real_difference(name):
    assert compare(EXAMPLES[name], rules=()).difference
    verdict = compare(EXAMPLES[name])
    assert verdict.difference is None, str(verdict.difference)
    assert name in verdict.notes
