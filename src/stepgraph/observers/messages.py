"""The `messages` stream mode: a model's tokens, and the messages that nodes return."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult

from stepgraph.constants import TAG_NOSTREAM
from stepgraph.engine.commands import fields_of, update_of
from stepgraph.observers.payloads import user_tags
from stepgraph.observers.stream import Segments, Stream, namespace_of
from stepgraph.types import Command

T = TypeVar("T")


def messages_in(value: Any) -> Iterator[BaseMessage]:
    """Yield the messages in a node's input or output: itself, its items, or those of its keys."""
    items = value if isinstance(value, list | tuple) else (value,)
    are_updates = items is not value or any(isinstance(item, Command) for item in items)
    for item in items:
        if isinstance(item, BaseMessage):
            yield item
        elif are_updates:
            for _, field in update_of(item) if isinstance(item, Command) else fields_of(item) or ():
                for each in field if isinstance(field, list | tuple) else (field,):
                    if isinstance(each, BaseMessage):
                        yield each


def put_once(stream: Stream, ns: Segments, message: BaseMessage, metadata: dict[str, Any]) -> None:
    """Send a whole message, unless the reader has it already."""
    if message.id not in stream.seen:
        put(stream, ns, message, metadata)


def put(stream: Stream, ns: Segments, message: BaseMessage, metadata: dict[str, Any]) -> None:
    """Send a message or a piece of one."""
    if message.id is None:
        message.id = str(uuid4())
    stream.seen.add(message.id)
    stream.put(ns, "messages", (message, metadata))


class TokensHandler(BaseCallbackHandler):
    """Passes on the output of every chat model that is called below one stream."""

    run_inline = True  # or tokens could overtake each other

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._calls: dict[UUID, tuple[Segments, dict[str, Any]]] = {}

    # A model streams under `invoke` if one of its handlers has these two methods.

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        """Return `output` as it is."""
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        """Return `output` as it is."""
        return output

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Decide whether the stream covers this call."""
        if not metadata or TAG_NOSTREAM in (tags or ()):
            return
        task_ns = metadata.get("langgraph_checkpoint_ns", "")
        ns = self.stream.graphs_of.get(task_ns, namespace_of(task_ns)[:-1])
        if self.stream.subgraphs or ns in ((), self.stream.ns):
            shown = user_tags(tags or ())
            self._calls[run_id] = ns, {**metadata, "tags": shown} if shown else metadata

    def on_llm_new_token(
        self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any
    ) -> None:
        """Send the token."""
        if isinstance(chunk, ChatGenerationChunk) and (call := self._calls.get(run_id)):
            put(self.stream, call[0], chunk.message, call[1])

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Send the reply of a model that sent no tokens."""
        call = self._calls.pop(run_id, None)
        if call and response.generations and response.generations[0]:
            reply = response.generations[0][0]
            if isinstance(reply, ChatGeneration):
                put_once(self.stream, call[0], reply.message, call[1])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Forget the call."""
        self._calls.pop(run_id, None)
