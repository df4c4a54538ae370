"""LangChain's drawable graph, with local rendering and with node names escaped."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final, TypeAlias

from langchain_core.runnables import graph as core

from stepgraph._db.base import import_extra
from stepgraph.drawing import graphviz, mermaid

_Path: TypeAlias = str | os.PathLike[str] | None

# `to_json` names a node's class. Clients know these classes by LangGraph's paths.
_CLASS_HOMES: Final = {
    "RunnableCallable": "langgraph._internal._runnable",
    "CompiledStateGraph": "langgraph.graph.state",
    "Pregel": "langgraph.pregel.main",
    "ToolNode": "langgraph.prebuilt.tool_node",
    "ValidationNode": "langgraph.prebuilt.tool_validator",
}


class Graph(core.Graph):
    """The nodes and edges that `get_graph()` returns."""

    def to_json(self, *, with_schemas: bool = False) -> dict[str, list[dict[str, Any]]]:
        """Return the nodes and edges as the server's clients read them."""
        described = super().to_json(with_schemas=with_schemas)
        for node in described["nodes"]:
            path = node["data"]["id"] if node.get("type") == "runnable" else [""]
            if path[0] == "stepgraph" and path[-1] in _CLASS_HOMES:
                node["data"]["id"] = [*_CLASS_HOMES[path[-1]].split("."), path[-1]]
        return described

    def draw_mermaid(self, *, escape: bool = False, **options: Any) -> str:
        """Return Mermaid source. It takes the options of LangChain's `Graph.draw_mermaid`.

        Args:
            escape: Also escape names such as `end` or `check[email]`. Mermaid cannot parse them,
                but without this they are written as LangGraph writes them.
        """
        if escape or not mermaid.is_safe(self):
            return mermaid.escaped_source(self, options)
        return super().draw_mermaid(**options)

    def draw_ascii(self) -> str:
        """Return the graph as boxes and lines of text."""
        import_extra("grandalf", "draw")
        # The layout has no way to draw an edge from a node to itself.
        loops = {edge.source for edge in self.edges if edge.source == edge.target}
        nodes = {
            key: node.copy(name=f"{node.name} (loops)") if key in loops else node
            for key, node in self.nodes.items()
        }
        return core.Graph(nodes, [e for e in self.edges if e.source != e.target]).draw_ascii()

    def draw_svg(self, output_file_path: _Path = None, *, fontname: str | None = None) -> str:
        """Return an SVG picture, and write it to `output_file_path` if that is given."""
        return self._render("svg", output_file_path, graphviz.Style(font=fontname)).decode()

    def draw_png(  # type: ignore[override]
        self,
        output_file_path: _Path = None,
        fontname: str | None = None,
        labels: core.LabelsDict | None = None,
    ) -> bytes | None:
        """Write a PNG picture to `output_file_path`, or return it if there is none."""
        picture = self._render("png", output_file_path, graphviz.Style(fontname, labels))
        return picture if output_file_path is None else None

    def draw_mermaid_png(
        self,
        *,
        output_file_path: _Path = None,
        node_colors: core.NodeStyles | None = None,
        background_color: str = "white",
        padding: int = 10,
        **mermaid_options: Any,
    ) -> bytes:
        """Return a PNG picture, and write it to `output_file_path` if that is given.

        Graphviz draws it, so the options for Mermaid's web service and browser have no effect.
        """
        style = graphviz.Style(colors=node_colors, background=background_color, padding=padding)
        return self._render("png", output_file_path, style)

    def _render(self, format: str, path: _Path, style: graphviz.Style) -> bytes:
        import_extra("pygraphviz", "draw")
        picture = graphviz.render(self, format, style)
        if path is not None:
            Path(path).write_bytes(picture)
        return picture

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Show a picture in Jupyter, which draws Mermaid itself where the extra is missing."""
        text = self.draw_mermaid(escape=True)
        if find_spec("pygraphviz") is None:
            return {"text/plain": text, "text/vnd.mermaid": text}
        return {"text/plain": text, "image/png": self.draw_mermaid_png()}
