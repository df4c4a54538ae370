"""Pictures through Graphviz, which pygraphviz's wheels carry."""

from __future__ import annotations

import html
import re
import threading
from typing import Any, Final, NamedTuple

from langchain_core.runnables.graph import Graph, LabelsDict, Node, NodeStyles

from stepgraph.constants import END, START

_LINE: Final = "#6b6590"
_LOCK: Final = threading.Lock()  # Graphviz keeps global state.


class Style(NamedTuple):
    """How a picture looks. `labels` replaces the text of nodes and edges."""

    font: str | None = None
    labels: LabelsDict | None = None
    colors: NodeStyles | None = None
    background: str = "white"
    padding: int = 10


def render(graph: Graph, format: str, style: Style) -> bytes:
    """Return the picture of a graph as `"svg"` or `"png"`."""
    import pygraphviz  # type: ignore[import-untyped]

    font = style.font or "Helvetica,Arial,sans-serif"
    labels = style.labels or LabelsDict(nodes={}, edges={})
    # Graphviz gives meaning to characters in ids, so the user's names appear only in labels.
    ids = {key: f"n{number}" for number, key in enumerate(graph.nodes)}
    with _LOCK:
        picture = pygraphviz.AGraph(name="graph", directed=True, strict=False)
        picture.graph_attr.update(fontname=font, fontsize=12, ranksep=0.45, nodesep=0.4)
        picture.graph_attr.update(bgcolor=style.background, pad=style.padding / 96)
        picture.node_attr.update(fontname=font, fontsize=13, color=_LINE, margin="0.18,0.08")
        picture.edge_attr.update(fontname=font, fontsize=11, color=_LINE, arrowsize=0.7)
        boxes = {"": picture}
        for key, node in graph.nodes.items():
            name = labels["nodes"].get(key, node.name.rpartition(":")[2])
            box = _box(boxes, key.rpartition(":")[0])
            box.add_node(ids[key], label=_label(name, node), **_shape(node, style))
        for edge in graph.edges:
            text = "" if edge.data is None else str(edge.data)
            picture.add_edge(
                ids[edge.source],
                ids[edge.target],
                label=f"< {_text(labels['edges'].get(text, text))} >" if text else "",
                style="dashed" if edge.conditional else "solid",
            )
        drawn: bytes = picture.draw(format=format, prog="dot")
        picture.close()
    return drawn


def _box(boxes: dict[str, Any], path: str) -> Any:
    """Return the box of the subgraph at `path`, inside those of the graphs around it."""
    if path not in boxes:
        outer, _, title = path.rpartition(":")
        boxes[path] = _box(boxes, outer).add_subgraph(
            name=f"cluster_{len(boxes)}",
            label=f"<{_text(title)} >",
            labeljust="l",
            style="rounded,filled",
            fillcolor="#fbfaf0",
            color="#b9b48a",
        )
    return boxes[path]


def _label(name: str, node: Node) -> str:
    notes = (
        f'<br/><font point-size="9">{_text(f"{key.lstrip(chr(95))}: {value}")}</font>'
        for key, value in (node.metadata or {}).items()
        if key in ("__interrupt", "defer")
    )
    return f"<{_text(name) or ' '}{''.join(notes)}>"


def _shape(node: Node, style: Style) -> dict[str, Any]:
    colors = style.colors or NodeStyles()
    css = {START: colors.first, END: colors.last}.get(node.name)
    fill = re.search(r"fill:\s*(#\w{6}|[a-z]+)\b", colors.default if css is None else css)
    return {
        "shape": "box" if css is None else "oval",
        "style": "rounded,filled",
        "fillcolor": fill[1] if fill else "white",
        "height": 0.4,
    }


def _text(text: str) -> str:
    """Escape for an HTML-like label, in which Graphviz still expands `\\N` and the like."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return html.escape(printable).replace("\\", "\\\\")
