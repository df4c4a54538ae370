"""Finds waits in a graph that has no saver to keep them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from stepgraph.analysis._findings import Finding
from stepgraph.analysis._mentions import Mentions
from stepgraph.analysis._source import Function, Sources
from stepgraph.types import interrupt, sleep, wait_for_event


def waits_in(mentions: Mentions, sources: Sources) -> Iterator[str]:
    """Yield the file and line of each call that begins a wait, in some code and what it names."""
    for each in mentions.functions:
        if (syntax := sources.syntax_of(each)) is None:
            continue
        function = Function(each, syntax, by_engine=False)
        for node in ast.walk(syntax.definition):
            if isinstance(node, ast.Call) and _begins_wait(function.value_of(node.func), node):
                yield function.place_of(node)


def _begins_wait(called: Any, call: ast.Call) -> bool:
    is_timed = any(keyword.arg == "timeout" for keyword in call.keywords)
    return called is sleep or called is wait_for_event or (called is interrupt and is_timed)


def unsaved_wait(node: str, place: str) -> Finding:
    """Report a wait that nothing could continue."""
    return Finding(
        "wait-without-saver",
        f"Node {node!r} waits, but the graph has no checkpointer, so nothing could continue it.",
        "Compile it with a checkpointer. If a server or the CLI gives it one, check it with --db.",
        place,
        (node,),
    )
