"""A node's cache entries. They hold its own writes only: edges and routers always run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_hexdigest

from stepgraph.engine.plan import PregelNode, Write

if TYPE_CHECKING:
    from stepgraph.engine.task import Task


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


async def cached_writes(task: Task) -> list[Write] | None:
    """Return what the node wrote for this input before, if that is cached."""
    run, node = task.run, task.node
    policy = node.cache_policy or run.cache_policy
    if run.cache is None or policy is None or node.action is None or node.is_error_handler:
        return None
    args, kwargs = task.input if node.action.explode_args else ((task.input,), {})
    key = policy.key_func(*args, **kwargs)
    digest = xxh3_128_hexdigest(key.encode() if isinstance(key, str) else key)
    task.cache_entry = (cache_namespace(node), digest), policy.ttl
    found = await run.driver.io(run.cache.get, run.cache.aget, [task.cache_entry[0]])
    return next(([(name, value) for name, value in each] for each in found.values()), None)


async def remember_writes(task: Task) -> None:
    """Cache the task's writes so far under the key that `cached_writes` missed.

    The key covers the input alone, so writes that may depend on someone's answer are not cached.
    """
    cache, outcome = task.run.cache, task.outcome
    if task.has_answer or (outcome is not None and (outcome.error is None or outcome.interrupts)):
        return
    if cache is not None and task.cache_entry is not None:
        key, ttl = task.cache_entry
        await task.run.driver.io(cache.set, cache.aset, {key: (list(task.writes), ttl)})
