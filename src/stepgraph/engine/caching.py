"""A node's cache entries. They hold its own writes only: edges and routers always run."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeAlias
from uuid import uuid4

from langchain_core.messages import BaseMessage
from xxhash import xxh3_128_hexdigest

from stepgraph.cache.base import BaseCache
from stepgraph.constants import RETURN
from stepgraph.engine.commands import fields_of, update_of
from stepgraph.engine.plan import PregelNode, Write
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, Task
from stepgraph.types import Command, Overwrite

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
    for writes in found.values():
        return _with_new_ids(run, [(name, value) for name, value in writes])
    return None


def _with_new_ids(run: Run, writes: list[Write]) -> list[Write]:
    prepare = run.settings.plan.prepare_writes
    is_result = any(key == RETURN for key, _ in writes)  # of a `@task`, which writes no state
    if prepare is None or is_result:
        return writes
    for _, value in writes:  # `prepare` covers only the keys that need ids
        for item in value if type(value) is list else (value,):
            if isinstance(item, BaseMessage) and item.id is None:
                item.id = f"lc_{uuid4()}"
    return prepare(writes, run)


async def remember_writes(run: Run, attempt: Attempt, entry: CacheEntry, chosen: set[str]) -> None:
    """Cache the attempt's writes so far. `chosen` is from `chosen_ids`.

    The key covers the input alone, so writes that may depend on someone's answer are not cached.
    """
    (cache, key, ttl), outcome = entry, attempt.task.outcome
    has_paused = outcome is not None and (outcome.error is None or outcome.interrupts)
    if not (attempt.task.has_answer or has_paused):
        writes = [(name, _without_ids(value, chosen)) for name, value in attempt.writes]
        await run.driver.io(cache.set, cache.aset, {key: (writes, ttl)})


def chosen_ids(input: Any, result: Any) -> set[str]:
    """Return the message ids that a node would use again, before the engine adds any of its own.

    Other ids are not cached. A hit then adds its messages to the thread as a fresh reply would,
    and does not replace those of the earlier reply. LangChain marks the ids that it generates.
    """
    return _ids_in(input) | {each for each in _ids_in(result) if not each.startswith("lc_")}


def _ids_in(value: Any, depth: int = 4) -> set[str]:
    """Return the ids of the messages in a state, an update, a command, or a list of those."""
    if (found := _id_of(value)) is not None:
        return {found}
    if not depth or isinstance(value, str):
        return set()
    if isinstance(value, list | tuple | Overwrite):
        inner = [value.value] if isinstance(value, Overwrite) else value
    else:
        fields = update_of(value) if isinstance(value, Command) else fields_of(value) or ()
        inner = [field for _, field in fields]
    return set().union(*(_ids_in(each, depth - 1) for each in inner))


def _id_of(item: Any) -> str | None:
    if isinstance(item, BaseMessage):
        return item.id
    found = item.get("id") if isinstance(item, dict) and "content" in item else None
    return found if isinstance(found, str) else None


def _without_ids(value: Any, chosen: set[str]) -> Any:
    if type(value) is list:
        return [_without_id(item, chosen) for item in value]
    return _without_id(value, chosen)


def _without_id(item: Any, chosen: set[str]) -> Any:
    if (found := _id_of(item)) is None or found in chosen:
        return item
    return {**item, "id": None} if isinstance(item, dict) else item.model_copy(update={"id": None})
