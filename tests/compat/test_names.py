"""LangGraph's names exist under the alias, and its helpers give what LangGraph's own give."""

import ast
import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import langgraph.constants

from tests.compat.test_alias import python

ROOT = Path(langgraph.constants.__file__).parent


def defined_names(file):
    for node in ast.parse(file.read_bytes()).body:
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif getattr(targets[0], "id", None) == "__all__":
            yield from ast.literal_eval(node.value)
        elif not isinstance(node, ast.Delete):
            yield from (target.id for target in targets if isinstance(target, ast.Name))


def test_every_name_that_a_public_module_defines_is_there(tmp_path):
    wanted = {}
    for file in ROOT.rglob("*.py"):
        parts = [
            part for part in file.relative_to(ROOT).with_suffix("").parts if part != "__init__"
        ]
        if "conformance" not in parts and not any(part.startswith("_") for part in parts):
            wanted[".".join(parts)] = [name for name in defined_names(file) if name[0] != "_"]
    assert sum(map(len, wanted.values())) > 400
    (tmp_path / "wanted.json").write_text(json.dumps(wanted))
    code = """
        import json, importlib
        from stepgraph.compat._names import EQUIVALENTS
        for module, names in [*json.load(open("wanted.json")).items(), *EQUIVALENTS.items()]:
            found = importlib.import_module(f"langgraph.{module}")
            for name in names:
                if not hasattr(found, name):
                    print(module, name)
    """
    assert python(code, tmp_path) == []


def test_imported_names_engine_names_and_the_version():
    assert python("""
        import sys, stepgraph.types
        from langgraph.errors import Command
        from langgraph.checkpoint.base import RunnableConfig
        from langgraph.prebuilt import interrupt
        from langgraph.version import __version__
        from langgraph.pregel._write import ChannelWrite
        from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
        print(Command is stepgraph.types.Command, interrupt.__name__, __version__)
        print(isinstance(1, ChannelWrite), hasattr(sys.modules["langgraph.errors"], "Nothing"))
        for use in (ChannelWrite, lambda: {}.get(CONFIG_KEY_SCRATCHPAD)):
            try:
                use()
            except NotImplementedError as error:
                print("only fits LangGraph's own engine" in str(error))
    """) == ["True stepgraph.prebuilt.interrupt 1.3.6", "False False", "True", "True"]


def test_helpers_give_what_langgraphs_give():
    from stepgraph.compat import _debug, _helpers

    writes = [("a", 1), ("b", {"x": 1}), ("a", 2), ("hidden", 3), ("__error__", "no")]
    config = {"tags": ["a"], "configurable": {"thread_id": "1", "__pregel_send": print}}
    calls = [
        (_debug, "pregel.debug", "get_colored_text", ("a", "gray")),
        (_debug, "pregel.debug", "get_bolded_text", ("a",)),
        (_debug, "pregel.debug", "rm_pregel_keys", (config,)),
        (_debug, "pregel.debug", "map_task_result_writes", (writes,)),
        (_debug, "pregel.debug", "is_multiple_channel_write", ({"$writes": [1, 2]},)),
        (_helpers, "_internal._config", "recast_checkpoint_ns", ("a:1f|2|b:3e",)),
        (_helpers, "store.base", "_ensure_ttl", ({"default_ttl": 5},)),
        (_helpers, "store.base", "_ensure_ttl", ({"default_ttl": 5}, None)),
        (_helpers, "store.base", "_ensure_refresh", ({"refresh_on_read": False},)),
    ]
    for ours, module, name, args in calls:
        theirs = import_module(f"langgraph.{module}")
        assert getattr(ours, name)(*args) == getattr(theirs, name)(*args), name
    task = (SimpleNamespace(id="1", name="n"), writes), ["a", "b"]
    theirs = import_module("langgraph.pregel.debug")
    assert [*_debug.map_debug_task_results(*task)] == [*theirs.map_debug_task_results(*task)]


def test_whoever_wraps_runnable_seq_sees_every_node():
    assert python("""
        import asyncio
        from langgraph._internal._runnable import RunnableSeq
        from langgraph.graph import START, StateGraph

        def wrap(name):
            method = getattr(RunnableSeq, name)
            def wrapper(self, input, config):
                print(name, self.steps[0].name, config["metadata"]["langgraph_step"], input)
                return method(self, input, config)
            setattr(RunnableSeq, name, wrapper)

        builder = StateGraph(dict).add_node("add", lambda state, config: {"n": state["n"] + 1})
        graph = builder.add_edge(START, "add").compile()
        graph.invoke({"n": 0})
        wrap("invoke"), wrap("ainvoke")
        print(graph.invoke({"n": 1}), asyncio.run(graph.ainvoke({"n": 2})))
    """) == ["invoke add 1 {'n': 1}", "ainvoke add 1 {'n': 2}", "{'n': 2} {'n': 3}"]


def test_whoever_wraps_the_loop_sees_which_tasks_lead_to_which():
    assert python("""
        from langgraph.graph import START, StateGraph
        from langgraph.pregel._loop import PregelLoop

        def tick(self, tick=PregelLoop.tick):
            written = {key for task in self.tasks.values() for key, _ in task.writes}
            has_more = tick(self)
            print(has_more, [(t.name, bool(written & {*t.triggers})) for t in self.tasks.values()])
            return has_more

        PregelLoop.tick = tick
        builder = StateGraph(dict).add_sequence([("a", dict), ("b", dict)])
        builder.add_edge(START, "a").compile().invoke({"n": 0})
    """) == ["True [('__start__', False)]", "True [('a', True)]", "True [('b', True)]", "False []"]
