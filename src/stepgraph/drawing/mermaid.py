"""Mermaid source from LangChain's writer, which would read a name as Mermaid or as HTML."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Final

from langchain_core.runnables.graph import Graph

_SYNTAX: Final = re.compile(r'[][(){}<>|"`\\\n\r]|[#&](?=#?\w+;)|(?<=[-.=])[-=]|-(?=\.)|%(?=%)')


def source(graph: Graph, options: Mapping[str, Any]) -> str:
    """Return the Mermaid source of a graph."""
    graph = graph.reid()
    nodes = {key: node.copy(name=_text(node.name)) for key, node in graph.nodes.items()}
    edges = [e if e.data is None else e._replace(data=_text(str(e.data))) for e in graph.edges]
    text = Graph(nodes, edges).draw_mermaid(**options)
    titles = sorted({title for key in nodes for title in key.split(":")[:-1]})
    for number, title in enumerate(titles):
        if not re.fullmatch(r"\w+([- ]\w+)*", title):
            named = f'\tsubgraph __box_{number}__ ["{_text(title)}"]\n'
            text = text.replace(f"\tsubgraph {title}\n", named)
    return text


def _text(label: str) -> str:
    return _SYNTAX.sub(lambda found: f"#{ord(found[0])};", label)
