"""What happened in one call of a case, in the terms that the rules of `allowed` use."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import permutations

from tests.differential.cases import Call, Case, labelled, nodes_of
from tests.differential.play import Turn


@dataclass
class Scene:
    """One call on both libraries, and the calls before it."""

    case: Case
    call: Call
    ours: Turn
    theirs: Turn
    earlier: tuple

    @property
    def so_far(self):
        return (*self.earlier, self)

    @property
    def is_ordered(self):
        """Whether the order in which nodes end is known."""
        return self.case.driver == "async" or not any(v.has_siblings for v in self.ours.visits)

    @property
    def contested_ids(self):
        """The ids that parallel nodes in threads gave their messages. The first one is streamed."""
        named = {name for name, node in labelled(self.case.graph) if node.saying == "named"}
        ids = Counter(v.name[-1] for v in self.ours.visits if v.name in named and v.has_siblings)
        return set() if self.is_ordered else {id for id, count in ids.items() if count > 1}

    def calls(self, kind):
        """Return the calls of one kind up to this one."""
        return [each for each in self.so_far if each.ours.kind == kind]

    @property
    def is_a_race(self):
        """Whether a node failed beside others in threads, which may or may not have finished."""
        is_ordered = self.is_ordered and not self.case.graph.run_ahead
        # A tool node with no message to act on raises this at once, and leaves no visit.
        is_unseen = type(self.ours.error) is ValueError
        is_open = is_unseen or not is_ordered or self.has_tied_timeouts
        if self.case.driver != "async" and ValueError in map(type, self.ours.handled):
            return ValueError in map(type, self.theirs.handled)
        return is_open and ((self.ours.error and self.theirs.error) or self.is_handled_above)

    @property
    def is_handled_above(self):
        """Whether a node failed beside others, and a handler of an outer graph took the error."""
        failed = [v for v in self.ours.visits if v.ending == "Planned" and v.has_siblings]
        labels = [v.name.partition(" ")[0] for v in failed]
        names = [{v.name for v in turn.visits} for turn in (self.ours, self.theirs)]
        above = {f"{label[:end]} handler" for label in labels for end in range(1, len(label))}
        return bool(above.intersection(*names))

    @property
    def has_tied_timeouts(self):
        """Whether two nodes ran out of time in one instant, where it matters which was first."""
        timed = {name: node for name, node in labelled(self.case.graph) if node.timeout}
        late = [v for v in self.ours.visits if v.name in timed and v.ending == "CancelledError"]
        late = [v for v in late if v.ended - v.started == timed[v.name].timeout]
        return any(
            a.ended == b.ended and (a.place[:-1] != b.place[:-1] or timed[a.name].handler)
            for a, b in permutations(late, 2)
        )

    @property
    def graphs(self):
        return [self.case.graph, *(node.graph for node in nodes_of(self.case.graph) if node.graph)]

    def has(self, test):
        """Tell whether any node of the case passes `test`."""
        return any(map(test, nodes_of(self.case.graph)))

    @property
    def handoffs(self):
        """The visits of nodes and tools that go to the parent graph."""
        names = {name for name, node in labelled(self.case.graph) if node.hands_off}
        return [v for v in self.ours.visits if v.name in names or "'handoff')" in v.input]

    @property
    def can_hand_off(self):
        return self.has(lambda node: node.hands_off or "handoff" in node.calls)

    @property
    def tool_steps(self):
        """For each run of a tool node up to this call, the visits of its tools."""
        steps = defaultdict(list)
        for number, scene in enumerate(self.so_far):
            for visit in scene.ours.visits:
                if visit.name.endswith(" tool"):
                    steps[number, node_place(visit)].append(visit)
        return steps.values()


def node_place(visit):
    """Return the place of a visit's node, without that of a tool call below it."""
    names = [name for _, name, _ in visit.place]
    return visit.place[: names.index(visit.name.partition(" ")[0][-1]) + 1]
