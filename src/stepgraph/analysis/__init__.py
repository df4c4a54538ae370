"""Finds a graph's mistakes before it runs, and explains a run afterwards."""

from stepgraph.analysis._blame import Author, Blame, blame
from stepgraph.analysis._check import check
from stepgraph.analysis._diff import Change, diff
from stepgraph.analysis._findings import Finding

__all__ = ["Author", "Blame", "Change", "Finding", "blame", "check", "diff"]
