"""A plan as Mermaid, text, SVG or PNG. Nothing here uses the network."""

from stepgraph.drawing.assembly import graph_of
from stepgraph.drawing.graph import Graph

__all__ = ["Graph", "graph_of"]
