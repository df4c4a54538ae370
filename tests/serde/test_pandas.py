"""Frames, series and their scalars come back with every dtype and index, and without pickle."""

from datetime import date
from typing import Any, TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.serde.jsonplus import pack, unpack
from stepgraph.errors import UnsavableValueError
from stepgraph.graph import START, StateGraph

pd = pytest.importorskip("pandas")

DAYS = pd.date_range("2025-10-25", periods=3, tz="Europe/Paris", name="day")
COLUMNS = {
    "int": pd.Series([1, 2, 3], dtype="int16"),
    "float": pd.Series([1.5, None, -0.0]),
    "text": pd.Series(["a", None, "é"]),
    "string": pd.Series(["a", None, "é"], dtype="string[python]"),
    "text as objects": pd.Series(["a", "b", "c"], dtype=object),
    "objects": pd.Series([{"a": 1}, (1, 2), date(2025, 1, 1)]),
    "nullable": pd.Series([2**62 + 1, None, 3], dtype="Int64"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "category": pd.Series(pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True)),
    "naive": pd.Series(pd.to_datetime(["2025-01-01 00:00:00.000000001", None, None])),
    "zoned": pd.Series(DAYS),
    "dateutil zone": pd.Series(DAYS.tz_convert("dateutil/Asia/Tokyo")),
    "duration": pd.Series(pd.to_timedelta(["1s", None, "2D"])),
    "period": pd.Series(pd.period_range("2025-01", periods=3, freq="M")),
    "interval": pd.Series(pd.interval_range(0, 3)),
    "bins": pd.Series(pd.cut([1, 5, 9], 2)),
    "sparse": pd.Series([0, 0, 1], dtype="Sparse[int]"),
}
INDEXES = {
    "range": pd.RangeIndex(9, 0, -3, name="n"),
    "repeated": pd.Index(["a", "a", "b"]),
    "tuples": pd.Index([(1, 2), (3, 4), (5, 6)], tupleize_cols=False),
    "days": DAYS,
    "multi": pd.MultiIndex.from_arrays([DAYS, ["a", None, "b"]], names=["day", None]),
    "categories": pd.CategoricalIndex(["a", "b", "a"]),
    "periods": pd.period_range("2025", periods=3, freq="Q"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_series_of_any_dtype_comes_back(name):
    series = COLUMNS[name].rename(("a", 1))
    pd.testing.assert_series_equal(unpack(pack(series)), series, check_exact=True)


@pytest.mark.parametrize("name", INDEXES)
def test_a_frame_with_any_index_comes_back(name):
    frame = pd.DataFrame(COLUMNS).set_axis(INDEXES[name])
    frame.attrs["source"] = "orders"
    for each in (frame, frame[:0], frame[[]], frame[["int", "int"]].T):
        found = unpack(pack(each))
        pd.testing.assert_frame_equal(found, each, check_index_type=True, check_exact=True)
        assert found.attrs == each.attrs


def test_scalars_keep_their_type_and_nanoseconds():
    moment = pd.Timestamp("2025-10-26 00:30:00.000000001", tz="UTC").tz_convert("Europe/Paris")
    scalars = [moment, pd.Timedelta(1), pd.NA, pd.NaT, pd.Period("2025-03"), pd.Interval(0, 1)]
    assert repr(unpack(pack(scalars))) == repr(scalars)


def test_a_live_object_in_a_frame_is_refused():
    with pytest.raises(UnsavableValueError):
        pack(pd.DataFrame({"a": [object()]}))


def test_a_frame_that_is_edited_and_returned_has_its_own_history():
    class Table(TypedDict):
        frame: Any

    def double(state):
        state["frame"].loc[0, "n"] *= 2
        return state

    builder = StateGraph(Table).add_sequence([("a", double), ("b", double)]).add_edge(START, "a")
    graph, thread = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    graph.invoke({"frame": pd.DataFrame({"n": [1]})}, thread)
    history = [state.values for state in graph.get_state_history(thread) if state.values]
    assert [values["frame"].loc[0, "n"] for values in history] == [4, 2, 1]
