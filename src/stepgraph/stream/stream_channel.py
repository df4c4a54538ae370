"""Placeholder for the queue that a v3 stream transformer fills."""

from typing import Generic, TypeVar

from stepgraph.stream._placeholder import Placeholder

__all__ = ["StreamChannel"]

T = TypeVar("T")


class StreamChannel(Placeholder, Generic[T]):
    """Placeholder. Use `get_stream_writer()`."""
