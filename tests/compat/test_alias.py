"""The alias changes a whole process, so each test starts its own."""

import subprocess
import sys
import textwrap

import pytest

from stepgraph.stream import StreamTransformer
from stepgraph.utils.config import ensure_config, patch_configurable

INSTALL = "import stepgraph.compat; stepgraph.compat.install()\n"


def python(code, cwd=None, prelude=INSTALL):
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_langgraph_modules_are_ours_and_its_engine_stays_out():
    assert python("""
        import sys
        stepgraph.compat.install()
        import langgraph.graph.state, stepgraph.graph.state
        from langgraph import types
        from langgraph.checkpoint import memory
        from langgraph.pregel.remote import RemoteGraph
        print(langgraph.graph.state is stepgraph.graph.state, types.__name__, memory.__name__)

        try:
            import langgraph.pregel._algo
        except ModuleNotFoundError as error:
            print("internal to LangGraph" in str(error))
        files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
        print([file for file in files if "site-packages/langgraph/" in file])
    """) == ["True stepgraph.types stepgraph.checkpoint.memory", "True", "[]"]


def test_without_the_real_package_a_third_partys_module_still_loads(tmp_path):
    folder = tmp_path / "langgraph" / "checkpoint" / "acme"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text("from .saver import AcmeSaver\n")
    (folder / "saver.py").write_text(
        "from langgraph.checkpoint.base import BaseCheckpointSaver\n"
        "class AcmeSaver(BaseCheckpointSaver): pass\n"
    )
    code = """
        import os, sys
        import stepgraph.checkpoint.base
        sys.path = [entry for entry in sys.path if not os.path.isdir(f"{entry}/langgraph/pregel")]
        from langgraph.checkpoint import acme
        print(issubclass(acme.AcmeSaver, stepgraph.checkpoint.base.BaseCheckpointSaver))
        try:
            import langgraph.checkpoint.absent
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert python(code, tmp_path) == ["True", "langgraph.checkpoint.absent"]


def test_the_redis_packages_other_savers_load_beside_ours(tmp_path):
    folder = tmp_path / "langgraph" / "checkpoint" / "redis"
    folder.mkdir(parents=True)
    (folder / "shallow.py").write_text(
        "from langgraph.checkpoint.serde.types import ChannelProtocol\n"
        "print('loaded')\n"
        "class ShallowRedisSaver:\n"
        "    channel: ChannelProtocol[int, int, int]\n"
    )
    (tmp_path / "app.py").write_text(
        "from langgraph.checkpoint.redis import RedisSaver\n"
        "from langgraph.checkpoint.redis import ShallowRedisSaver\n"
        "from langgraph.checkpoint.redis import AsyncShallowRedisSaver\n"
    )
    code = """
        from pathlib import Path
        from stepgraph.compat._scan import scan
        print([(each.line, each.kind) for each in scan([Path("app.py")], packages=False)])
        from langgraph.checkpoint.redis import RedisSaver, ShallowRedisSaver
        print(RedisSaver.__module__, ShallowRedisSaver.__module__)
    """
    assert python(code, tmp_path) == [
        "[(1, 'differs'), (3, 'missing')]",
        "loaded",
        "stepgraph.checkpoint.redis langgraph.checkpoint.redis.shallow",
    ]


def test_installing_too_late_says_what_to_do():
    code = """
        try:
            stepgraph.compat.install()
        except RuntimeError as error:
            print(error)
    """
    [message] = python(code, prelude="import langgraph.constants, stepgraph.compat\n")
    assert "too late" in message
    assert "stepgraph exec" in message


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "sibling.py").write_text("from langgraph.types import Send\n")
    (tmp_path / "app.py").write_bytes(
        b"\xef\xbb\xbfimport sys, sibling\r\n"
        b"print(__name__, sys.argv[1:], sibling.Send.__module__)\r\n"
    )
    code = f"stepgraph.compat.run_script({str(tmp_path / 'app.py')!r}, ['--flag'])"
    assert python(code, prelude="import stepgraph.compat\n") == [
        "__main__ ['--flag'] stepgraph.types.values"
    ]


def test_a_v3_transformer_can_be_declared_but_not_used():
    class Redactor(StreamTransformer):
        pass

    with pytest.raises(NotImplementedError, match=r"Redactor.*stream_mode"):
        Redactor()


def test_config_helpers_merge_without_changing_their_arguments():
    base = {"tags": ["a"], "configurable": {"x": 1}}
    merged = ensure_config(patch_configurable(base, {"y": 2}), None, {"configurable": {"x": 3}})
    assert (merged["tags"], merged["configurable"]) == (["a"], {"x": 3, "y": 2})
    assert base == {"tags": ["a"], "configurable": {"x": 1}}
