import json
import os
import subprocess
import sys

import pytest

from stepgraph.server.errors import SetupError
from stepgraph.server.project import Project
from tests.server.harness import APP, PATIENCE, Server, until

GRAPH = """
from langgraph.graph import START, StateGraph

graph = StateGraph(dict).add_node("a", lambda _: {"says": %r}).add_edge(START, "a").compile()
"""


def failure(*arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("STEPGRAPH_")}
    command = [sys.executable, "-m", "stepgraph", *map(str, arguments)]
    done = subprocess.run(command, cwd=APP, env=env, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert b"Traceback" not in done.stderr
    return done.stderr.decode()


def test_the_config_is_read_and_keys_for_an_image_are_passed_over(dev):
    assert "python_version" not in dev.log
    with dev.client() as client:
        assert client.runs.wait(None, "mirror", input={})["seen"]["greeting"] == "hello"


def test_an_edit_reloads_and_a_broken_one_is_survived(tmp_path):
    source = tmp_path / "agent.py"
    source.write_text(GRAPH % "one")
    with Server("dev", "agent.py:graph", cwd=tmp_path) as server, server.client() as client:
        thread = client.threads.create()["thread_id"]
        assert client.runs.wait(thread, "graph", input={}) == {"says": "one"}
        source.write_text("def broken(")
        until(lambda: "SyntaxError" in server.log)
        source.write_text(GRAPH % "three")
        until(lambda: len(server.ports()) == 2)
        assert client.threads.get_state(thread)["values"] == {"says": "one"}
        assert client.runs.wait(thread, "graph", input={}) == {"says": "three"}
        assert server.stop() == 0


def test_serve_is_not_opened_to_all():
    # There is no such graph, so that nothing would listen even if the address were let through.
    assert "STEPGRAPH_API_KEYS" in failure("serve", "none.py:graph", "--host", "0.0.0.0")


def test_a_sqlite_file_has_one_server(dev):
    assert "Another server is using" in failure("serve", "--port", 0, "--db", dev.db)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_editors_save_it(tmp_path, encoding):
    config = json.dumps({"graphs": {"café": "a.py:g"}, "env": ".env"}, indent=2, ensure_ascii=False)
    (tmp_path / "c.json").write_text(config, encoding, newline="\r\n")
    (tmp_path / ".env").write_text("A=é\n\nexport B='b c'\n", encoding, newline="\r\n")
    project = Project.from_file(tmp_path / "c.json")
    assert list(project.config.graphs) == ["café"]
    if encoding == "utf-16":
        with pytest.raises(SetupError, match="Save it as UTF-8"):
            project.environment()
    else:
        assert project.environment() == {"A": "é", "B": "b c"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON"),
        ('{"graphs": {},}', "line 1"),
        ("{}", "graphs"),
        ('{"graphs": {"a": 1}}', "graphs.a"),
    ],
)
def test_a_wrong_config_is_explained(tmp_path, text, words):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(SetupError, match=words):
        Project.from_file(tmp_path / "c.json")


def test_a_key_is_known_however_it_is_cased(tmp_path):
    path = tmp_path / "c.json"
    config = {"Graphs": {"A": "a.py:g", "a": {"Path": "b.py:g"}}, "AUTH": "auth.py:auth"}
    path.write_text(json.dumps(config | {"webhooks": {"URL": {"requireHttps": True}}}))
    read = Project.from_file(path).config
    assert {name: each.path for name, each in read.graphs.items()} == {"A": "a.py:g", "a": "b.py:g"}
    assert (read.auth.path, read.webhooks.url.require_https) == ("auth.py:auth", True)
    assert list(read.ignored()) == []
    path.write_text(json.dumps(config | {"auth": None}))
    with pytest.raises(SetupError, match="'AUTH' and 'auth' are the same key"):
        Project.from_file(path)
