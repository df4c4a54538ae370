import socket
import sys
from typing import TypedDict
from xml.etree import ElementTree

import pytest
from langchain_core.runnables.graph import MermaidDrawMethod
from langchain_core.tools import tool

from stepgraph.graph import END, START, StateGraph
from stepgraph.prebuilt import ToolNode

PNG = b"\x89PNG"
NAMES = ["查询 订单", 'say "hi"', "<b>bold</b>", "a &lt; b", r"C\N\l", "f(x)[0]", "a --> b"]


class State(TypedDict):
    n: int


def chain(*nodes):
    pairs = [each if isinstance(each, tuple) else (each, lambda state: {}) for each in nodes]
    return StateGraph(State).add_sequence(pairs).add_edge(START, pairs[0][0])


def groups(svg, kind):
    """Return the text of each node, edge or cluster, with its element."""
    return {
        "".join(text.text for text in group.findall("{*}text")).replace("\xa0", " ").strip(): group
        for group in ElementTree.fromstring(svg).iterfind(f".//{{*}}g[@class='{kind}']")
    }


def named_everywhere(name):
    builder = chain("start", (name, chain(name, "second").compile()))
    return builder.add_conditional_edges(name, bool, {name: END}).compile().get_graph(xray=True)


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_svg(name):
    svg = named_everywhere(name).draw_svg()
    assert name in groups(svg, "node") and name in groups(svg, "cluster")
    edges = groups(svg, "edge")
    assert edges[name].find("{*}path").get("stroke-dasharray")
    assert not edges[""].find("{*}path").get("stroke-dasharray")


def test_names_stay_text_in_mermaid():
    source = named_everywhere('<i>"a"(1)').draw_mermaid()
    assert source.count("#60;i#62;#34;a#34;#40;1#41;") == 3 and "<i>" not in source


@pytest.mark.parametrize("name", ["a) --> b(", "a)b(", "<img src=x>", "a\nclick a b"])
def test_a_name_that_could_add_to_the_diagram_is_always_escaped(name):
    assert name not in chain(name).compile().get_graph().draw_mermaid()


def test_a_tools_name_stays_text_in_mermaid():
    node = ToolNode([tool("<b>", description="Bold.")(lambda: "")])
    assert "<b>" not in chain(("tools", node)).compile().get_graph().draw_mermaid()


def test_names_that_mermaid_cannot_parse_are_escaped_on_request():
    source = chain("end", "check[email]").compile().get_graph().draw_mermaid(escape=True)
    assert "\tend(" not in source and "(check#91;email#93;)" in source


def test_a_node_with_a_labelled_and_an_unlabelled_way_to_the_end_is_drawn():
    builder = chain("a").add_edge("a", END).add_conditional_edges("a", bool, {"done": END})
    assert ("a", END) in [edge[:2] for edge in builder.compile().get_graph().edges]


def test_png_is_drawn_without_the_network(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    graph = chain("a").compile().get_graph()
    picture = graph.draw_mermaid_png(
        output_file_path=str(tmp_path / "a.png"), draw_method=MermaidDrawMethod.API, max_retries=5
    )
    assert picture.startswith(PNG) and (tmp_path / "a.png").read_bytes() == picture
    assert graph.draw_png(tmp_path / "b.png") is None
    assert (tmp_path / "b.png").read_bytes() == graph.draw_png()
    assert graph.draw_png(labels={"nodes": {"a": "another"}, "edges": {}}) != graph.draw_png()


def test_a_graph_shows_itself_in_jupyter():
    assert chain("a").compile()._repr_mimebundle_()["image/png"].startswith(PNG)


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    for package in ("pygraphviz", "grandalf"):
        monkeypatch.setitem(sys.modules, package, None)
    graph = chain("a").compile().get_graph()
    for draw in (graph.draw_svg, graph.draw_png, graph.draw_mermaid_png, graph.draw_ascii):
        with pytest.raises(ImportError, match=r"pip install 'stepgraph\[draw\]'"):
            draw()
    assert graph._repr_mimebundle_()["text/vnd.mermaid"] == graph.draw_mermaid()


def test_ascii_marks_a_node_that_leads_to_itself():
    graph = chain("retry").add_conditional_edges("retry", bool, ["retry", END]).compile()
    assert "| retry (loops) |" in graph.get_graph().draw_ascii()


def test_a_long_chain_is_drawn_to_its_end():
    edges = chain(*(f"n{number}" for number in range(600))).compile().get_graph().edges
    assert len(edges) == 601 and edges[-1][:2] == ("n599", END)
