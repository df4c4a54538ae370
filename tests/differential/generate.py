"""Random cases. A seed always gives the same one."""

from random import Random

from tests.differential.cases import END, SEND, Call, Case, Graph, Node

FEATURES = (
    *("branch", "join", "loop", "router", "send", "goto", "defer", "subgraph", "handoff"),
    *("failure", "interrupt", "breakpoint", "channels", "task", "retry", "edit", "fork"),
)
MODES = ("values", "updates", "custom", "tasks", "checkpoints", "debug")


def generate(seed):
    return Generator(seed).case()


class Generator:
    """Each case has about half of the features, so that none is always hidden behind another."""

    names = ("abcde", "pqr", "xy")  # at each depth

    def __init__(self, seed):
        self.random = Random(seed)
        self.features = {each for each in FEATURES if self.chance(0.55)}
        self.saves = self.chance(0.9)
        if not self.saves:
            self.features -= {"interrupt", "edit", "fork"}

    def chance(self, probability, feature=None):
        return (not feature or feature in self.features) and self.random.random() < probability

    def some(self, items, most):
        return tuple(self.random.sample(items, self.random.randint(1, min(most, len(items)))))

    def case(self):
        graph = self.graph(0, "")
        length = self.random.randint(2, 5) if self.saves else 1
        script = tuple(self.call(graph, position) for position in range(length))
        driver = self.random.choice(("sync",) * 4 + ("async",) * 5 + ("mixed",))
        return Case(graph, script, driver, self.saves, self.random.randint(4, 8))

    def graph(self, depth, outer):
        names = self.names[depth][: self.random.randint(1 if depth else 2, len(self.names[depth]))]
        joins = []
        while len(names) > 2 and len(joins) < 2 and self.chance(0.5, "join"):
            *sources, target = sorted(self.random.sample(names, 3))
            joins.append((tuple(sources), target))
        is_set = self.saves and depth and self.chance(0.25)
        return Graph(
            tuple(self.node(name, names, depth, outer) for name in names),
            starts=self.some(names[1:], 2) if names[1:] and self.chance(0.4, "branch") else (),
            routes=self.choices(names) if self.chance(0.2, "router") else (),
            joins=tuple(joins),
            before=self.some(names, 2) if self.chance(0.35, "breakpoint") else (),
            after=self.some(names, 2) if self.chance(0.25, "breakpoint") else (),
            # One that remembers has a single namespace, so it cannot run beside itself.
            checkpointer=("send" not in self.features and self.chance(0.7)) if is_set else None,
            added_backwards=self.chance(0.3),
        )

    def node(self, name, names, depth, outer):
        later = names[names.index(name) + 1 :]
        # A `Send` leads only forwards: in a loop, the number of tasks could double at each step.
        reach = later + (names[: -len(later) or None].upper() if self.chance(0.5, "loop") else "")
        edges = tuple(later[:1]) if self.chance(0.7) else ()
        if later[1:] and self.chance(0.4, "branch"):
            edges += (self.random.choice(later[1:]),)
        hands_off = bool(outer) and self.chance(0.2, "handoff")
        has_goto = hands_off or self.chance(0.25, "goto")
        has_graph = depth < 2 and self.chance(0.3 / (1 + depth), "subgraph")
        return Node(
            name,
            self.writes(),
            edges,
            routes=self.choices(reach) if self.chance(0.3, "router") else (),
            has_path_map=self.chance(0.5),
            gotos=self.choices(outer if hands_off else reach) if has_goto else (),
            hands_off=hands_off,
            defer=self.chance(0.2, "defer"),
            says=self.chance(0.25),
            tasks=self.random.randint(1, 2) if self.chance(0.12, "task") else 0,
            asks=self.random.choice((1, 1, 2)) if self.chance(0.3, "interrupt") else 0,
            fails=self.random.randint(1, 3) if self.chance(0.12, "failure") else 0,
            retried=self.chance(0.1, "retry"),
            graph=self.graph(depth + 1, reach) if has_graph else None,
            wraps=has_graph and self.chance(0.4),
        )

    def writes(self):
        odds = {"log": 0.85, "total": 0.3, "last": 0.12}
        if "channels" in self.features:
            odds |= {"note": 0.2, "topic": 0.2, "reset": 0.06}
        return tuple(key for key, probability in odds.items() if self.chance(probability))

    def choices(self, names):
        return tuple(self.targets(names) for _ in range(self.random.randint(1, 3)))

    def targets(self, names):
        """Pick from `names`, in which capitals mark the nodes that no `Send` may reach."""
        if not names or self.chance(0.25):
            return (END,)
        picked = self.random.choices(names, k=self.random.choice((1, 1, 1, 2)))
        return tuple(
            SEND + name if name.islower() and self.chance(0.45, "send") else name.lower()
            for name in picked
        )

    def call(self, graph, position):
        names = [node.name for node in graph.nodes]
        place = {}
        if position and self.chance(0.3, "fork"):
            place["back"] = self.random.randint(1, 5)
        if position and self.chance(0.2, "subgraph"):
            place["inside"] = True
        if self.chance(0.3 if position else 0.05, "edit"):
            as_node = self.random.choice((None, None, None, *names, END, "__copy__", "__input__"))
            writes = () if as_node in (END, "__copy__") else self.writes()
            return Call("edit", writes=writes, as_node=as_node, **place)
        how = {
            "modes": self.some(MODES, 3) if self.chance(0.6) else (),
            "subgraphs": self.chance(0.6, "subgraph"),
            "version": "v2" if self.chance(0.2) else "v1",
            "durability": self.random.choice((None,) * 9 + ("sync", "async", "exit")),
        }
        if self.saves and self.chance(0.12 if position else 0.03, "edit"):
            goto = self.targets(names) if self.chance(0.5) else ()
            return Call("command", writes=self.writes() or ("log",), goto=goto, **how)
        kind = self.random.choice(("proceed",) * 12 + ("input", "none", "none", "answer"))
        by_id = self.random.choice((0, 0, 1, 9))
        return Call(kind if position else "input", by_id, **place, **how)
