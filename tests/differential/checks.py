"""The checks. Each takes a case and its seed, and returns counts and a fault, if any."""

from tests.differential.ahead import blind, timings
from tests.differential.compare import compare
from tests.differential.crash import SAVERS, crash_everywhere
from tests.differential.immutable import immutable_messages
from tests.differential.replay import replay_everywhere
from tests.differential.waits import crash_while_waiting


def against_langgraph(case, seed):
    verdict = compare(blind(case) if case.graph.run_ahead else case)
    counts = {"cases": 1, "calls compared": verdict.calls}
    counts["cases compared to the end"] = int(verdict.is_whole and not verdict.difference)
    counts["cases with no difference"] = int(not verdict.notes and not verdict.difference)
    return counts | dict.fromkeys(verdict.notes, 1), verdict.difference


def crashes(case, seed):
    saver = list(SAVERS)[seed % len(SAVERS)]
    durability = ("sync", "sync", "sync", "sync", "exit")[seed % 5]
    report = crash_everywhere(case, saver, durability)
    counts = {"cases that finish": int(report.points > 0), "crash points": report.points}
    return counts, report.fault


def crashes_in_waits(case, seed):
    """These graphs come from the seed alone."""
    saver = list(SAVERS)[seed % len(SAVERS)]
    durability = ("sync", "sync", "sync", "async", "exit")[seed % 5]
    report = crash_while_waiting(seed, saver, durability, case.graph.run_ahead)
    return {"cases": 1, "crash points": report.points}, report.fault


def replays(case, seed):
    report = replay_everywhere(case)
    return {"cases that finish": int(report.points > 0), "replays": report.points}, report.fault


CHECKS = {
    "compare": against_langgraph,
    "crash": crashes,
    "replay": replays,
    "timing": timings,
    "waits": crashes_in_waits,
    "immutable": immutable_messages,
}
