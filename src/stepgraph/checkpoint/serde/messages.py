"""LangChain's messages and documents, which are most of what agents store.

Each class has its own tag. The parts are: which fields were set explicitly, the text, the id, the
fields that differ from their defaults, and any extra fields. The last two are omitted if empty.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core import messages
from langchain_core.documents import Document
from pydantic import BaseModel

from stepgraph.checkpoint.serde import models
from stepgraph.checkpoint.serde.models import set_dict, set_extra, set_fields_set, set_private
from stepgraph.checkpoint.serde.wire import Build, Split

TAGS: dict[type[BaseModel], int] = {
    messages.HumanMessage: 96,
    messages.AIMessage: 97,
    messages.SystemMessage: 98,
    messages.ToolMessage: 99,
    messages.RemoveMessage: 100,
    messages.ChatMessage: 101,
    messages.FunctionMessage: 102,
    messages.BaseMessage: 103,
    messages.HumanMessageChunk: 104,
    messages.AIMessageChunk: 105,
    messages.SystemMessageChunk: 106,
    messages.ToolMessageChunk: 107,
    messages.ChatMessageChunk: 108,
    messages.FunctionMessageChunk: 109,
    Document: 110,
}

# The set fields are stored as bits, in this order. New names go at the end.
_BITS = {
    name: 1 << position
    for position, name in enumerate(
        (
            *("content", "id", "additional_kwargs", "response_metadata", "name", "tool_calls"),
            *("tool_call_id", "type", "invalid_tool_calls", "usage_metadata", "artifact"),
            *("status", "tool_call_chunks", "chunk_position", "role", "page_content", "metadata"),
        )
    )
}
_REQUIRED = object()


class _NamesOfBits(dict[int, set[str]]):
    def __missing__(self, bits: int) -> set[str]:
        if bits >> len(_BITS):
            raise ValueError("a message names fields that messages do not have")
        return self.setdefault(bits, {name for name, bit in _BITS.items() if bits & bit})


_names = _NamesOfBits()


def _layout(kind: type[BaseModel]) -> tuple[str, dict[str, Any]]:
    """Return the field that holds the text, and every field's default if it is a constant one."""
    defaults: dict[str, Any] = {}
    for name, field in kind.model_fields.items():
        if field.default_factory in (dict, list):
            defaults[name] = field.get_default(call_default_factory=True)
        else:
            constant = field.default in (None, {}, []) or type(field.default) is str
            defaults[name] = field.default if constant else _REQUIRED
    return "page_content" if kind is Document else "content", defaults


def splitter(kind: type) -> Split | None:
    """Return how to take apart values of exactly the type `kind`, if it has a tag here."""
    if kind not in TAGS:
        return None
    tag, split_model = TAGS[kind], models.splitter(kind)
    text, defaults = _layout(kind)
    names = defaults.keys()
    optional = [(name, defaults[name]) for name in names if name not in (text, "id")]
    no_extra: Any = {} if kind.model_config.get("extra") == "allow" else None

    def split(message: Any) -> tuple[int, Sequence[Any]]:
        fields, extra = message.__dict__, message.__pydantic_extra__
        if fields.keys() != names or message.__pydantic_private__ is not None:
            return split_model(message)
        given: Any
        try:
            given = sum(map(_BITS.__getitem__, message.__pydantic_fields_set__))
        except KeyError:
            given = sorted(message.__pydantic_fields_set__)
        others = {}
        for name, default in optional:
            value = fields[name]
            if value is not default and (type(value) is not type(default) or value != default):
                others[name] = value
        parts = [given, fields[text], fields["id"]]
        if extra != no_extra:
            parts += (others, extra)
        elif others:
            parts.append(others)
        return tag, parts

    return split


def _builder(kind: type[BaseModel]) -> Build:
    text, defaults = _layout(kind)
    dicts = [name for name, value in defaults.items() if value == {}]
    lists = [name for name, value in defaults.items() if value == []]
    needed = [name for name in defaults if defaults[name] is _REQUIRED and name not in (text, "id")]
    allows_extra = kind.model_config.get("extra") == "allow"
    new = object.__new__

    def complete(fields: dict[str, Any], others: Any, extra: Any) -> Any:
        """Add the fields that were stored by name, and return the extra ones."""
        fields.update(others or ())
        if len(fields) != len(defaults):  # Saved under a langchain-core that has more fields.
            unknown = {name: fields.pop(name) for name in others if name not in defaults}
            extra = unknown | (extra or {})
        for name in needed:
            if fields[name] is _REQUIRED:
                if kind.model_fields[name].is_required():
                    raise ValueError(f"a {kind.__name__} has no {name}")
                fields[name] = kind.model_fields[name].get_default(call_default_factory=True)
        return extra

    def build(given: Any, content: Any, id: Any, others: Any = None, extra: Any = _REQUIRED) -> Any:
        fields = defaults.copy()
        fields[text] = content
        fields["id"] = id
        for name in dicts:
            fields[name] = {}
        for name in lists:
            fields[name] = []
        if extra is _REQUIRED:
            extra = {} if allows_extra else None
        if others or needed:
            extra = complete(fields, others, extra)
        message = new(kind)
        set_dict(message, fields)
        set_fields_set(
            message, _names[given].copy() if type(given) is int else {*models.texts(given)}
        )
        set_extra(message, extra)
        set_private(message, None)
        return message

    return build


BUILDERS: dict[int, Build] = {tag: _builder(kind) for kind, tag in TAGS.items()}
