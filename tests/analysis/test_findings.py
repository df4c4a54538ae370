"""Each finding: a graph that has it and misbehaves, and a mended twin that does neither."""

import linecache
from typing import Literal

import pytest
from typing_extensions import TypedDict

from stepgraph.analysis import check
from stepgraph.errors import GraphRecursionError, InvalidUpdateError, UnknownNodeError
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send
from stepgraph.warnings import GraphWarning
from tests.analysis.kit import State, build, note

pytestmark = pytest.mark.filterwarnings("error")


def run(builder, **input):
    return builder.compile().invoke({"log": [], **input}, {"recursion_limit": 30})


def only(builder, kind, *nodes):
    [finding] = check(builder.compile())
    assert (finding.kind, finding.nodes) == (kind, nodes)
    return finding


def clean(builder, **input):
    assert check(builder.compile()) == []
    return run(builder, **input)


def line_of(finding):
    file, _, line = finding.location.rpartition(":")
    return linecache.getline(file, int(line)).strip()


def test_unreachable_node():
    builder = build("> draft")
    builder.add_node("review", note("review"))
    builder.add_sequence([("send", note("send"))]).add_edge("review", "send")
    finding = only(builder, "unreachable-node", "review", "send")
    assert line_of(finding) == 'builder.add_node("review", note("review"))'
    assert run(builder)["log"] == ["draft"]
    assert clean(build("> draft review send"))["log"] == ["draft", "review", "send"]


def test_loop_of_edges_ignores_its_routers_way_out():
    def is_done(state):
        return END if len(state["log"]) > 3 else "write"

    faulty = build("> write judge write").add_conditional_edges("judge", is_done)
    only(faulty, "endless-loop", "write", "judge")
    with pytest.raises(GraphRecursionError):
        run(faulty)
    assert len(clean(build("> write judge").add_conditional_edges("judge", is_done))["log"]) == 4


def test_loop_whose_router_never_leaves():
    def graph(otherwise):
        return build("> plan", "act plan", "ask plan").add_conditional_edges(
            "plan", lambda state: "act" if len(state["log"]) < 3 else otherwise
        )

    only(graph("ask"), "endless-loop", "plan", "act", "ask")
    with pytest.raises(GraphRecursionError):
        run(graph("ask"))
    mended = build("> plan", "act plan").add_conditional_edges(
        "plan", lambda state: "act" if len(state["log"]) < 3 else END
    )
    assert clean(mended)["log"] == ["plan", "act", "plan"]


def test_loop_of_gotos():
    ping, pong = (lambda state: Command(goto="pong")), (lambda state: Command(goto="ping"))
    faulty = build("> ping", ping=ping, pong=pong)
    only(faulty, "endless-loop", "ping", "pong")
    with pytest.raises(GraphRecursionError):
        run(faulty)
    assert clean(build("> ping", ping=ping, pong=note("pong")))["log"] == ["pong"]


def test_join_that_runs_twice():
    faulty = build("> a short merge end", "a long longer merge")
    finding = only(faulty, "join-runs-twice", "merge", "longer", "short")
    assert "add_edge(['longer', 'short'], 'merge')" in finding.fix
    assert run(faulty)["log"].count("merge") == 2
    joined = build("> a short", "a long longer", "merge").add_edge(["short", "longer"], "merge")
    deferred = build(
        "> a short merge", "a long longer merge", merge=(note("merge"), {"defer": True})
    )
    for mended in (joined, deferred):
        assert clean(mended)["log"] == ["a", "long", "short", "longer", "merge"]


def test_join_that_runs_twice_behind_a_router_and_in_a_loop():
    faulty = build("a b merge", "a merge")
    faulty.add_conditional_edges(START, lambda state: state["pick"], ["a", END])
    faulty.add_conditional_edges("merge", lambda state: "a" if state.get("total") else END)
    only(faulty, "join-runs-twice", "merge", "a", "b")
    assert run(faulty, pick="a")["log"].count("merge") == 2


def test_join_that_runs_twice_through_an_edge_beside_it():
    faulty = build("> a b", "a c d", "a merge").add_edge(["b", "d"], "merge")
    only(faulty, "join-runs-twice", "merge", "a", "b", "d")
    assert run(faulty)["log"].count("merge") == 2


def pick_one(state):
    if state["pick"] == "web":
        return "web"
    return ["web", "docs"]


@pytest.mark.parametrize("paths", [("> a", "web", "docs read"), ("> a", "> web", "docs read")])
def test_join_that_never_fills(paths):
    def graph(**nodes):
        builder = build(*paths, **nodes)
        if "> web" in paths:
            return builder.add_conditional_edges("a", lambda s: END if s["pick"] else "docs")
        return builder.add_conditional_edges("a", pick_one)

    faulty = graph(merge=None).add_edge(["web", "read"], "merge")
    only(faulty, "join-never-fills", "merge", "read")
    with pytest.warns(GraphWarning, match="still waiting"):
        assert "merge" not in run(faulty, pick="web")["log"]
    mended = graph(merge=(note("merge"), {"defer": True}))
    mended.add_edge("web", "merge").add_edge("read", "merge")
    assert clean(mended, pick="web")["log"] == ["a", "web", "merge"]


