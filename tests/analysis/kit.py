"""Small graphs for the tests of this folder."""

import operator
from itertools import pairwise
from typing import Annotated

from typing_extensions import TypedDict

from stepgraph.graph import START, StateGraph

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: int
    pick: str


def note(name):
    return lambda state: {"log": [name]}


def build(*paths, schema=State, **nodes):
    """Make a builder from paths such as `"> a b"`, where `>` is START.

    A node that is not given adds its name to the log.
    """
    builder = StateGraph(schema)
    walks = [[START if name == ">" else name for name in path.split()] for path in paths]
    for name in dict.fromkeys([*(name for walk in walks for name in walk), *nodes]):
        if name != START:
            given = nodes.get(name) or note(name)
            action, options = given if isinstance(given, tuple) else (given, {})
            builder.add_node(name, action, **options)
    for walk in walks:
        for start, end in pairwise(walk):
            builder.add_edge(start, end)
    return builder
