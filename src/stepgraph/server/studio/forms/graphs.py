"""The types that a graph declares for its input, state and context, and their forms."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Required, get_origin

from typing_extensions import is_typeddict

from stepgraph.channels import BaseChannel, Topic
from stepgraph.channels.binop import Reduced
from stepgraph.constants import ROOT
from stepgraph.server.graphs import Graph
from stepgraph.server.studio.forms import hints
from stepgraph.server.studio.forms.changes import Change, apply
from stepgraph.server.studio.forms.reading import (
    Misfit,
    Path,
    field_named,
    gather,
    read,
    read_fields,
)
from stepgraph.server.studio.forms.schemas import record_schema, schema_of
from stepgraph.server.studio.forms.showing import entered
from stepgraph.types import Overwrite


def _input_hint(graph: Graph) -> Any:
    builder = getattr(graph, "builder", None)
    return (graph.InputType or Any) if builder is None else builder.input_schema


def input_fields(graph: Graph, stored: Collection[str] = ()) -> dict[str, hints.Field] | None:
    """Return the keys of a graph's input, if it has keys. Those in `stored` are not required."""
    builder, hint = getattr(graph, "builder", None), _input_hint(graph)
    if builder is None or (fields := hints.fields_of(hint)) is None:
        return None
    # A `TypedDict` that is also the state lists the keys that nodes will fill in later.
    lists_outputs = is_typeddict(hints.class_of(hint)) and hint is builder.state_schema
    found = {}
    for name, field in fields.items():
        if isinstance(channel := graph.channels.get(name), BaseChannel):
            is_needed = get_origin(field.hint) is Required if lists_outputs else field.is_required
            found[name] = field._replace(
                is_required=is_needed and name not in stored and not isinstance(channel, Reduced),
                has_reducer=_takes_other_types(channel),
            )
    return found


def read_input(graph: Graph, plain: Any, stored: Collection[str] = ()) -> Any:
    """Read the input form."""
    if (fields := input_fields(graph, stored)) is None:
        return read(entered(plain), _input_hint(graph), ("input",))
    return read_fields(entered(plain), fields, ("input",))


def edit_input(graph: Graph, stored: Any, change: Change) -> Any:
    """Apply an edit to the input that a past run was given."""
    fields = input_fields(graph)
    if fields is None or change.fields is None or not isinstance(stored, Mapping):
        return apply(change, stored, _input_hint(graph), ("input",))
    made = {name: each for name, each in change.fields.items() if each is not None}
    kept = {name: value for name, value in stored.items() if name not in change.fields}
    return kept | _edited(made, stored, fields, "input")


def _state_fields(graph: Graph) -> dict[str, hints.Field]:
    channels = {key: graph.channels[key] for key in graph.stream_channels_list}
    return {
        key: hints.Field(channel.ValueType)
        for key, channel in channels.items()
        if isinstance(channel, BaseChannel)
    }


def read_update(graph: Graph, value: Any, at: Path) -> Any:
    """Read what a node might have returned."""
    if value is None or isinstance(graph.stream_channels_asis, str):
        return value
    fields = {
        key: field._replace(has_reducer=_takes_other_types(graph.channels[key]))
        for key, field in _state_fields(graph).items()
    }
    return read_fields(value, fields, at)


def _takes_other_types(channel: Any) -> bool:
    return isinstance(channel, Reduced) and channel.reducer is not operator.add


def state_update(graph: Graph, stored: Any, change: Change) -> Any:
    """Return the update that makes an edit of the state, whatever reducers its keys have."""
    fields = _state_fields(graph)
    if isinstance(key := graph.stream_channels_asis, str):
        value = apply(change, stored, fields[key].hint, ("state",))
        return _replacing(graph, ROOT, value) if key == ROOT else value
    if change.fields is None:
        raise Misfit([(("state",), "This must be an object.")])
    if removed := [name for name, each in change.fields.items() if each is None]:
        reason = "An edit cannot remove a key from the state. Give it another value, such as null."
        raise Misfit([(("state", name), reason) for name in removed])
    values = _edited(change.fields, stored, fields, "state")
    return {name: _replacing(graph, name, value) for name, value in values.items()}


def _edited(
    changes: Mapping[str, Any], stored: Any, fields: Mapping[str, hints.Field], form: str
) -> dict[str, Any]:
    def edit(name: str) -> Any:
        hint = field_named(name, fields, (form,)).hint
        return apply(changes[name], stored.get(name), hint, (form, name))

    return gather({name: partial(edit, name) for name in changes})


def _replacing(graph: Graph, key: str, value: Any) -> Any:
    channel = graph.channels[key]
    if isinstance(channel, Topic):
        raise Misfit([(("state", key), "A Topic can only be added to, so it cannot be edited.")])
    return Overwrite(value) if isinstance(channel, Reduced) else value


def forms_of(graph: Graph) -> dict[str, Any]:
    """Return the schemas of the forms for input, state and context."""
    inputs, state = input_fields(graph), _state_fields(graph)
    key = graph.stream_channels_asis
    return {
        "input": schema_of(_input_hint(graph)) if inputs is None else record_schema(inputs),
        "state": schema_of(state[key].hint) if isinstance(key, str) else record_schema(state),
        "context": graph.context_schema and schema_of(graph.context_schema),
    }
