"""The `draw` command."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepgraph.cli.failures import Failure
from stepgraph.cli.options import GraphSpec
from stepgraph.cli.output import say

if TYPE_CHECKING:
    from collections.abc import Callable

    from stepgraph.drawing import Graph

_FORMATS: dict[str, Callable[[Graph], bytes]] = {
    ".svg": lambda graph: graph.draw_svg().encode(),
    ".png": lambda graph: graph.draw_mermaid_png(),
    ".mmd": lambda graph: graph.draw_mermaid(escape=True).encode(),
    ".txt": lambda graph: f"{graph.draw_ascii()}\n".encode(),
}


def draw(
    graph: GraphSpec,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .svg, .png, .mmd or .txt file. Without it, Mermaid source is printed.",
        ),
    ] = None,
    xray: Annotated[bool, typer.Option(help="Show the insides of subgraphs.")] = True,
) -> None:
    """Draw a graph, without the network."""
    if output is not None and output.suffix.lower() not in _FORMATS:
        raise Failure(f"The name of the output must end in one of: {', '.join(_FORMATS)}.")

    from stepgraph.loading import load_graph

    with redirect_stdout(sys.stderr):
        drawable = load_graph(graph).get_graph(xray=xray)
    if output is None:
        say(drawable.draw_mermaid(escape=True), end="")
    else:
        output.write_bytes(_FORMATS[output.suffix.lower()](drawable))
        say(f"Wrote {output}")
