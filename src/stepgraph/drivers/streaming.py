"""Turning a run into an iterator: the run suspends at each chunk until the reader wants more."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from types import coroutine
from typing import Any


class StreamClosed(BaseException):
    """Raised inside a run, at the chunk after which its reader left."""


class Chunk:
    """Await one to hand `value` to the reader."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __await__(self) -> Generator[Chunk, None, None]:
        yield self


def iterate(run: Coroutine[Any, Any, Any]) -> Iterator[Any]:
    """Yield the chunks of a run under the blocking driver."""
    while True:
        try:
            chunk = run.send(None)
        except StopIteration:
            return
        try:
            yield chunk.value
        except BaseException:
            with suppress(StreamClosed, StopIteration):
                while True:
                    run.throw(StreamClosed())
            raise


@coroutine
def _next_chunk(
    run: Coroutine[Any, Any, Any], error: BaseException | None = None
) -> Generator[Any, None, Chunk | None]:
    """Advance `run` to its next chunk, passing its waits on to the event loop."""
    while True:
        try:
            signal = run.send(None) if error is None else run.throw(error)
        except StopIteration:
            return None
        if type(signal) is Chunk:
            return signal
        try:
            error = yield signal
        except BaseException as thrown:
            error = thrown


async def aiterate(start: Callable[[], Coroutine[Any, Any, Any]]) -> AsyncIterator[Any]:
    """Yield the chunks of a run under the asyncio driver, which `start` makes on the first read."""
    run = start()
    while (chunk := await _next_chunk(run)) is not None:
        try:
            yield chunk.value
        except BaseException:
            with suppress(StreamClosed):
                while await _next_chunk(run, StreamClosed()) is not None:
                    pass
            raise
