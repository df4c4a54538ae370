"""A plan as Mermaid, text, SVG or PNG. Nothing here uses the network."""

from stepgraph.drawing.graph import Graph

__all__ = ["Graph"]
