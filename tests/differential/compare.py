"""Playing a case on both libraries, call by call, up to the first difference."""

from dataclasses import dataclass

from tests.differential import observe
from tests.differential.observe import plain
from tests.differential.play import Player


@dataclass
class Difference:
    position: int
    path: tuple
    ours: object
    theirs: object

    def __str__(self):
        where = " / ".join(map(str, self.path))
        return (
            f"call {self.position}: {where}\n  stepgraph: {self.ours}\n  langgraph: {self.theirs}"
        )


def first_difference(ours, theirs, path=()):
    if ours == theirs:
        return None
    if type(ours) is type(theirs) is dict and ours.keys() == theirs.keys():
        pairs = [(key, ours[key], theirs[key]) for key in ours]
    elif type(ours) is type(theirs) and type(ours) in (list, tuple) and len(ours) == len(theirs):
        pairs = zip(range(len(ours)), ours, theirs, strict=True)
    else:
        return path, ours, theirs
    return next(filter(None, (first_difference(a, b, (*path, key)) for key, a, b in pairs)))


def seen(call, turn, is_ordered):
    streams = {}
    for namespace, mode, data in observe.chunks(call, turn):
        streams.setdefault(namespace, []).append((mode, data))
    listed = [
        (plain(ns), each if is_ordered else sorted(each, key=repr)) for ns, each in streams.items()
    ]
    return {
        "error": observe.error_name(turn.error),
        "visits": sorted((each.name, each.input, each.ending) for each in turn.visits),
        "result": plain(turn.result),
        "state": plain(turn.state),
        "chunks": sorted(listed, key=repr),
    }


def compare(case):
    with Player("stepgraph", case) as ours, Player("langgraph", case) as theirs:
        for position, call in enumerate(case.script):
            turns = ours.play(call), theirs.play(call)
            is_parallel = any(each.has_siblings for each in turns[0].visits)
            is_ordered = case.driver == "async" or not is_parallel
            if found := first_difference(*(seen(call, turn, is_ordered) for turn in turns)):
                return Difference(position, *found)
        if case.saves and (
            found := first_difference(*map(observe.histories, (ours, theirs)), ("history",))
        ):
            return Difference(position, *found)
    return None
