"""`stepgraph dockerfile`. No test builds an image, since that needs a Docker engine."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.server.harness import Server

GRAPH = """
from langgraph.graph import START, StateGraph
import stepgraph

graph = StateGraph(dict).add_node("where", lambda _: {"code": stepgraph.__file__})
graph = graph.add_edge(START, "where").compile()
"""


def project(files=None, folder=".", **config):
    """Write a project into the current directory."""
    config = {"graphs": {"agent": "./agent.py:graph"}, "dependencies": ["."], **config}
    own = {f"{folder}/agent.py": GRAPH, f"{folder}/langgraph.json": json.dumps(config)}
    for name, text in (own | (files or {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def written(name, folder="deploy"):
    return Path(folder, name).read_text()


def instruction(word):
    """Return the JSON arguments of the Dockerfile's last line that begins with `word`."""
    return json.loads(re.findall(rf"^{word} (\[.*\])$", written("Dockerfile"), re.MULTILINE)[-1])


def test_the_wheel_serves_the_images_config_until_sigterm(cli, workspace):
    project(env={"A": "b"})
    assert cli("dockerfile").status == 0
    [wheel] = Path("deploy").glob("*.whl")
    assert f"stepgraph[all] @ file:///app/{wheel.as_posix()}" in written("requirements.txt")
    install = ["pip", "install", "--no-deps", "--no-index", "--no-cache", "--target", "site"]
    subprocess.run([sys.executable, "-m", "uv", *install, wheel], check=True, capture_output=True)
    Path("langgraph.json").write_text(written("image-config.json"))
    program, role, *arguments = (each.replace("/app", ".") for each in instruction("CMD"))
    assert Path("site/bin", program).is_file()
    arguments[arguments.index("0.0.0.0")] = "127.0.0.1"
    environment = {"PYTHONPATH": workspace / "site", "STEPGRAPH_DB": "a.db"}
    with Server(role, *arguments, cwd=workspace, env=environment) as server:
        probe = [each.replace("2024", str(server.port)) for each in instruction("    CMD")[1:]]
        assert subprocess.run([sys.executable, *probe]).returncode == 0
        with server.client() as client, server.http() as http:
            code = client.runs.wait(None, "agent", input={"a": 1})["code"]
            assert Path(code).is_relative_to(workspace / "site")
            assert http.get("/studio/static/studio.js").status_code == 200
        assert server.stop() == 0
        assert subprocess.run([sys.executable, *probe], capture_output=True).returncode == 1


def test_the_configs_keys_reach_the_image(cli):
    files = {
        "requirements.txt": "tavily-python\n",
        "pyproject.toml": "[tool.ruff]\n",
        "my lib/pyproject.toml": "[project]\nname = 'lib'\n",
    }
    project(
        files,
        python_version="3.12",
        dependencies=[".", "./my lib", "numpy>=2; python_version > '3'", "git+https://a.example/b"],
        dockerfile_lines=["RUN echo {one}", "ENV TWO=2"],
        image_distro="wolfi",
    )
    assert "no effect here: image_distro" in cli("dockerfile").err
    dockerfile = written("Dockerfile")
    in_order = [
        "FROM python:3.12-slim",
        " git ",
        "RUN echo {one}\nENV TWO=2",
        "pip install",
        "USER",
    ]
    assert sorted(in_order, key=dockerfile.index) == in_order
    assert written("requirements.txt").splitlines()[1:] == [
        "numpy>=2; python_version > '3'",
        "git+https://a.example/b",
        "--requirement file:///app/requirements.txt",
        "--editable file:///app/my%20lib",
    ]


