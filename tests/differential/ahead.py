"""Cases whose branches run ahead, and the check that their results do not depend on timing."""

from dataclasses import replace
from unittest.mock import patch

from stepgraph.engine.ahead import region
from tests.differential import observe
from tests.differential.cases import nodes_of
from tests.differential.compare import differences
from tests.differential.generate import Generator
from tests.differential.play import Player
from tests.differential.widen import Widener

# The other modes report tasks as they start and end, and so in an order that timing decides.
STEP_MODES = ("values", "checkpoints")


def generate_ahead(seed, *, wide=False):
    case = Branching(seed).case()
    if wide:
        case = Widener(seed).case(case)
    script = [replace(call, modes=tuple(set(call.modes) & {*STEP_MODES})) for call in case.script]
    script = [replace(call, modes=tuple(sorted(call.modes)), subgraphs=False) for call in script]
    return replace(case, graph=_changed(case.graph, _timeless), script=tuple(script))


class Branching(Generator):
    """Makes graphs of two or three long branches, most of whose jumps are declared."""

    names = ("abcdefg", "pqrs", "xy")

    def graph(self, depth, outer):
        graph = super().graph(depth, outer)
        names, width = [node.name for node in graph.nodes], self.random.choice((2, 2, 3))

        def in_branch(place, node):
            edges = tuple(names[place + width :][:1])
            if self.chance(0.25):
                edges = tuple(sorted({*edges, *node.edges}))
            return replace(node, edges=edges, has_path_map=self.chance(0.85))

        nodes = tuple(in_branch(*each) for each in enumerate(graph.nodes))
        return replace(graph, nodes=nodes, starts=tuple(names[1:width]), run_ahead=True)


def _changed(graph, change):
    nodes = (replace(n, graph=n.graph and _changed(n.graph, change)) for n in graph.nodes)
    return replace(graph, nodes=tuple(map(change, nodes)))


def _timeless(node):
    """A node may run ahead in an earlier call, so its result must not depend on the call."""
    if node.handler:
        node = replace(
            node, fails=node.fails and 10**6, handler=node.handler.replace("fails", "writes")
        )
    # A graph on a thread of its own returns its questions, whose ids are random.
    asks = node.graph and any(each.asks or each.calls for each in nodes_of(node.graph))
    return replace(node, timeout=None, own_thread=node.own_thread and not asks)


def blind(case):
    """Return the case with nodes that ignore the state, so that LangGraph must agree with it."""
    return replace(case, graph=_changed(case.graph, _wrapping), is_blind=True)


def _wrapping(node):
    """A subgraph that is the node returns the state that it saw, and so does a `ToolNode`."""
    return replace(node, wraps=bool(node.graph), runs_tools=False, calls=(), cached=False)


def timings(case, seed):
    """Play the case with no task starting early, and at two paces. All three must agree."""
    # A subgraph that runs ahead in an earlier call stores what that call's durability asks.
    script = tuple(replace(call, durability=case.script[0].durability) for call in case.script)
    # Tasks of one step race for an answer that comes before any question, with the option or not.
    script = tuple(replace(call, kind=call.kind.replace("answer", "proceed")) for call in script)
    # History shows an early attempt that failed, even if a later call's attempt succeeded.
    graph = _changed(case.graph, lambda node: replace(node, fails=node.fails and 10**6))
    case = replace(case, graph=graph, driver="async", script=script)
    # Nothing announces a handoff, so a subgraph may have begun when one leads to a breakpoint.
    may_overshoot = graph.before and any(node.hands_off for node in nodes_of(graph))
    with patch.object(region, "MAX_LEAD", 0):
        expected, _ = _played(case)
    counts = {"cases": 1, "calls compared": len(expected), "early starts": 0}
    for pace in (1, 2):
        found, early = _played(replace(case, pace=pace))
        counts["early starts"] += early
        for difference in differences(found, expected):
            if may_overshoot and difference.path[1:3] == ("state", "tasks"):
                return counts, None
            return counts, f"At pace {pace}: {difference}".replace("langgraph", "in step")
    return counts, None


def _played(case):
    seen, early = [], 0
    with Player("stepgraph", case) as player:
        for call in case.script:
            turn = player.play(call)
            early += sum(visit.is_early for visit in turn.visits)
            done = [v.task_id for v in turn.visits if v.ending == "returned" and not v.place[1:]]
            assert len(done) == len(set(done)), "A task ran twice."
            if turn.error:  # timing decides which siblings of a failed node finish
                return [*seen, "failed"], early
            seen.append(observe.steps(call, turn))
        return [*seen, case.saves and observe.histories(player)], early
