"""Finds a graph's mistakes before it runs, and explains a run afterwards."""

from stepgraph.analysis._blame import Author, Blame, blame
from stepgraph.analysis._check import check
from stepgraph.analysis._deploy import StrandedThread, check_threads
from stepgraph.analysis._diff import Change, diff
from stepgraph.analysis._findings import Finding
from stepgraph.analysis._recording import Recording, record
from stepgraph.analysis._replay import Divergence, Replay, areplay, replay

__all__ = [
    "Author",
    "Blame",
    "Change",
    "Divergence",
    "Finding",
    "Recording",
    "Replay",
    "StrandedThread",
    "areplay",
    "blame",
    "check",
    "check_threads",
    "diff",
    "record",
    "replay",
]