def test_a_workspaces_lock_file_is_installed_from_a_wider_context(cli):
    source = {"kind": "uv", "root": "../..", "package": "agent"}
    project({"uv.lock": ""}, "apps/agent", source=source, dependencies=None)
    result = cli("dockerfile", "--config", "apps/agent/langgraph.json", "--compose")
    dockerfile = written("Dockerfile", "apps/agent/deploy")
    assert re.search(r"uv sync .*--frozen .*--project /app --package agent", dockerfile), result
    assert "WORKDIR /app/apps/agent\n" in dockerfile
    build = yaml.safe_load(written("compose.yaml", "apps/agent/deploy"))["x-agent"]["build"]
    assert (build["context"], build["dockerfile"]) == ("../../..", "apps/agent/deploy/Dockerfile")


@pytest.mark.parametrize("env", [{"TOKEN": "hunter2$"}, "conf/keys.txt"])
def test_no_secret_is_copied_into_the_image(cli, env):
    files = {
        "conf/keys.txt": "TOKEN=hunter2",
        "pip.conf": "hunter2",
        ".dockerignore": "\ufeffbig\r\n",
    }
    project(files, env=env, pip_config_file="pip.conf")
    assert cli("dockerfile", "--compose").status == 0
    ignored = written("Dockerfile.dockerignore").splitlines()
    assert {"big", "**/.env", "langgraph.json", "pip.conf", "deploy"} <= set(ignored)
    let_back_in = [each[1:] for each in ignored if each.startswith("!")]
    assert len(let_back_in) == 3
    assert not [
        x for x in [*let_back_in, "deploy/Dockerfile"] if b"hunter2$" in Path(x).read_bytes()
    ]
    assert "type=secret,id=pip_config" in written("Dockerfile")
    worker = yaml.safe_load(written("compose.yaml"))["services"]["worker"]
    if isinstance(env, dict):
        assert worker["environment"]["TOKEN"] == "hunter2$$"
    else:
        assert env in ignored
        assert worker["env_file"][0]["path"] == f"../{env}"
        assert "hunter2" not in written("compose.yaml")


@pytest.mark.parametrize(("config", "operator"), [({}, ":?"), ({"auth": {"path": "a.py:a"}}, ":-")])
def test_compose_asks_for_a_key_unless_there_is_an_auth_handler(cli, config, operator):
    project(**config)
    cli("dockerfile", "--compose")
    services = yaml.safe_load(written("compose.yaml"))["services"]
    assert (
        f"STEPGRAPH_API_KEYS{operator}" in services["server"]["environment"]["STEPGRAPH_API_KEYS"]
    )
    assert services["server"]["command"][-2:] == ["--jobs", "0"]
    assert services["worker"]["command"][:2] == ["stepgraph", "worker"]


def test_an_edited_file_is_replaced_only_by_force(cli):
    project()
    assert [cli("dockerfile").status for _ in "ab"] == [0, 0]
    Path("deploy/Dockerfile").write_text("mine")
    refused = cli("dockerfile", "--compose")
    assert (refused.status, written("Dockerfile")) == (1, "mine")
    assert "deploy/Dockerfile" in refused.err
    assert not Path("deploy/compose.yaml").exists()
    assert cli("dockerfile", "--force").status == 0
    assert "FROM" in written("Dockerfile")


@pytest.mark.parametrize(
    ("config", "arguments", "words"),
    [
        ({"python_version": "3.9"}, [], "python_version: give 3.11 or later"),
        ({"python_version": "3.12\nRUN x"}, [], "python_version"),
        ({"dependencies": ["a\n--index-url x"]}, [], "dependencies.0"),
        ({"dependencies": ["git+https://me:pw@a.example/b"]}, [], "has a login"),
        ({"dependencies": ["./lost"]}, [], "lost, which does not exist"),
        ({"source": {"kind": "uv"}}, [], "uv.lock, which does not exist"),
        ({}, ["--output", "."], "a folder of its own"),
        ({}, ["--output", "a$b"], "because of the '$'"),
        ({}, ["--config", "lost.json"], "There is no lost.json"),
    ],
)
def test_what_could_not_be_built_is_refused_by_name(cli, config, arguments, words):
    project(**config)
    result = cli("dockerfile", *arguments)
    assert (result.status, list(Path().rglob("Dockerfile"))) == (1, [])
    assert words in " ".join(result.err.split())
