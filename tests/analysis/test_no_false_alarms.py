"""Graphs that look like mistakes and are not. Each is run, to show that it is sound."""

import json
import random
import subprocess
import sys
from collections import Counter
from functools import partial, wraps
from pathlib import Path
from typing import Literal

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from typing_extensions import TypedDict

from stepgraph.analysis import check
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphRecursionError, InvalidUpdateError
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command, Overwrite, Send, interrupt
from stepgraph.warnings import GraphWarning
from tests.analysis.kit import THREAD, State, build

pytestmark = pytest.mark.filterwarnings("error")

ROOT = Path(__file__).parents[2]
COMMANDS = {"b": Command(goto="b")}


def sound(builder, input=None, **options):
    graph = builder.compile(InMemorySaver(), **options)
    assert check(graph) == []
    return graph.invoke(input or {"log": [], "pick": "b"}, {**THREAD, "recursion_limit": 30})


def redirected(function):
    @wraps(function)
    def wrapper(state):
        return Command(update=function(state), goto="b")

    return wrapper


def reassigned(state):
    result = {}
    for result in COMMANDS.values():  # noqa: B007
        pass
    return result


def appended(state):
    commands = []
    commands.append(COMMANDS["b"])
    return commands


def state_replaced(state):
    state = COMMANDS[state["pick"]]
    return state  # noqa: RET504


def with_default(state, target="a"):
    return Command(goto=target)


def generated(state):
    yield COMMANDS["b"]


class Stateful:
    target = "a"

    def __call__(self, state):
        self.target = "b"
        return Command(goto=self.target)


HANDS_OFF = build("> x", x=lambda s: Command(graph=Command.PARENT, goto="b")).compile()
TEAMS = {"b": HANDS_OFF}


def calls_a_subgraph(state):
    TEAMS[state["pick"]].invoke(state)
    return {"total": 1}


@pytest.mark.parametrize(
    "node",
    [
        lambda state: COMMANDS[state["pick"]],
        lambda state: Command(goto=state["pick"]),
        lambda state: Command(**{"goto": "b"}),  # noqa: PIE804
        lambda state: [Send("b", {})],
        lambda state: RunnableLambda(lambda state: COMMANDS["b"]),
        RunnableLambda(lambda state: state) | (lambda state: COMMANDS["b"]),
        eval("lambda state: COMMANDS['b']"),
        redirected(lambda state: {"total": 1}),
        partial(with_default, target="b"),
        reassigned,
        appended,
        state_replaced,
        generated,
        Stateful(),
        HANDS_OFF,
        calls_a_subgraph,
    ],
)
def test_a_node_that_only_a_goto_reaches(node):
    assert sound(build("> a", "b", a=node))["log"] == ["b"]


def test_a_node_that_only_a_tool_reaches():
    def escalate():
        """Go on to a person."""
        return Command(goto="person", update={"messages": [REPLY]})

    builder = StateGraph(MessagesState).add_node("tools", ToolNode([escalate]))
    builder.add_node("person", lambda state: {"messages": ["here"]}).add_edge(START, "tools")
    asked = AIMessage("", tool_calls=[{"name": "escalate", "args": {}, "id": "1"}])
    assert sound(builder, {"messages": [asked]})["messages"][-1].content == "here"


REPLY = {"role": "tool", "content": "ok", "tool_call_id": "1"}


