"""Building a node straight from channels, without a `StateGraph`."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, Self

from langchain_core.runnables import Runnable

from stepgraph._runnable import coerce_to_runnable
from stepgraph.engine.plan import PregelNode
from stepgraph.engine.task import Attempt
from stepgraph.types.policies import CachePolicy, RetryPolicy, Timeout, TimeoutPolicy


class NodeBuilder:
    """Chain its methods to say what starts a node, what it does, and where its result goes."""

    def __init__(self) -> None:
        self._reads: str | list[str] = []
        self._triggers: list[str] = []
        self._steps: list[Runnable[Any, Any]] = []
        self._writes: list[tuple[str, Callable[[Any], Any]]] = []
        self._tags: list[str] = []
        self._metadata: dict[str, Any] = {}
        self._retry_policy: list[RetryPolicy] = []
        self._cache_policy: CachePolicy | None = None
        self._timeout: TimeoutPolicy | None = None

    def subscribe_only(self, channel: str) -> Self:
        """Run when `channel` changes, with its bare value as the input."""
        if self._reads:
            raise ValueError("subscribe_only() cannot follow another subscription or read.")
        self._reads = channel
        self._triggers.append(channel)
        return self

    def subscribe_to(self, *channels: str, read: bool = True) -> Self:
        """Run when any of `channels` changes and, with `read`, get them in the input dict."""
        self.read_from(*(channels if read else ()))
        self._triggers += channels
        return self

    def read_from(self, *channels: str) -> Self:
        """Get `channels` in the input dict without being started by them."""
        if isinstance(self._reads, str):
            raise ValueError("After subscribe_only(), the node reads that one channel alone.")
        self._reads += channels
        return self

    def do(self, node: Any) -> Self:
        """Call a function or Runnable, on the result of the previous one if there is one."""
        self._steps.append(coerce_to_runnable(node, name=None, trace=bool(self._steps)))
        return self

    def write_to(self, *channels: str, **kwargs: Any) -> Self:
        """Write the result to `channels`. A keyword writes a constant, or a function of it."""
        self._writes += [(name, _same) for name in channels]
        for name, value in kwargs.items():
            self._writes.append((name, value if callable(value) else _constant(value)))
        return self

    def meta(self, *tags: str, **metadata: Any) -> Self:
        """Add tags and metadata to the node's config."""
        self._tags += tags
        self._metadata.update(metadata)
        return self

    def add_retry_policies(self, *policies: RetryPolicy) -> Self:
        """Retry under the first of these policies that covers the error."""
        self._retry_policy += policies
        return self

    def add_cache_policy(self, policy: CachePolicy) -> Self:
        """Cache the node's writes."""
        self._cache_policy = policy
        return self

    def set_timeout(self, timeout: Timeout) -> Self:
        """Limit each attempt of an async node."""
        self._timeout = TimeoutPolicy.coerce(timeout)
        return self

    def build(self) -> PregelNode:
        """Return the node."""
        writes = tuple(self._writes)

        def collect(result: Any, attempt: Attempt, run: Any) -> None:
            attempt.writes += [(name, value_of(result)) for name, value_of in writes]

        steps = self._steps or [coerce_to_runnable(_same, name=None, trace=False)]
        return PregelNode(
            "",
            reduce(or_, steps),
            sorted(self._triggers),
            self._reads if isinstance(self._reads, str) else list(self._reads),
            collect,
            writes_to=[name for name, _ in writes],
            tags=tuple(self._tags),
            metadata=dict(self._metadata),
            retry_policy=tuple(self._retry_policy),
            cache_policy=self._cache_policy,
            timeout=self._timeout,
        )


def _same(value: Any) -> Any:
    return value


def _constant(value: Any) -> Callable[[Any], Any]:
    return lambda _result: value
