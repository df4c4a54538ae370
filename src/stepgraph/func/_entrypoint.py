"""`@entrypoint`: a function as a graph of one node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from stepgraph.cache.base import BaseCache
from stepgraph.channels import EphemeralValue, LastValue
from stepgraph.checkpoint.serde.known import register_schema
from stepgraph.constants import END, PREVIOUS, START
from stepgraph.engine.plan import PregelNode
from stepgraph.engine.task import Attempt
from stepgraph.func._task import as_node
from stepgraph.pregel.base import as_policies
from stepgraph.pregel.main import Pregel
from stepgraph.store.base import BaseStore
from stepgraph.types import Checkpointer
from stepgraph.types.policies import CachePolicy, RetryPolicy, Timeout, TimeoutPolicy
from stepgraph.typing import ContextT
from stepgraph.warnings import LangGraphDeprecatedSinceV05, renamed_argument

R = TypeVar("R")
S = TypeVar("S")


class entrypoint(Generic[ContextT]):
    """Make a function of one input a graph, with `invoke`, `stream`, threads and interrupts.

    The function may also take `previous` (what its last call on the thread saved), `config`,
    `runtime`, `store` and `writer`. The arguments are those of `compile` and `add_node`.
    """

    @dataclass(frozen=True, kw_only=True)
    class final(Generic[R, S]):
        """Return `value` to the caller, and keep `save` as the next call's `previous`."""

        value: R
        save: S

    def __init__(
        self,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        context_schema: type[ContextT] | None = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        timeout: Timeout = None,
        **kwargs: Any,
    ) -> None:
        old = LangGraphDeprecatedSinceV05
        self.checkpointer = checkpointer
        self.store = store
        self.cache = cache
        self.context_schema = renamed_argument(
            kwargs, "config_schema", "context_schema", context_schema
        )
        self.cache_policy = cache_policy
        self.retry_policy = renamed_argument(kwargs, "retry", "retry_policy", retry_policy, old)
        self.timeout = TimeoutPolicy.coerce(timeout)

    def __call__(self, func: Callable[..., Any]) -> Pregel[Any, ContextT, Any, Any]:
        """Return the graph that runs `func`."""
        if inspect.isgeneratorfunction(func) or inspect.isasyncgenfunction(func):
            raise NotImplementedError(
                "An entrypoint cannot be a generator. To stream, use get_stream_writer()."
            )
        name = func.__name__
        taken, returned, saved = _types(func)
        bound = as_node(func, name, self.timeout, "Entrypoint")
        node = PregelNode(
            name, bound, [START], START, _collect, writes_to=(END, PREVIOUS), timeout=self.timeout
        )
        return Pregel(
            nodes={name: node},
            channels={
                START: EphemeralValue(taken),
                END: LastValue(returned, END),
                PREVIOUS: LastValue(saved, PREVIOUS),
            },
            input_channels=START,
            output_channels=END,
            stream_channels=END,
            stream_mode="updates",
            stream_eager=True,
            checkpointer=self.checkpointer,
            store=self.store,
            cache=self.cache,
            cache_policy=self.cache_policy,
            retry_policy=as_policies(self.retry_policy),
            context_schema=self.context_schema,
        )


def _collect(result: Any, attempt: Attempt, run: Any) -> None:
    value, save = (
        (result.value, result.save) if isinstance(result, entrypoint.final) else [result] * 2
    )
    attempt.writes += [(END, value), (PREVIOUS, save)]


def _types(func: Callable[..., Any]) -> tuple[Any, Any, Any]:
    """Return the types of what an entrypoint takes, returns and saves."""
    first = next(iter(inspect.signature(func).parameters), None)
    if first is None:
        raise ValueError(f"The entrypoint {func.__name__} needs a parameter for its input.")
    hints: dict[str, Any] = {}
    with suppress(NameError):  # such as a name imported only for type checkers
        hints = get_type_hints(func, include_extras=True)
    for hint in hints.values():
        register_schema(hint)
    returned = saved = hints.get("return", Any)
    if entrypoint.final in (returned, get_origin(returned)):
        returned, saved = get_args(returned) or (Any, Any)
    return hints.get(first, Any), returned, saved
