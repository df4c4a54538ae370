"""What programs do to an `InMemorySaver` beyond the saver interface, on both engines."""

import os
import pickle
from functools import partial
from importlib import import_module
from typing import TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver, PersistentDict
from stepgraph.errors import StorageError
from tests.checkpoint.driver import Run, config, values_of


class State(TypedDict):
    n: int


@pytest.fixture(params=["stepgraph", "langgraph"])
def used(request):
    """A saver with the threads "a" and "b", and its graph."""
    saver = import_module(f"{request.param}.checkpoint.memory").InMemorySaver()
    builder = import_module(f"{request.param}.graph").StateGraph(State)
    builder.add_node("double", lambda state: {"n": state["n"] * 2}).set_entry_point("double")
    graph = builder.compile(saver)
    for name in "ab":
        graph.invoke({"n": 1}, config(name))
    return saver, graph


def test_the_dicts_show_threads_checkpoints_writes_and_values(used):
    saver, graph = used
    load = saver.serde.loads_typed
    assert isinstance(saver.storage, dict)
    assert (list(saver.storage), "c" in saver.storage) == (["a", "b"], False)
    assert saver.storage.get("c") is None
    ids = [
        each.config["configurable"]["checkpoint_id"]
        for each in graph.get_state_history(config("a"))
    ]
    assert list(saver.storage["a"][""]) == ids[::-1]
    checkpoint, metadata, parent_id = saver.storage["a"][""][ids[0]]
    assert (load(checkpoint)["id"], load(metadata)["step"], parent_id) == (ids[0], 1, ids[1])
    assert [key for key in saver.writes if key[0] == "a"] == [("a", "", id) for id in ids[:0:-1]]
    [(_, channel, value, path)] = saver.writes["a", "", ids[1]].values()
    assert (channel, load(value), path) == ("n", 2, "~__pregel_pull, double")
    assert load(saver.blobs["a", "", "n", load(checkpoint)["channel_versions"]["n"]]) == 2
    assert pickle.loads(pickle.dumps(dict(saver.storage["a"][""]))) == saver.storage["a"][""]
    assert len(saver.storage["c"][""]) == 0


def test_deleting_from_the_dicts_deletes_what_they_show(used):
    saver, graph = used
    oldest, *others = saver.storage["b"][""]
    del saver.writes["b", "", others[0]]
    assert saver.get_tuple(config("b", others[0])).pending_writes == []
    del saver.storage["b"][""][oldest]
    assert len(list(graph.get_state_history(config("b")))) == 2

    assert len(saver.storage.pop("a")[""]) == 3
    for entries in (saver.writes, saver.blobs):
        for key in [key for key in entries if key[0] == "a"]:
            del entries[key]
    assert saver.storage.pop("a", None) is None
    assert [graph.get_state(config(name)).values for name in "ab"] == [{}, {"n": 2}]

    for entries in (saver.blobs, saver.writes, saver.storage):
        entries.clear()
    assert not (saver.storage or saver.writes or saver.blobs)
    assert graph.invoke({"n": 5}, config("b")) == {"n": 10}


def test_writing_to_the_dicts_is_refused_but_a_subclass_may_use_their_names():
    saver = InMemorySaver()
    with pytest.raises(TypeError, match="not written to"):
        saver.storage["a"] = {"": {"1": ()}}
    saver.writes = []
    Run(saver).step(n=1)
    assert (saver.writes, values_of(saver)) == ([], {"n": 1})


def test_a_persistent_dict_carries_threads_to_another_saver(tmp_path):
    factory = partial(PersistentDict, filename=str(tmp_path / "threads"))
    with InMemorySaver(factory=factory) as first:
        Run(first).step(log=["a" * 200])
    assert os.listdir(tmp_path) == ["threads"]
    second = InMemorySaver(factory=factory)
    second.storage.load()
    Run(second).step(n=1)
    assert values_of(second) == {"log": ["a" * 200], "n": 1}


def test_a_failed_sync_keeps_the_file_and_a_foreign_file_is_refused(tmp_path):
    path = str(tmp_path / "threads")
    with PersistentDict(list, filename=path) as entries:
        entries["t"].append(1)
    entries["unpicklable"] = (each for each in ())
    with pytest.raises(TypeError):
        entries.sync()
    assert os.listdir(tmp_path) == ["threads"]
    saver = InMemorySaver(factory=partial(PersistentDict, filename=path))
    saver.storage.load()
    with pytest.raises(StorageError, match="did not write"):
        Run(saver)
