"""Finds a graph's mistakes before it runs, and explains a run afterwards."""

from stepgraph.analysis._blame import Author, Blame, blame
from stepgraph.analysis._diff import Change, diff

__all__ = ["Author", "Blame", "Change", "blame", "diff"]
