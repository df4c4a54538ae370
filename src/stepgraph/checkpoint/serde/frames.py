"""pandas frames, series, indexes and scalars. pandas is imported only when a value needs it.

Each is split into numpy arrays and plain data, so neither pickle nor pyarrow is involved.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, timezone
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

from stepgraph.checkpoint.serde.wire import Refusal, expect


def pandas() -> Any:
    """Return the pandas module."""
    return import_module("pandas")


def _zone(zone: Any) -> Any:
    """Return a time zone as pandas accepts it back: a standard one, or a third party's by name."""
    if zone is None or type(zone) in (timezone, ZoneInfo):
        return zone
    if (offset := zone.utcoffset(None)) is not None:
        return timezone(offset)
    if path := getattr(zone, "_filename", None):
        return "dateutil/" + path.rpartition("zoneinfo/")[2]
    if name := getattr(zone, "zone", None) or getattr(zone, "key", None):  # pytz, pendulum
        return name
    raise Refusal(f"its time zone, {zone!r}, has no name. Convert it with tz_convert()")


def _column(values: Any) -> list[Any]:
    """Return the kind and the content of the values in a series or an index."""
    pd, dtype = pandas(), values.dtype
    if not isinstance(dtype, pd.api.extensions.ExtensionDtype):
        return ["numpy", values.to_numpy()]
    array = values.array
    if isinstance(dtype, pd.CategoricalDtype):
        return ["category", array.codes, dtype.categories, dtype.ordered]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", array.tz_convert(None).to_numpy(), _zone(dtype.tz)]
    if isinstance(dtype, pd.StringDtype):  # Its name leaves out how the text is stored.
        items = [*array.to_numpy(object, na_value=None)]
        return ["string", items, dtype.storage, dtype.na_value is pd.NA]
    try:
        is_named = pd.api.types.pandas_dtype(str(dtype)) == dtype
    except (TypeError, NotImplementedError):
        is_named = False
    if not is_named:
        raise Refusal(f"its dtype, {dtype}, cannot be rebuilt by name. Convert it with astype()")
    return ["extension", array.tolist(), str(dtype)]


def _array(kind: str, content: Any, *details: Any) -> Any:
    """Undo `_column`."""
    pd = pandas()
    if kind == "numpy":
        return content
    if kind == "category":
        return pd.Categorical.from_codes(content, *details)
    if kind == "zoned":
        return pd.array(content).tz_localize(UTC).tz_convert(*details)
    if kind == "string":
        storage, uses_na = details
        options = {} if uses_na else {"na_value": float("nan")}
        return pd.array(content, pd.StringDtype(storage, **options))
    return pd.array(expect(content, list), expect(details[0], str))


def index_parts(index: Any) -> Sequence[Any]:
    """Return an index's kind, name or names, and content."""
    pd = pandas()
    if isinstance(index, pd.RangeIndex):
        return "range", index.name, range(index.start, index.stop, index.step)
    if isinstance(index, pd.MultiIndex):
        return "multi", [*index.names], [*index.levels], [*index.codes]
    has_frequency = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    return "flat", index.name, _column(index), index.freqstr if has_frequency else None


def build_index(kind: str, name: Any, content: Any, detail: Any = None) -> Any:
    """Undo `index_parts`."""
    pd = pandas()
    if kind == "range":
        return pd.RangeIndex.from_range(expect(content, range), name=name)
    if kind == "multi":
        return pd.MultiIndex(content, detail, names=name)
    array = _array(*content)
    # Without its dtype, pandas would infer one for objects, and a MultiIndex for tuples.
    index = pd.Index(array, dtype=array.dtype, name=name, tupleize_cols=False)
    if detail is not None:
        try:
            index.freq = detail
        except ValueError:  # A frequency with a custom calendar is more than its name.
            return index
    return index


def series_parts(series: Any) -> Sequence[Any]:
    """Return a series' values, index, name and `attrs`."""
    return _column(series), series.index, series.name, series.attrs


def build_series(column: list[Any], index: Any, name: Any, attrs: Any) -> Any:
    """Undo `series_parts`."""
    array = _array(*column)
    series = pandas().Series(array, index, array.dtype, name)
    series.attrs = attrs
    return series


def frame_parts(frame: Any) -> Sequence[Any]:
    """Return a frame's columns of values, its index, its column labels and its `attrs`."""
    return [_column(series) for _, series in frame.items()], frame.index, frame.columns, frame.attrs


def build_frame(columns: list[Any], index: Any, labels: Any, attrs: Any) -> Any:
    """Undo `frame_parts`."""
    # Built by position and labelled afterwards, because labels need not be unique.
    by_position = {n: build_series(column, None, None, {}) for n, column in enumerate(columns)}
    frame = pandas().DataFrame(by_position, None if columns else index)
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


def timestamp_parts(moment: Any) -> Sequence[Any]:
    """Return a timestamp's instant, to the nanosecond, and its time zone."""
    return moment.asm8, _zone(moment.tz)


def build_timestamp(instant: Any, zone: Any) -> Any:
    """Undo `timestamp_parts`."""
    moment = pandas().Timestamp(instant)
    return moment if zone is None else moment.tz_localize(UTC).tz_convert(zone)
