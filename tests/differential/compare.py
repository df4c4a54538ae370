"""Playing a case on both libraries, call by call, up to the first undocumented difference."""

from dataclasses import dataclass, field

from tests.differential import observe
from tests.differential.allowed import RACE, RULES
from tests.differential.play import Player
from tests.differential.scene import Scene


@dataclass
class Difference:
    """`path` leads to the place in what was observed."""

    path: tuple
    ours: object
    theirs: object

    def __str__(self):
        where = " / ".join(map(str, self.path))
        return f"{where}\n  stepgraph: {self.ours}\n  langgraph: {self.theirs}"


@dataclass
class Verdict:
    """How a case went.

    Attributes:
        calls: How many of its calls were compared.
        notes: The documented differences that it met.
        is_whole: Whether none of those parted the two threads, so that all was compared.
        difference: The first that is not documented.
    """

    calls: int = 0
    notes: set = field(default_factory=set)
    is_whole: bool = True
    difference: Difference | None = None


def differences(ours, theirs, path=()):
    """Yield the smallest parts that differ. A key that one side lacks counts as `...`."""
    if ours == theirs:
        return
    if type(ours) is type(theirs) is dict:
        for key in {**ours, **theirs}:
            yield from differences(ours.get(key, ...), theirs.get(key, ...), (*path, key))
    elif type(ours) is type(theirs) and type(ours) in (list, tuple) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, (*path, index))
    else:
        yield Difference(path, ours, theirs)


def compare(case, rules=RULES, saver=None):
    verdict, scenes = Verdict(), []
    with Player("stepgraph", case, saver) as ours, Player("langgraph", case) as theirs:
        for call in case.script:
            turn = ours.play(call)
            scene = Scene(case, call, turn, theirs.play(call, turn), tuple(scenes))
            scenes.append(scene)
            if scene.is_a_race:
                verdict.notes.add(RACE)
                verdict.is_whole = False
                return verdict
            verdict.calls += 1
            seen = [
                observe.steps(call, each)
                if case.graph.run_ahead
                else observe.turn(call, each, scene.is_ordered, scene.contested_ids)
                for each in (scene.ours, scene.theirs)
            ]
            if not _judge(verdict, scene, differences(*seen), rules):
                return verdict
        if case.saves:
            seen = [{"history": observe.histories(each)} for each in (ours, theirs)]
            _judge(verdict, scenes[-1], differences(*seen), rules)
    return verdict


def _judge(verdict, scene, found, rules):
    """Add the differences of one call to the verdict, and tell whether to go on."""
    for difference in found:
        rule = next((each for each in rules if each.excuses(scene, difference)), None)
        if rule is None:
            verdict.difference = difference
            return False
        verdict.notes.add(rule.name)
        if rule.parts_threads:
            verdict.is_whole = False
            return False
    return True
