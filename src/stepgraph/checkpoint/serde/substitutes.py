"""What is stored for a value that cannot be kept exactly, but that LangGraph would save.

A substitute keeps the value's data and gives up something else: a time zone's rules, a factory
function, or a lock or client that the class keeps beside its fields. The packer tries substitutes
only after the exact encoding, and pickle if that is allowed, have failed.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from stepgraph.checkpoint.serde import known, records, standard
from stepgraph.checkpoint.serde.foreign import KEYWORDS, ONE_ARGUMENT, V1_FIELDS, V2_FIELDS
from stepgraph.checkpoint.serde.wire import (
    DATACLASS,
    DERIVED,
    FOREIGN,
    MODEL,
    MODEL_V1,
    NAMED_TUPLE,
    SUBCLASS,
)


class Encoded(NamedTuple):
    """A substitute that is already split into an extension tag and its parts."""

    tag: int
    parts: list[Any]


def substitutes(value: Any) -> Iterator[Any]:
    """Yield what could be stored for `value`, most faithful first."""
    # A class's own `model_dump` or `utcoffset` can raise anything. There is then no substitute.
    with suppress(Exception):
        kind = type(value)
        if kind is defaultdict:
            yield dict(value)
        elif kind is memoryview:
            yield bytes(value)
        elif kind in (datetime, time) and (offset := value.utcoffset()) is not None:
            yield value.replace(tzinfo=timezone(offset))
        else:
            yield from _for_instance(value, kind)


def _for_instance(value: Any, kind: Any) -> Iterator[Any]:
    def call(code: int, arguments: dict[str, Any]) -> Encoded:
        """The class and its constructor's arguments, which is how LangGraph stores an object."""
        return Encoded(FOREIGN, [known.name_getter(kind)(), arguments, code])

    family = known.family(kind)
    if family == MODEL:
        excluded = {name for name, field in kind.model_fields.items() if field.exclude}
        fields = {n: getattr(value, n) for n in kind.model_fields if n not in excluded}
        yield call(V2_FIELDS, fields | (value.__pydantic_extra__ or {}))
        dumped = value.model_dump(warnings=False)  # This runs the fields' own serializers.
        yield call(V2_FIELDS, {"root": dumped} if kind.__pydantic_root_model__ else dumped)
    elif family == MODEL_V1:
        yield call(V1_FIELDS, value.dict())
    elif family == DATACLASS:
        yield call(KEYWORDS, {f.name: getattr(value, f.name) for f in dataclasses.fields(kind)})
    elif family == NAMED_TUPLE:
        yield call(KEYWORDS, value._asdict())
    elif family == SUBCLASS:
        yield records.builtin_content(value)
    elif family == DERIVED:
        yield Encoded(DERIVED, [known.name_getter(kind)(), {"value": standard.as_base(value)}])
    elif family == FOREIGN:
        method = known.export_method(kind)
        data = getattr(value, str(method))()
        is_secret = method == "get_secret_value"
        yield call(ONE_ARGUMENT, {"value": data}) if is_secret else call(KEYWORDS, dict(data))


def build_derived(resolver: known.ClassResolver, name: Any, value: Any) -> Any:
    """Return a standard `value` as the subclass that was saved, or else as it is.

    Only the subclass's constructor can make an instance, and it is run only for a trusted class.
    """
    kind = resolver.find(name)
    if kind is not None and known.family(kind) == DERIVED and resolver.is_trusted(kind):
        with suppress(Exception):
            instance = _construct(kind, value)
            # A constructor with other parameters must not change the data.
            if repr(standard.as_base(instance)) == repr(value):
                return instance
    return value


def _construct(kind: Any, value: Any) -> Any:
    if isinstance(value, datetime):
        return kind(*value.timetuple()[:6], value.microsecond, value.tzinfo, fold=value.fold)
    if isinstance(value, date):
        return kind(value.year, value.month, value.day)
    if isinstance(value, time):
        clock = value.hour, value.minute, value.second, value.microsecond
        return kind(*clock, value.tzinfo, fold=value.fold)
    if isinstance(value, timedelta):
        return kind(value.days, value.seconds, value.microseconds)
    if hasattr(value, "get_secret_value"):
        return kind(value.get_secret_value())
    if getattr(value, "maxlen", None) is not None:
        return kind(value, value.maxlen)
    if isinstance(value, defaultdict):
        return kind(value.default_factory, value)
    return kind(str(value) if isinstance(value, UUID | ZoneInfo | PurePath) else value)
