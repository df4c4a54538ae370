"""Which events a client wants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Final

from pydantic import AfterValidator, Field

from stepgraph.server import limits
from stepgraph.server.models import Body, Count, Names

_CHANNELS: Final = (
    "values",
    "updates",
    "messages",
    "tools",
    "lifecycle",
    "input",
    "checkpoints",
    "tasks",
    "custom",
)


def _known(channel: str) -> str:
    if channel not in _CHANNELS and not channel.startswith("custom:"):
        raise ValueError(f"no channel {channel!r:.80}; use {', '.join(_CHANNELS)} or custom:NAME")
    return channel


Channel = Annotated[str, AfterValidator(_known)]


class Subscription(Body):
    """Events on these `channels`, at most `depth` below one of the `namespaces`, after `since`."""

    channels: Annotated[list[Channel], Field(min_length=1, max_length=100)]
    namespaces: Annotated[list[Names], Field(max_length=limits.PAGE_SIZE)] = []  # noqa: RUF012
    depth: Count | None = None
    since: Annotated[int, Field(ge=0, lt=2**53)] | None = None

    def wants_channel(self, channel: str) -> bool:
        """Tell whether a channel is wanted. `custom` covers every `custom:NAME`."""
        return channel in self.channels or channel.partition(":")[0] in self.channels

    def wants_namespace(self, namespace: Sequence[str], *, by_name: bool = False) -> bool:
        """Tell whether a namespace is wanted or, `by_name`, is inside a subgraph that was named."""
        prefixes = (
            [each for each in self.namespaces if each] if by_name else self.namespaces or [[]]
        )
        return any(self._is_below(prefix, namespace) for prefix in prefixes)

    def _is_below(self, prefix: Sequence[str], namespace: Sequence[str]) -> bool:
        levels = len(namespace) - len(prefix)
        if levels < 0 or (self.depth is not None and levels > self.depth):
            return False
        # A segment is `node:task id`. A prefix may give the node alone.
        return all(
            wanted in (segment, segment.partition(":")[0])
            for wanted, segment in zip(prefix, namespace, strict=False)
        )
