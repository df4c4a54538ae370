from pathlib import Path

import pytest

from tests.cli.harness import GRAPHS


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("a.svg", b">pick<"),
        ("a.PNG", b"\x89PNG"),
        ("a.mmd", b"subgraph inner"),
        ("a.txt", b"| pick |"),
    ],
)
def test_the_suffix_chooses_the_format(cli, name, mark):
    assert cli("draw", f"{GRAPHS}:interview", "-o", name).status == 0
    assert mark in Path(name).read_bytes()


def test_mermaid_is_printed_by_default(cli):
    assert "\tinner --> details;\n" in cli("draw", f"{GRAPHS}:interview", "--no-xray").out


def test_an_unknown_suffix_is_refused(cli):
    assert ".svg, .png, .mmd, .txt" in cli("draw", f"{GRAPHS}:plain", "-o", "graph.py").err
    assert not Path("graph.py").exists()
