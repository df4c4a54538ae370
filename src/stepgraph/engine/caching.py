"""A node's cache entries. They hold its own writes only: edges and routers always run."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeAlias

from xxhash import xxh3_128_hexdigest

from stepgraph.cache.base import BaseCache
from stepgraph.engine.plan import PregelNode, Write
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task

# The cache, the entry's key in it, and its time to live.
CacheEntry: TypeAlias = tuple[BaseCache[Any], tuple[tuple[str, ...], str], int | None]


def cache_namespace(node: PregelNode) -> tuple[str, ...]:
    """Return where a node's entries are kept: under its name, and that of the code it runs."""
    code: Any = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
    code = code or node.bound
    while isinstance(code, partial):
        code = code.func
    named = code if hasattr(code, "__qualname__") else type(code)
    identity = f"{named.__module__}.{named.__qualname__}"
    if identity.endswith("<lambda>"):
        identity += f":{code.__code__.co_firstlineno}"
    return "__pregel_ns_writes", identity, node.name


def cache_entry(run: Run, task: Task) -> CacheEntry | None:
    """Return where the task's result is cached, if its node has a cache policy."""
    node, cache = task.node, run.settings.cache
    policy = node.cache_policy or run.settings.cache_policy
    if cache is None or policy is None or node.action is None or node.is_error_handler:
        return None
    args, kwargs = task.input if node.action.explode_args else ((task.input,), {})
    key = policy.key_func(*args, **kwargs)
    digest = xxh3_128_hexdigest(key.encode() if isinstance(key, str) else key)
    return cache, (cache_namespace(node), digest), policy.ttl


async def cached_writes(run: Run, entry: CacheEntry) -> list[Write] | None:
    """Return what the node wrote for this input before, if that is cached."""
    cache, key, _ = entry
    found = await run.driver.io(cache.get, cache.aget, [key])
    return next(([(name, value) for name, value in each] for each in found.values()), None)


async def remember_writes(run: Run, attempt: Attempt, entry: CacheEntry) -> None:
    """Cache the attempt's writes so far.

    The key covers the input alone, so writes that may depend on someone's answer are not cached.
    """
    (cache, key, ttl), outcome = entry, attempt.task.outcome
    has_paused = outcome is not None and (outcome.error is None or outcome.interrupts)
    if not (attempt.task.has_answer or has_paused):
        await run.driver.io(cache.set, cache.aset, {key: (list(attempt.writes), ttl)})
