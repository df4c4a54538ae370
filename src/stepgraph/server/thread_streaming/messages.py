"""A message's chunks as the protocol's events: the start, deltas and finish of each block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

from langchain_core.messages import messages_from_dict
from langchain_core.messages.ai import add_usage
from pydantic_core import from_json

Json: TypeAlias = dict[str, Any]

# Tool messages are left out: the `tools` channel has their content, and `values` the messages.
_ROLES: Final = {"ai": "ai", "AIMessageChunk": "ai", "human": "human", "system": "system"}

# For each kind of block that arrives in pieces: the field that grows, and the name of its deltas.
_GROWING: Final = {
    "text": ("text", "text-delta"),
    "reasoning": ("reasoning", "reasoning-delta"),
    "tool_call_chunk": ("args", "tool-call-delta"),
    "server_tool_call_chunk": ("args", "tool-call-delta"),
}


@dataclass(slots=True)
class _Block:
    index: int
    fields: Json
    pieces: list[str] = field(default_factory=list)

    def finished(self) -> Json:
        """Return the whole block. A tool call's arguments are parsed."""
        kind, text = self.fields["type"], "".join(self.pieces)
        if not kind.endswith("_chunk"):
            return self.fields | {_GROWING[kind][0]: text}
        try:
            arguments = from_json(text or "{}")
        except ValueError as error:
            return self.fields | {"type": "invalid_tool_call", "args": text, "error": str(error)}
        return self.fields | {"type": kind.removesuffix("_chunk"), "args": arguments}

    def may_grow(self) -> bool:
        """Tell whether this is a tool call with arguments to come. Models may interleave those."""
        is_call = self.fields["type"].endswith("_chunk")
        return is_call and (not self.pieces or self.finished()["type"] == "invalid_tool_call")


class MessageTranslation:
    """Follows one message. It is made from the first chunk, and `add` is given every chunk."""

    def __init__(self, first: Json, metadata: Json) -> None:
        self._id = first["id"]
        self._role = _ROLES.get(first["type"])
        self._metadata = {
            name: metadata[key]
            for name, key in (
                ("provider", "ls_provider"),
                ("model", "ls_model_name"),
                ("langgraph_node", "langgraph_node"),
            )
            if key in metadata
        }
        self._has_started = False
        self._is_closed = self._role is None
        self._open: dict[tuple[str, Any], _Block] = {}
        self._count = 0
        self._usage: Any = None
        self._response_metadata: Json = {}

    def add(self, chunk: Json) -> Iterator[Json]:
        """Yield the events for the next chunk, or for a message that comes whole."""
        if self._is_closed:
            return
        if not self._has_started:
            self._has_started = True
            yield self._event("message-start", role=self._role, metadata=self._metadata)
        # LangChain knows each provider's form of content, and gives the standard blocks for it.
        [message] = messages_from_dict([{"type": chunk["type"], "data": chunk}])
        is_whole = chunk["type"] != "AIMessageChunk"
        for block in message.content_blocks:
            yield from self._add_block(dict(block))
            if is_whole:
                yield from self._finish_blocks()
        if chunk.get("usage_metadata"):
            self._usage = add_usage(self._usage, chunk["usage_metadata"])
        self._response_metadata |= chunk.get("response_metadata") or {}
        if is_whole or chunk.get("chunk_position") == "last":
            yield from self.close()

    def close(self, error: str | None = None) -> Iterator[Json]:
        """Yield the events that end the message, unless it has ended."""
        if self._is_closed:
            return
        self._is_closed = True
        if error is not None:
            yield self._event("error", message=error)
            return
        yield from self._finish_blocks()
        usage = {"usage": self._usage} if self._usage else {}
        yield self._event("message-finish", metadata=self._response_metadata, **usage)

    def _add_block(self, given: Json) -> Iterator[Json]:
        kind = given["type"]
        key = kind, given.pop("index", None)
        name, delta_kind = _GROWING.get(kind, ("", ""))
        piece = given.pop(name, None)
        fields = {each: value for each, value in given.items() if value not in (None, "")}
        block = self._open.get(key)
        if block is not None and key[1] is None and "id" in fields and kind.endswith("_chunk"):
            # A provider that gives its tool calls no index sends each of them whole.
            yield from self._finish_blocks()
            block = None
        if block is None:
            if name and not piece and fields.keys() == {"type"}:
                return
            yield from self._finish_blocks(keep_growing=True)
            index, self._count = self._count, self._count + 1
            if not name:  # An image or a finished tool call, for example.
                yield self._event("content-block-start", index=index, content=given)
                yield self._event("content-block-finish", index=index, content=given)
                return
            block = self._open[key] = _Block(index, given)
            yield self._event("content-block-start", index=index, content=given | {name: ""})
        elif changed := {k: v for k, v in fields.items() if block.fields.get(k) != v}:
            block.fields = block.fields | changed
            delta = {"type": "block-delta", "fields": {"type": kind, **changed}}
            yield self._event("content-block-delta", index=block.index, delta=delta)
        if piece:
            block.pieces.append(piece)
            delta = {"type": delta_kind, name: piece}
            yield self._event("content-block-delta", index=block.index, delta=delta)

    def _finish_blocks(self, *, keep_growing: bool = False) -> Iterator[Json]:
        for key, block in list(self._open.items()):
            if not (keep_growing and block.may_grow()):
                del self._open[key]
                content = block.finished()
                yield self._event("content-block-finish", index=block.index, content=content)

    def _event(self, name: str, **fields: Any) -> Json:
        # Two messages may stream at once. The Python SDK tells them apart by `id`, and the
        # JavaScript SDK by `run_id`.
        return {"event": name, "id": self._id, "run_id": self._id, **fields}
