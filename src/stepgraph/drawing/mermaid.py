"""Mermaid source from LangChain's writer, with names escaped so that they stay plain text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Final

from langchain_core.runnables.graph import Edge, Graph

_SYNTAX: Final = re.compile(
    r'[][(){}<>|"`$\\\n\r]|[#&](?=#?\w+;)|(?<=[-.=])[-=]|-(?=\.)|%(?=%)|\*|(?<=^\d)\.'
)
_KEYWORDS: Final = {
    "call",
    "class",
    "classDef",
    "click",
    "end",
    "flowchart",
    "graph",
    "href",
    "linkStyle",
    "style",
    "subgraph",
}


def source(graph: Graph, options: Mapping[str, Any]) -> str:
    """Return the Mermaid source of a graph."""
    graph = graph.reid()
    nodes = {_id(k): node.copy(id=_id(k), name=_text(node.name)) for k, node in graph.nodes.items()}
    edges = [Edge(_id(e.source), _id(e.target), _label(e), e.conditional) for e in graph.edges]
    text = Graph(nodes, edges).draw_mermaid(**options)
    titles = sorted({title for key in graph.nodes for title in key.split(":")[:-1]})
    for number, title in enumerate(titles):
        if title in _KEYWORDS or not re.fullmatch(r"\w+([- ]\w+)*", title):
            named = f'\tsubgraph __box_{number}__ ["{_text(title)}"]\n'
            text = text.replace(f"\tsubgraph {_id(title)}\n", named)
    return text


def _id(key: str) -> str:
    """Change an id that would be read as a keyword or an arrow. No node's name has a `|`."""
    parts = (f"|{part}" if part in _KEYWORDS else part for part in key.split(":"))
    return re.sub(r"-(?=-|$)", "-|", ":".join(parts))


def _label(edge: Edge) -> str | None:
    # A dot would end the label of a dotted edge.
    return None if edge.data is None else _text(str(edge.data)).replace(".", "#46;")


def _text(label: str) -> str:
    return _SYNTAX.sub(lambda found: f"#{ord(found[0])};", label)
