"""Short ways to write a case by hand."""

from tests.differential.cases import Call, Case, Graph, Node

GO = Call()
LOG = ("log",)


def graph(*nodes, **options):
    """A name stands for a node that does nothing."""
    return Graph(tuple(Node(each) if isinstance(each, str) else each for each in nodes), **options)


def case(graph, *script, **options):
    return Case(graph, script or (GO,), **options)


def around(inner, *others, **options):
    """A graph whose first node, `a`, is the subgraph `inner`."""
    return graph(Node("a", graph=inner), *others, **options)


def calling(*kinds):
    """A graph in which `a` calls tools of these kinds, and `b` runs them."""
    nodes = Node("a", edges=("b",), calls=kinds), Node("b", runs_tools=True)
    return graph(*nodes, schema="chat")
