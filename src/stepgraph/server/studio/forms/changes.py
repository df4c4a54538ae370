"""Applies an edit to a stored value. The stored value itself is never modified."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, NonNegativeInt

from stepgraph.server.studio.forms import hints
from stepgraph.server.studio.forms.reading import (
    REQUIRED,
    Misfit,
    Path,
    building,
    field_named,
    gather,
    read,
    read_key,
)
from stepgraph.server.studio.forms.showing import entered, fields_in, items_in, shown, shown_keys


class Change(BaseModel):
    """What was done to a value. With no field set, nothing was.

    Attributes:
        value: What replaces it.
        fields: For an object, the change to each key. `None` removes the key.
        items: For a list, all of its new items in order.
        source: For such an item, the index that it had. A new item has none.
    """

    value: Any = None
    fields: dict[str, Change | None] | None = None
    items: list[Change] | None = None
    source: NonNegativeInt | None = None


def apply(change: Change, stored: Any, hint: Any, at: Path) -> Any:
    """Return `stored` with a change made. `hint` is the type that is declared for it."""
    if "value" in change.model_fields_set:
        value = entered(change.value)
        return read(value, _like(stored, value) if hints.bare(hint) is Any else hint, at)
    if change.fields is not None and (fields := fields_in(stored)) is not None:
        return _with_fields(change.fields, stored, fields, _option_for(stored, hint), at)
    if change.items is not None and (items := items_in(stored)) is not None:
        return _with_items(change.items, stored, items, _option_for(stored, hint), at)
    if change.fields is None and change.items is None:
        return stored
    raise Misfit([(at, f"The parts of a {type(stored).__name__} cannot be edited.")])


def _like(stored: Any, value: Any) -> Any:
    """Choose a type where none is declared: the stored one, if the JSON is of the same kind."""
    if isinstance(stored, BaseMessage):
        return BaseMessage
    if isinstance(stored, float) and type(value) in (int, float):
        return float
    is_same_kind = stored is not None and type(value) is type(shown(stored))
    return type(stored) if is_same_kind else Any


def _option_for(stored: Any, hint: Any) -> Any:
    """Return the type that describes a stored value's parts: a member of `hint`, or `Any`."""
    if fields_in(stored) is not None and not isinstance(stored, Mapping):
        return type(stored)
    for option in hints.options_of(hint):
        if not isinstance(stored, Mapping):
            fits = hints.collection_of(option) is not None
        elif (fields := hints.fields_of(option)) is not None:
            fits = stored.keys() <= fields.keys()
        else:
            fits = hints.entry_hints(option) is not None
        if fits:
            return option
    return Any


def _with_fields(
    changes: Mapping[str, Change | None], stored: Any, old: Mapping[Any, Any], hint: Any, at: Path
) -> Any:
    declared, keys = hints.fields_of(hint), shown_keys(old)
    key_hint, value_hint = hints.entry_hints(hint) or (Any, Any)

    def edited(name: str, key: Any, change: Change | None) -> Any:
        field = hints.Field(value_hint)
        if declared is not None and (name in declared or name not in keys):
            field = field_named(name, declared, at)
        if change is not None:
            return apply(change, old.get(key), field.hint, (*at, name))
        if field.is_required:
            raise Misfit([((*at, name), REQUIRED)])
        return None

    readers: dict[Any, Callable[[], Any]] = {}
    removed = set()
    for name, change in changes.items():
        key = keys[name] if name in keys else read_key(name, key_hint, at)
        readers[key] = partial(edited, name, key, change)
        removed |= {key} if change is None else set()
    new = {key: value for key, value in (dict(old) | gather(readers)).items() if key not in removed}
    with building(at):
        return _rebuilt(stored, new, list(readers))


def _rebuilt(stored: Any, new: dict[Any, Any], changed: Sequence[Any]) -> Any:
    """Return an object like `stored` whose fields are `new`."""
    if isinstance(stored, MutableMapping):
        twin = copy.copy(stored)
        twin.clear()
        for key, value in new.items():
            twin[key] = value
        return twin
    if isinstance(stored, Mapping):
        return new
    # The class checks the whole and supplies defaults. It may also convert what it is given, so
    # only the changed fields are taken from the result.
    if isinstance(stored, BaseModel):
        checked = dict(stored.model_validate(new, by_name=True))
        model = stored.model_copy(update={key: checked[key] for key in changed if key in checked})
        for key in set(changed) - checked.keys():
            delattr(model, key)
        return model
    if not dataclasses.is_dataclass(stored):
        return type(stored)(**new)
    arguments = {each.name for each in dataclasses.fields(stored) if each.init} & new.keys()
    kind: Any = type(stored)
    made, record = kind(**{name: new[name] for name in arguments}), copy.copy(stored)
    for key in changed:
        object.__setattr__(record, key, getattr(made, key))
    return record


def _with_items(
    changes: Sequence[Change], stored: Any, old: Sequence[Any], hint: Any, at: Path
) -> Any:
    # Where no type is declared, a new item is read like the others if they are all alike.
    kinds = {BaseMessage if isinstance(item, BaseMessage) else type(item) for item in old}
    sample = old[0] if len(kinds) == 1 else None

    def item(index: int, change: Change) -> Any:
        source, here = change.source, (*at, index)
        is_new = source is None and "value" in change.model_fields_set
        if not is_new and source not in range(len(old)):
            raise Misfit([(here, "This item is not in the stored list.")])
        before = sample if source is None else old[source]
        return apply(change, before, hints.item_hint(hint, index), here)

    items = gather({index: partial(item, index, each) for index, each in enumerate(changes)})
    with building(at):
        if isinstance(stored, deque):
            return deque(items.values(), stored.maxlen)
        return type(stored)(items.values())
