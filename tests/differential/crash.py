"""Dying at each storage write in turn, and going on in what stands for a new process."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command
from tests.differential.cases import nodes_of
from tests.differential.play import THREAD, Player, questions

MOST_CALLS = 12
SAVERS = ("memory", "sqlite", "plain")


class Death(BaseException):
    """Nothing that is done after this is raised reaches the storage."""


class PlainSaver(InMemorySaver):
    """Is driven as a saver written for LangGraph is: one write for each checkpoint and task."""

    def put(self, *args, **kwargs):
        return super().put(*args, **kwargs)


class Fuse:
    """Lets `writes` writes through to a saver's storage, and refuses all that follow."""

    def __init__(self, saver, writes, clock):
        self.storage, self.left, self.clock = saver._storage, writes, clock
        self.blown_at = None
        self.commit, self.storage.commit = self.storage.commit, self

    def __call__(self, *args):
        self.left -= 1
        if self.left >= 0:
            return self.commit(*args)
        if self.blown_at is None:
            self.blown_at = self.clock()
        raise Death

    def remove(self):
        del self.storage.commit


@dataclass
class Report:
    """`points` is 0 for a case that does not finish even if left alone."""

    points: int = 0
    fault: str | None = None


def crash_everywhere(case, kind="memory", durability="sync"):
    """Require of every crash point the result and the work of an uninterrupted run."""
    case = replace(
        case, saves=True, driver="async" if kind != "sqlite" and case.driver == "async" else "sync"
    )
    expected, work, _ = _finish(case, kind, durability, float("inf"))
    if expected is None:
        return Report()
    for writes in count():
        values, visits, died_at = _finish(case, kind, durability, writes)
        if died_at is None:
            return Report(writes)
        if values != expected:
            return Report(writes + 1, f"after {writes} writes: {values}, and not {expected}")
        if problem := _wrong_work(case, work, visits, died_at):
            return Report(writes + 1, f"after {writes} writes: {problem}")


def _finish(case, kind, durability, writes):
    """Answer and continue until the thread ends. Return its values, the visits and the death."""
    saver = {"memory": InMemorySaver, "plain": PlainSaver}.get(
        kind, lambda: SqliteSaver(":memory:")
    )()
    with saver, Player("stepgraph", case, saver) as first:
        fuse = Fuse(saver, writes, first.world.clock)
        try:
            values = _drive(first, durability, lambda: fuse.blown_at is not None)
            return values, (first.world.visits, []), None
        except Death:
            first.wind_down()
            fuse.remove()
        with Player("stepgraph", case, _reopened(saver)) as second:
            second.world.position = first.world.position
            values = _drive(second, durability, lambda: False, is_recovery=True)
            return values, (first.world.visits, second.world.visits), fuse.blown_at


def _reopened(saver):
    """Return a saver with the same storage, and nothing of what `saver` remembers."""
    fresh = PlainSaver() if isinstance(saver, PlainSaver) else InMemorySaver()
    fresh._storage = saver._storage
    return fresh


def _drive(player, durability, is_dead, is_recovery=False):
    config = {**THREAD, "recursion_limit": player.case.limit * (10 if is_recovery else 1)}
    for number in range(MOST_CALLS * (2 if is_recovery else 1)):
        state = player.method("get_state", THREAD)
        if state.metadata is None:
            input = {"log": ["#"]}
        elif not state.tasks:
            return state.values
        elif (asked := questions(state)) and not (is_recovery and number == 0):
            input = Command(resume={each.id: each.value.upper() for each in asked})
        else:
            input = None
        try:
            player.method("invoke", input, config, durability=durability)
        except Exception as error:
            if not is_dead() and type(error).__name__ != "Planned":
                return repr(error) if is_recovery else None
            player.world.position += 99 * (not is_dead())  # what failed is mended
        if is_dead():
            raise Death
    return None


def _wrong_work(case, expected, visits, died_at):
    def finished(listed):
        return Counter((v.name, v.input, v.place) for v in listed if v.ending == "returned")

    (before, after), alone = visits, finished(expected[0])
    done = finished(before) + finished(after)
    if missing := alone - done:
        return f"{list(missing)} never ran"
    if any(node.graph and node.graph.checkpointer is False for node in nodes_of(case.graph)):
        return None  # a subgraph that saves nothing starts over
    in_flight = finished(v for v in before if not _was_over(case, v, before, died_at))
    if extra := done - alone - in_flight:
        return f"{list(extra)} ran again"
    return None


def _was_over(case, visit, visits, died_at):
    """Tell whether a visit's result must have been stored before the death."""
    if case.driver == "async":  # on its clock, storing takes no time
        return visit.ended < died_at
    # In threads, only the start of a later step proves it.
    return any(_is_later(each.place, visit.place) for each in visits if each.started < died_at)


def _is_later(place, other):
    parted = next(((a, b) for a, b in zip(place, other, strict=False) if a != b), None)
    if parted is None or any(name == "work" for _, name, _ in parted):  # a `@task` has no step
        return False
    return parted[0][0] > parted[1][0]
