"""Wide cases: those of `generate`, with the features that agents use added at random.

The additions have a random generator of their own, so a seed's plain case never changes with them.
"""

from dataclasses import replace
from random import Random

from tests.differential.cases import END, SEND, Graph, Node
from tests.differential.generate import generate

FEATURES = ("messages", "tools", "inner", "cache", "timeout", "handler", "schema", "returns")
SAYINGS = ("reply", "reply", "chat", "chat", "named", "quiet")
TOOLS = ("plain", "plain", "plain", "writes", "says", "goto", "asks", "fails", "agent")
INNER_MODES = ("values", "updates", "messages", "custom")


def generate_wide(seed):
    return Widener(seed).case(generate(seed))


class Widener:
    def __init__(self, seed):
        self.random = Random(f"wide {seed}")
        self.features = {each for each in FEATURES if self.random.random() < 0.5}
        if "tools" in self.features:
            self.features.add("messages")

    def chance(self, probability, feature):
        return feature in self.features and self.random.random() < probability

    def pick(self, probability, feature, choices, otherwise=None):
        return self.random.choice(choices) if self.chance(probability, feature) else otherwise

    def case(self, case):
        self.saves, self.driver = case.saves, case.driver
        script = tuple(map(self.call, case.script))
        return replace(case, graph=self.graph(case.graph, ()), script=script)

    def call(self, call):
        if call.kind != "edit" and self.chance(0.6, "messages"):
            return replace(call, modes=("messages", *call.modes[:2]))
        return call

    def graph(self, graph, outer):
        names = [node.name for node in graph.nodes]
        nodes = [self.node(node, names) for node in graph.nodes]
        for position, node in enumerate(nodes[:-1]):
            following = nodes[position + 1]
            is_caller = following.name in node.edges and (node.wraps or not node.graph)
            is_free = not (node.runs_tools or node.hands_off or following.graph)
            if is_caller and is_free and self.chance(0.6, "tools"):
                nodes[position] = replace(node, calls=self.tools(outer))
                nodes[position + 1] = self.tool_node(following)
        schema = self.pick(0.7, "schema", ("model", "dataclass"), "chat")
        return replace(graph, nodes=tuple(nodes), schema=schema)

    def tools(self, outer):
        kinds = [kind for kind in TOOLS if self.saves or kind != "asks"]
        kinds += ["handoff"] * 3 * bool(outer)
        return tuple(self.random.choices(kinds, k=self.random.choice((1, 1, 2, 3))))

    def tool_node(self, node):
        kept = {name: getattr(node, name) for name in ("edges", "routes", "has_path_map", "defer")}
        return Node(node.name, runs_tools=True, **kept)

    def node(self, node, names):
        later = names[names.index(node.name) + 1 :]
        changes = {
            "saying": self.pick(0.7, "messages", SAYINGS),
            "cached": self.chance(0.3, "cache"),
            "handler": self.pick(
                0.7 if node.fails else 0.1, "handler", ("writes", "goto", "fails")
            ),
            "returns": self.pick(0.3, "returns", ("list", "instance"), "dict"),
        }
        if self.driver == "async" and self.chance(0.2, "timeout"):
            changes["timeout"] = self.random.choice((20, 60, 200))
        if self.chance(0.12, "handler") and not node.fails:
            changes |= {"fails": self.random.randint(1, 3), "handler": "writes"}
        if changes["handler"] == "goto":
            changes["handler_goto"] = self.random.choice((END, *later, *(SEND + n for n in later)))
        inner = node.graph
        if inner is None and names[0] != "u" and self.chance(0.25, "inner"):
            inner, changes["wraps"] = self.small_graph(), True
        if inner is not None:
            changes["graph"] = self.graph(inner, names)
            if changes.get("wraps", node.wraps):
                changes["streams"] = self.pick(0.5, "inner", INNER_MODES)
                changes["own_thread"] = self.chance(0.25, "inner")
                changes["varies"] = node.retried and self.chance(0.5, "inner")
        return replace(node, **changes)

    def small_graph(self):
        first = Node("u", ("log",), edges=("v",), says=self.random.random() < 0.5)
        return Graph((first, Node("v", ("log",)))[: self.random.randint(1, 2)])
