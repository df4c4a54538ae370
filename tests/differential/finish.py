"""Driving a thread of stepgraph to its end, with answers that depend only on their questions."""

from dataclasses import replace

from stepgraph.types import Command
from tests.differential.build import Planned
from tests.differential.play import THREAD, questions
from tests.differential.states import items


class Unfinished(Exception):
    """The thread failed for good, or pauses without end."""


def resumable(graph):
    """Make every node write: a short-lived key that has expired is in no checkpoint.

    And let none count the chunks of an inner graph, which sends fewer when it is continued.
    """
    nodes = [
        replace(node, writes=node.writes or ("log",), graph=node.graph and resumable(node.graph))
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(replace(node, streams=None) for node in nodes))


def answers(snapshot):
    return Command(resume={each.id: each.value.upper() for each in questions(snapshot)})


def call(player, input, config=THREAD, *, patience=1, **options):
    """Invoke the graph once. A node's planned failure does not happen a second time."""
    config = {**config, "recursion_limit": player.case.limit * patience}
    try:
        player.method("invoke", input, config, **options)
    except Planned:
        player.world.position += 99
    except Exception as error:
        raise Unfinished(repr(error)) from error


def finish(player, *, patience=1, **options):
    """Start the thread if need be, go on until it ends, and return its values."""
    for _ in range(12 * patience):
        state = player.method("get_state", THREAD)
        if state.metadata is None:
            call(player, player.new_turn("#"), patience=patience, **options)
        elif state.tasks:
            call(player, answers(state) if questions(state) else None, patience=patience, **options)
        else:
            return dict(items(state.values))
    raise Unfinished("It keeps pausing.")
