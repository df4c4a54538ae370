"""The compiled graph that users hold, and the low-level way to build one."""

from stepgraph.pregel.main import Pregel
from stepgraph.pregel.node_builder import NodeBuilder

__all__ = ["NodeBuilder", "Pregel"]