def decide(state):
    if state["pick"] == "no":
        return Command(goto="refuse")
    return Command(goto="pay")


def decide_unseen(state) -> Command[Literal["refuse", "pay"]]:
    return {"no": Command(goto="refuse")}[state["pick"]]


@pytest.mark.parametrize("node", [decide, decide_unseen])
def test_goto_beside_an_edge(node):
    faulty = build("> decide pay", "refuse", decide=node)
    only(faulty, "goto-and-edge", "decide", "pay")
    assert run(faulty, pick="no")["log"] == ["pay", "refuse"]
    assert clean(build("> decide", "pay", "refuse", decide=node), pick="no")["log"] == ["refuse"]


class Total(TypedDict):
    total: int


def by_annotation(state) -> Total:
    return dict.fromkeys(["total"], 2)


def by_local_name(state):
    update = {"total": 2}
    update["log"] = []
    return update


def by_helper(state):
    return by_local_name(state)


async def by_command(state):
    return Command(update=dict(total=2))  # noqa: C408


class ByMethod:
    def __call__(self, state):
        return self.result()

    def result(self):
        return Total(total=2)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "writer",
    [lambda s: {"total": 2}, by_annotation, by_local_name, by_helper, by_command, ByMethod()],
)
async def test_parallel_writes(writer):
    writers = {"left": lambda state: {"total": 1}, "right": writer}
    faulty = build("> a left", "> b right", **writers)
    only(faulty, "parallel-writes", "left", "right")
    with pytest.raises(InvalidUpdateError, match="total"):
        await faulty.compile().ainvoke({})
    mended = build("> a left", "> b later right", **writers).compile()
    assert check(mended) == []
    assert (await mended.ainvoke({}))["total"] == 2


def test_parallel_writes_of_sends():
    def graph(worker):
        return build(worker=worker).add_conditional_edges(
            START, lambda state: [Send("worker", word) for word in state["pick"].split()]
        )

    faulty = graph(lambda word: {"total": len(word)})
    only(faulty, "parallel-writes", "worker")
    with pytest.raises(InvalidUpdateError, match="total"):
        run(faulty, pick="a bc")
    assert clean(graph(lambda word: {"log": [len(word)]}), pick="a bc")["log"] == [1, 2]


class Totle(TypedDict):
    totle: int


def misspelt_in_annotation(state) -> Totle:
    return dict.fromkeys(["totle"], 2)


def misspelt_in_dict(state):
    return {
        "log": [],
        "totle": 2,
    }


@pytest.mark.parametrize(
    ("writer", "line"),
    [
        (misspelt_in_dict, '"totle": 2,'),
        (misspelt_in_annotation, "def misspelt_in_annotation(state) -> Totle:"),
    ],
)
def test_misspelt_key(writer, line):
    faulty = build("> add", add=writer)
    finding = only(faulty, "unknown-key", "add")
    assert (line_of(finding), finding.fix) == (line, "Did you mean 'total'?")
    with pytest.warns(GraphWarning, match="totle"):
        assert "total" not in run(faulty)
    assert clean(build("> add", add=by_annotation))["total"] == 2


def test_lambdas_on_one_line_are_told_apart():
    builder = build("> a b", a=lambda s: {"totle": 1}, b=lambda s: {"total": 1})
    only(builder, "unknown-key", "a")


@pytest.mark.parametrize(("typo", "meant"), [("reveiw", "review"), ("END", END)])
def test_misspelt_node(typo, meant):
    def graph(choice):
        builder = build("> draft", "review", "keep review")
        return builder.add_conditional_edges("draft", lambda s: choice if s["pick"] else "keep")

    only(graph(typo), "misspelt-node", "draft")
    with pytest.raises(UnknownNodeError):
        run(graph(typo), pick="y")
    assert clean(graph(meant), pick="y")["log"] == ["draft", "review"][: 1 + (meant != END)]


class Plain(TypedDict):
    log: list
    total: int


@pytest.mark.parametrize(
    ("child", "added"),
    [
        (build("> inner"), ["inner"]),
        (build("> inner", schema=Plain, inner=lambda state: {"total": 1}), []),
    ],
)
def test_subgraph_that_duplicates(child, added):
    faulty = build("> first child", child=child.compile())
    only(faulty, "subgraph-duplicates", "child")
    assert run(faulty)["log"] == ["first", "first", *added]
    mended = build("> first child", child=(child.compile(), {"returns": "writes"}))
    assert clean(mended)["log"] == ["first", *added]


def test_a_subgraphs_findings_carry_its_path():
    inner = build("> a", a=lambda state: {"totle": 1}).compile()
    middle = build("> call", call=lambda state: {"total": inner.invoke({})["total"]}).compile()
    outer = build("> team", team=(middle, {"returns": "writes"}))
    finding = only(outer, "unknown-key", "team:call:a")
    assert finding.message.startswith("In subgraph 'team:call': ")


def test_a_builder_is_checked_and_other_things_are_refused():
    assert [finding.kind for finding in check(build("> a", "b"))] == ["unreachable-node"]
    with pytest.raises(ValueError, match="entrypoint"):
        check(StateGraph(State).add_node("a", note("a")))
    with pytest.raises(TypeError, match="takes a graph, not a dict"):
        check({})
