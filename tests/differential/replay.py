"""Going back to each checkpoint of a finished thread, which must end as it did before.

LangGraph is no oracle here: it restarts a subgraph that is replayed, and reuses old answers.
"""

from dataclasses import replace

from tests.differential.build import Planned
from tests.differential.cases import nodes_of
from tests.differential.crash import Report
from tests.differential.finish import Unfinished, answers, call, finish, resumable
from tests.differential.observe import plain
from tests.differential.play import THREAD, Player, questions


def replay_everywhere(case):
    """Replay every checkpoint at every depth, and answer again those that asked."""
    if any(node.graph and node.graph.checkpointer for node in nodes_of(case.graph)):
        return Report()  # what such a subgraph remembers is not kept for each branch
    case = replace(case, graph=resumable(case.graph), saves=True, driver="async")
    with Player("stepgraph", case) as player:
        try:
            expected = finish(player)
        except Unfinished:
            return Report()
        if any(isinstance(error, Planned) for error in player.world.handled):
            return Report()  # a planned failure may not happen again, so its handler would not run
        report, past = Report(), list(_snapshots(player, THREAD))
        for snapshot in past:
            for input in (None, answers(snapshot)) if questions(snapshot) else (None,):
                report.points += 1
                try:
                    call(player, input, snapshot.config, patience=3)
                    values = finish(player, patience=3)
                except Unfinished as error:
                    values = error
                if values != expected:
                    where = plain((snapshot.config["configurable"], snapshot.metadata["step"]))
                    report.fault = f"{input} at {where} gave {values!r}, and not {expected}."
                    return report
        return report


def _snapshots(player, config):
    for snapshot in player.history(config):
        yield snapshot
        for task in snapshot.tasks:
            if task.state:
                yield from _snapshots(player, task.state)
