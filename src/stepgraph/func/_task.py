"""`@task`: a function whose calls run in the background and, once finished, are not repeated."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, overload

from langchain_core.runnables.config import var_child_runnable_config

from stepgraph._runnable import RunnableCallable, is_async_callable
from stepgraph._task import current_task
from stepgraph.cache.base import BaseCache
from stepgraph.constants import RETURN
from stepgraph.engine.caching import cache_namespace
from stepgraph.engine.context import NodeContext
from stepgraph.engine.execute import call
from stepgraph.engine.plan import PregelNode
from stepgraph.engine.task import Attempt
from stepgraph.pregel.base import as_policies
from stepgraph.pregel.validation import refuse_sync_timeout
from stepgraph.types.policies import CachePolicy, RetryPolicy, Timeout, TimeoutPolicy
from stepgraph.warnings import LangGraphDeprecatedSinceV05, renamed_argument

P = ParamSpec("P")
T = TypeVar("T")

if TYPE_CHECKING:

    class TaskFuture(Future[T]):
        """Call `result()` on it or, in async code, await it."""

        def __await__(self) -> Generator[Any, None, T]: ...


def as_node(
    func: Callable[..., Any], name: str, timeout: TimeoutPolicy | None, kind: str, **options: Any
) -> RunnableCallable:
    """Wrap the function of a task or an entrypoint for the engine."""
    sides = (None, func) if is_async_callable(func) else (func, None)
    runnable = RunnableCallable(*sides, name=name, trace=False, recurse=False, **options)
    if timeout is not None:
        refuse_sync_timeout(name, runnable, kind)
    return runnable


def _collect(result: Any, attempt: Attempt, run: Any) -> None:
    attempt.writes.append((RETURN, result))


class TaskFunction(Generic[P, T]):
    """What `@task` returns."""

    def __init__(
        self,
        func: Callable[P, Any],
        name: str | None,
        retry_policy: Sequence[RetryPolicy],
        cache_policy: CachePolicy | None,
        timeout: TimeoutPolicy | None,
        at_most_once: bool = False,
    ) -> None:
        update_wrapper(self, func, updated=())
        own_name = getattr(func.func if isinstance(func, partial) else func, "__name__", None)
        self.__name__ = name = name or own_name or type(func).__name__
        self.func = func
        self.retry_policy = retry_policy
        self.cache_policy = cache_policy
        self.timeout = timeout
        self._node = PregelNode(
            name,
            as_node(func, name, timeout, "Task", explode_args=True),
            [],
            (),
            _collect,
            retry_policy=retry_policy,
            cache_policy=cache_policy,
            timeout=timeout,
            at_most_once=at_most_once,
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Start the task, and return a future of its result."""
        caller = cast(NodeContext, current_task(f"The task {self.__name__}()"))
        ambient = var_child_runnable_config.get()
        callbacks = ambient.get("callbacks") if type(ambient) is dict else None
        return cast("TaskFuture[T]", call(caller, self._node, (args, kwargs), callbacks))

    def clear_cache(self, cache: BaseCache[Any]) -> None:
        """Forget the task's cached results."""
        cache.clear([cache_namespace(self._node)])

    async def aclear_cache(self, cache: BaseCache[Any]) -> None:
        """Async form of `clear_cache`."""
        await cache.aclear([cache_namespace(self._node)])


@overload
def task(func: Callable[P, Awaitable[T]], /) -> TaskFunction[P, T]: ...
@overload
def task(func: Callable[P, T], /) -> TaskFunction[P, T]: ...
@overload
def task(
    func: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
    at_most_once: bool = False,
) -> Any: ...
def task(
    func: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
    at_most_once: bool = False,
    **kwargs: Any,
) -> Any:
    """Make a function a task, to be called inside an entrypoint or a node.

    A call returns a future at once. Its result is saved, so when the caller runs again after a
    pause or a crash, the same call gets that result. Calls are matched by their order.
    `at_most_once` is as in `StateGraph.add_node`.
    """
    retry_policy = renamed_argument(
        kwargs, "retry", "retry_policy", retry_policy, LangGraphDeprecatedSinceV05
    )
    policies = as_policies(retry_policy), cache_policy, TimeoutPolicy.coerce(timeout)

    def decorate(func: Callable[..., Any]) -> TaskFunction[..., Any]:
        return TaskFunction(func, name, *policies, at_most_once)

    return decorate if func is None else decorate(func)
