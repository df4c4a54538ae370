"""Mermaid source from LangChain's writer, which escapes nothing.

Snapshot tests hold the exact text that LangGraph gives, even where Mermaid cannot parse it. So a
graph is escaped only on request, or if one of its names could add markup, nodes or edges.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Final

from langchain_core.runnables.graph import Edge, Graph, Node

_SYNTAX: Final = re.compile(
    r'[][(){}<>|"`$\\\n\r]|[#&](?=#?\w+;)|(?<=[-.=])[-=]|-(?=\.)|%(?=%)|\*|(?<=^\d)\.'
)
_UNSAFE: Final = re.compile(r'[<{}|"`;\n\r]|%%|->|--|==|-\.|\.-')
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


def is_safe(graph: Graph) -> bool:
    """Tell whether every name and label stays inside its own box or edge without escaping."""
    texts = [*graph.nodes, *(node.name for node in graph.nodes.values())]
    texts += (str(edge.data) for edge in graph.edges)
    texts += (name for node in graph.nodes.values() for name in _tools(node))
    # A parenthesis that is not part of a pair could close the box.
    unpaired = (re.sub(r"\([^()]*\)", "", text) for text in texts)
    return not any(map(_UNSAFE.search, texts)) and not any(")" in text for text in unpaired)


def escaped_source(graph: Graph, options: Mapping[str, Any]) -> str:
    """Return Mermaid source that parses, and shows every name as it is written."""
    graph = graph.reid()
    nodes = {_id(key): _escaped(node.copy(id=_id(key))) for key, node in graph.nodes.items()}
    edges = [Edge(_id(e.source), _id(e.target), _label(e), e.conditional) for e in graph.edges]
    text = Graph(nodes, edges).draw_mermaid(**options)
    titles = sorted({title for key in graph.nodes for title in key.split(":")[:-1]})
    for number, title in enumerate(titles):
        if title in _KEYWORDS or not re.fullmatch(r"\w+([- ]\w+)*", title):
            named = f'\tsubgraph __box_{number}__ ["{_text(title)}"]\n'
            text = text.replace(f"\tsubgraph {_id(title)}\n", named)
    return text


def _tools(node: Node) -> list[str]:
    return list((node.metadata or {}).get("__tools", ()))


def _escaped(node: Node) -> Node:
    tools = {"__tools": [*map(_text, _tools(node))]} if _tools(node) else {}
    return node._replace(name=_text(node.name), metadata=(node.metadata or {}) | tools)


def _id(key: str) -> str:
    """Change an id that would be read as a keyword or an arrow. No node's name has a `|`."""
    parts = (f"|{part}" if part in _KEYWORDS else part for part in key.split(":"))
    return re.sub(r"-(?=-|$)", "-|", ":".join(parts))


def _label(edge: Edge) -> str | None:
    # A dot would end the label of a dotted edge.
    return None if edge.data is None else _text(str(edge.data)).replace(".", "#46;")


def _text(label: str) -> str:
    return _SYNTAX.sub(lambda found: f"#{ord(found[0])};", label)
