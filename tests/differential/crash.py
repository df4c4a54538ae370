"""Dying at each storage write in turn, and going on with a new graph and a new saver."""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf
from threading import Lock

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from tests.differential.cases import labelled, nodes_of
from tests.differential.finish import Unfinished, call, finish, resumable
from tests.differential.play import THREAD, Player


class PlainSaver(InMemorySaver):
    """Is driven as a saver written for LangGraph is: one write for each checkpoint and task."""

    def put(self, *args, **kwargs):
        return super().put(*args, **kwargs)


SAVERS = {
    "memory": InMemorySaver,
    "plain": PlainSaver,
    "sqlite": lambda: SqliteSaver(":memory:"),
    "immutable": lambda: InMemorySaver(immutable_messages=True),
}


class Death(BaseException):
    """Nothing that is done after this is raised reaches the storage."""


class Fuse:
    """Lets `writes` writes through to a storage, and refuses all that follow."""

    def __init__(self, storage, writes, clock):
        self.left, self.clock, self.lock = writes, clock, Lock()
        self.blown_at = None
        self.commit, storage.commit = storage.commit, self

    def __call__(self, *args):
        with self.lock:
            self.left -= 1
            if self.left >= 0:
                return self.commit(*args)
            if self.blown_at is None:
                self.blown_at = self.clock()
        raise Death


@dataclass
class Report:
    """`points` is 0 for a case that does not finish even if left alone."""

    points: int = 0
    fault: str | None = None


@dataclass
class Life:
    """How a thread ended, and the visits before and after its death.

    `is_torn` says that a subgraph's memory was stored, and the step that called it was not.
    """

    values: object
    before: list
    after: list
    died_at: float | None
    is_torn: bool = False


def crash_everywhere(case, saver="memory", durability="sync"):
    """Require of every crash point the result and the work of an uninterrupted run."""
    if saver == "sqlite" and case.driver == "async":  # its thread is not on the virtual clock
        case = replace(case, driver="mixed")
    case = replace(case, graph=resumable(case.graph), saves=True)
    try:
        alone = _live(case, saver, durability, inf)
    except Unfinished:
        return Report()
    writes = 0
    while True:
        try:
            life = _live(case, saver, durability, writes)
        except Unfinished:  # in threads, a handoff may or may not come before a sibling's failure
            return Report(writes)
        if life.died_at is None:
            return Report(writes)
        if fault := _fault(case, durability, alone, life):
            return Report(writes + 1, f"After {writes} writes, {fault}")
        writes += 1


def _live(case, kind, durability, writes):
    with SAVERS[kind]() as saver:
        storage = saver._storage
        with Player("stepgraph", case, saver) as first:
            fuse = Fuse(storage, writes, first.world.clock)
            try:
                return Life(finish(first, durability=durability), first.world.visits, [], None)
            except (Death, Unfinished):
                if fuse.blown_at is None:
                    raise
            first.wind_down()
        del storage.commit
        reopened = SAVERS["memory" if kind == "sqlite" else kind]()
        reopened._storage = storage
        is_torn = (kind, durability) == ("plain", "exit") and _has_memory_ahead(reopened)
        with Player("stepgraph", case, reopened) as second:
            second.world.position = first.world.position
            try:
                if second.state.tasks:
                    call(second, None, patience=3, durability=durability)
                values = finish(second, patience=3, durability=durability)
            except Unfinished as error:
                values = error
            return Life(values, first.world.visits, second.world.visits, fuse.blown_at, is_torn)


def _has_memory_ahead(saver):
    """Tell whether a subgraph that remembers has a checkpoint from after its callers' latest."""
    latest = {}
    for each in saver.list(THREAD):
        latest.setdefault(each.config["configurable"]["checkpoint_ns"], each)
    ids = {ns: each.checkpoint["id"] for ns, each in latest.items()}
    return any(
        called_at > ids.get(above, "")
        for ns, each in latest.items()
        if ":" not in ns.rpartition("|")[2]  # only such a subgraph's namespace lacks a task id
        for above, called_at in each.metadata["parents"].items()
    )


def _fault(case, durability, alone, life):
    if life.is_torn:
        return None  # a documented limit: such a saver cannot store two graphs in one write
    if life.values != alone.values:
        return f"the thread ended with {life.values!r}, and not {alone.values}."
    graphs = [node.graph for node in nodes_of(case.graph) if node.graph]
    if any(graph.run_ahead and node.hands_off for graph in graphs for node in graph.nodes):
        return None  # timing decides which nodes have run ahead of a handoff
    expected, done = _finished(alone.before), _finished(life.before + life.after)
    if missing := expected.keys() - done.keys():
        return f"{list(missing)} never ran."
    if durability != "sync" or any(graph.checkpointer is False for graph in graphs):
        return None  # these are allowed to lose finished work
    if any(node.own_thread for node in nodes_of(case.graph)):
        return None  # a graph on a thread of its own has no saver here
    retried = [node for node in nodes_of(case.graph) if node.retried and node.wraps]
    if any(node.varies or (node.graph and node.graph.schema != "plain") for node in retried):
        return None  # each attempt gives its graph new input, and recovery makes more attempts
    visits = alone.before + life.before + life.after
    if case.driver == "mixed" and any(v.ending == "Planned" and v.has_siblings for v in visits):
        return None  # crash or no crash, `ainvoke` does not wait for a failed node's sync siblings
    in_flight = _finished(each for each in life.before if not _was_over(case, each, life))
    if extra := done - expected - in_flight:
        return f"{list(extra)} ran again."
    return None


def _finished(visits):
    return Counter((v.name, v.input, v.place) for v in visits if v.ending == "returned")


def _was_over(case, visit, life):
    """Tell whether a visit's result must have been stored before the death."""
    if visit.has_siblings and any(n == visit.name and e.hands_off for n, e in labelled(case.graph)):
        return False  # a documented limit: a handoff is stored only when its whole step has ended
    if case.driver == "async":  # on its clock, storing takes no time
        return visit.ended < life.died_at
    if case.graph.run_ahead:  # a later step of another branch proves nothing
        return False
    # In threads, only the start of a later step proves it.
    return any(_is_later(v.place, visit.place) for v in life.before if v.started < life.died_at)


def _is_later(place, other):
    parted = next(((a, b) for a, b in zip(place, other, strict=False) if a != b), None)
    if parted is None or any(name.startswith(("work", "__error_")) for _, name, _ in parted):
        return False  # a `@task` and an error handler have no step of their own
    return parted[0][0] > parted[1][0]