def test_a_node_that_only_an_error_handler_reaches():
    failing = (lambda state: {"total": 1 // 0}, {"error_handler": lambda s: Command(goto="b")})
    assert sound(build("> a", "b", a=failing))["log"] == ["b"]


def test_a_send_gets_past_a_path_map():
    builder = build("> a", "b").add_conditional_edges(
        "a", lambda state: list(map(Send, [state["pick"]], [{}])), [END]
    )
    assert sound(builder)["log"] == ["a", "b"]


def test_a_stub_router_is_taken_at_its_word():
    def route(state) -> Literal["b", "c"]:
        return "b"

    assert sound(build("> a", "b", "c").add_conditional_edges("a", route))["log"] == ["a", "b"]


def ask(state):
    return {"pick": interrupt("next?")}


class Asker:
    def __call__(self, state):
        return {"pick": self.question()}

    def question(self):
        return interrupt("next?")


@pytest.mark.parametrize(
    "asker",
    [
        ask,
        lambda s: {"pick": ask(s)["pick"]},
        Asker(),
        (build("> x", x=ask).compile(), {"returns": "writes"}),
    ],
)
def test_a_conversation_may_loop_for_ever(asker):
    assert "__interrupt__" in sound(build("> answer ask answer", ask=asker))


def test_a_loop_with_a_breakpoint():
    assert sound(build("> a b a"), interrupt_before=["b"])["log"] == ["a"]


def test_a_loop_left_by_a_handoff_or_an_empty_list():
    def leave(state):
        return Command(graph=Command.PARENT, goto="b") if len(state["log"]) > 1 else None

    child = build("> x leave x", leave=leave).compile()
    assert sound(build("> a", "b", a=child))["log"] == ["b"]
    loop = build("> a").add_conditional_edges("a", lambda s: [] if len(s["log"]) > 1 else ["a"])
    assert sound(loop)["log"] == ["a", "a"]


def test_alternatives_may_differ_in_length_and_write_one_key():
    def total(state):
        return {"total": 1}

    builder = build("> a", "b merge", "c d merge", b=total, c=total)
    builder.add_conditional_edges("a", lambda state: "b" if state["pick"] else "c")
    assert sound(builder)["log"] == ["a", "merge"]


def annotated_as_the_state(state) -> State:
    return dict.fromkeys(["log"], [])  # noqa: RUF024


def sometimes(state):
    if state["pick"] == "never":
        return {"total": 2}
    return None


def popped(state):
    update = {"total": 2, "scratch": 1}
    del update["total"], update["scratch"]
    return update


def replaced(state):
    update = {"total": 2, "scratch": 1}
    update = {}
    return update  # noqa: RET504


class Optional(TypedDict, total=False):
    total: int


def optional(state) -> Optional:
    return dict.fromkeys([])


@pytest.mark.parametrize("other", [annotated_as_the_state, sometimes, popped, replaced, optional])
def test_a_write_that_may_not_happen(other):
    assert sound(build("> a", "> b", a=lambda state: {"total": 1}, b=other))["total"] == 1


def test_a_setting_may_rule_a_branch_out():
    def node(*, jumps):
        return lambda state: Command(goto="c", update={"extra": 1}) if jumps else {"total": 1}

    assert sound(build("> a b c", a=node(jumps=False)))["log"] == ["b", "c"]


def test_a_router_may_serve_graphs_with_other_nodes():
    builder = build("> a", "b").add_conditional_edges("a", lambda s: "b" if s["pick"] else "audit")
    assert sound(builder)["log"] == ["a", "b"]


def test_a_join_that_is_skipped_whole_or_filled_in_turns():
    whole = build("> a", "b", "c", "merge").add_edge(["b", "c"], "merge")
    whole.add_conditional_edges("a", lambda state: END if state["pick"] else ["b", "c"])
    assert sound(whole)["log"] == ["a"]
    turns = build("> a", "b a", "c", "merge").add_edge(["b", "c"], "merge")
    turns.add_conditional_edges("a", lambda state: "c" if "b" in state["log"] else "b")
    assert sound(turns)["log"] == ["a", "b", "a", "c", "merge"]


def test_a_join_that_another_route_fills_in_time():
    builder = build("> a b", "a merge").add_edge(["a", "b"], "merge")
    builder.add_conditional_edges(START, lambda state: state["pick"], ["b"])
    with pytest.warns(GraphWarning, match="still waiting"):  # For a second round.
        assert sound(builder)["log"].count("merge") == 1


def test_sends_beside_an_edge_are_a_fan_out():
    builder = build("> a b", "c", a=lambda state: Command(goto=[Send("c", {})]))
    assert sound(builder)["log"] == ["b", "c"]


class Plain(TypedDict):
    log: list


class TotalOnly(TypedDict):
    total: int


@pytest.mark.parametrize(
    "child",
    [
        build("> inner", schema=Plain),
        build("> inner", inner=lambda state: {"log": Overwrite(["inner"])}),
        StateGraph(State, input_schema=TotalOnly)
        .add_node("inner", lambda state: {"log": ["inner"]})
        .add_edge(START, "inner"),
    ],
)
def test_a_subgraph_that_returns_only_new_items(child):
    builder = build("> first child", child=child.compile())
    assert sound(builder, {"total": 1})["log"] == ["first", "inner"]


def test_a_subgraph_that_is_sent_its_input():
    builder = build("> first", child=build("> inner").compile())
    builder.add_conditional_edges("first", lambda state: Send("child", {"log": []}), ["child"])
    assert sound(builder)["log"] == ["first", "inner"]


def random_graph(seed):
    """Return a graph whose routers each follow one digit of the input, and how many there are."""
    rng = random.Random(seed)
    names = [f"n{number}" for number in range(rng.randint(3, 7))]

    def writer(name):
        return lambda state: {"log": [name], "total": 1}

    def router(digit, one, other):
        return lambda state: one if state["pick"][digit] == "1" else other

    builder = build("> n0", **{n: writer(n) if rng.random() < 0.3 else None for n in names})
    routers = 0
    for at, name in enumerate(names[:-1]):
        later = names[at + 1 :] if rng.random() < 0.9 else names
        if rng.random() < 0.35:
            builder.add_conditional_edges(name, router(routers, *rng.sample([*later, END], 2)))
            routers += 1
        for target in rng.sample(later, min(len(later), rng.choice([0, 1, 1, 2]))):
            builder.add_edge(name, target)
    if rng.random() < 0.5:
        builder.add_edge(rng.sample(names[:-1], 2), names[-1])
    return builder.compile(), routers


def behaviour(graph, routers, recwarn):
    """Return what goes wrong on any input, and how often each node runs at most."""
    wrong, most = set(), Counter()
    for number in range(2**routers):
        ran = Counter()
        graph._plan.warned.clear()
        try:
            for task in graph.stream(
                {"pick": f"{number:09b}"[::-1]}, {"recursion_limit": 25}, stream_mode="tasks"
            ):
                ran[task["name"]] += "input" in task
        except GraphRecursionError:
            wrong.add("endless-loop")
        except InvalidUpdateError:
            wrong.add("parallel-writes")
        most |= ran
    if any(issubclass(each.category, GraphWarning) for each in recwarn):
        wrong.add("join-never-fills")
    recwarn.clear()
    return wrong, most


def test_every_finding_on_random_graphs_comes_true(recwarn):
    seen = Counter()
    for seed in range(780, 880):
        graph, routers = random_graph(seed)
        if not (findings := check(graph)):
            continue
        wrong, most = behaviour(graph, routers, recwarn)
        # A run that fails shows nothing of the mistakes that lie further on.
        is_cut_short = wrong & {"endless-loop", "parallel-writes"}
        for finding in findings:
            seen[finding.kind] += 1
            if finding.kind == "unreachable-node":
                assert not any(most[node] for node in finding.nodes), (seed, finding)
            elif finding.kind == "join-runs-twice":
                assert most[finding.nodes[0]] > 1 or is_cut_short, (seed, finding)
            else:
                assert finding.kind in wrong or is_cut_short, (seed, finding)
    assert len(seen) == 5, seen


def test_the_examples_and_the_agent_libraries_are_clean():
    done = subprocess.run(
        [sys.executable, "-m", "tests.analysis.libraries"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert len(found) >= 12
    assert {name: findings for name, findings in found.items() if findings} == {}
