"""How code inside a node finds the task that it runs in."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from stepgraph.constants import CONF, CONFIG_KEY_TASK

T = TypeVar("T")


class Part(Protocol):
    """A piece of a node's work that has its own interrupts and, once finished, is not repeated."""

    def run(self, config: RunnableConfig, work: Callable[[RunnableConfig], T]) -> T:
        """Return the saved result, or call `work` with the part's form of `config` and save it."""

    async def arun(
        self, config: RunnableConfig, work: Callable[[RunnableConfig], Awaitable[T]]
    ) -> T:
        """Async form of `run`."""


class Once(Protocol):
    """Guards work that must not start twice unless somebody says so."""

    def run(self, work: Callable[[], T], instead: Callable[[Any], T]) -> T:
        """Store the start and do the work, or pass a result that somebody gave to `instead`."""

    async def arun(self, work: Callable[[], Awaitable[T]], instead: Callable[[Any], T]) -> T:
        """Async form of `run`."""


class TaskContext(Protocol):
    """All that a running node may ask of the engine. `engine.context.NodeContext` implements it."""

    def config(self) -> RunnableConfig:
        """Return the config that the node receives."""

    def runtime(self) -> Any:
        """Return the `Runtime` that the node receives."""

    def handled_error(self) -> Any:
        """Return the `NodeError` that the node handles, if it is an error handler."""

    def ask(self, value: Any, response_schema: Any) -> Any:
        """Return the answer to the task's next question, or raise `GraphInterrupt`."""

    def wait(self, wait: Any, response_schema: Any, default: Any) -> Any:
        """Like `ask`, for a `Wait`. If it times out, return `default`."""

    def once(self, key: str, subject: Mapping[str, Any]) -> Once:
        """Return the guard of one piece of at-most-once work, which `subject` describes."""

    def idempotency_key(self, call_id: str | None) -> str:
        """Return a UUID that names this task, or one tool call of it, in this branch of history."""

    def read_state(self) -> Any:
        """Return the state as the node would have received it along an edge."""

    def send(self, writes: Sequence[tuple[str, Any]]) -> None:
        """Add `(key, value)` pairs to the task's writes."""

    def emit(self, mode: str, data: Any) -> None:
        """Send a chunk to every stream that asked for `mode` and covers this task's graph."""

    def publish(self, message: Any) -> None:
        """Send a message to the `messages` streams now, and not again when the node returns it."""

    def parts(self, keys: Sequence[str]) -> Sequence[Part]:
        """Split the work into one part per key. A rerun that gives the same keys finds them."""


class LazyConfig(dict[str, Any]):
    """The dict in LangChain's context variable while a node runs.

    Building a task's config costs more than all the rest of a step, and many nodes never read it.
    So every method of this dict forwards to the task's config, which is built on first use. Nodes
    and `get_config()` are given that plain dict, never this one.
    """

    __slots__ = ("task",)

    task: TaskContext


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.task.config(), name)(*args, **kwargs)


_OPERATORS = "getitem setitem delitem contains iter reversed len eq ne or ror ior repr reduce_ex"
_METHODS = "get keys values items copy update setdefault pop popitem clear"
for _name in (*(f"__{each}__" for each in _OPERATORS.split()), *_METHODS.split()):
    setattr(LazyConfig, _name, _forwarded(_name))


def plain_config(config: Mapping[str, Any]) -> RunnableConfig:
    """Return `config`, or the plain dict behind it if it is lazy."""
    return config.task.config() if type(config) is LazyConfig else cast(RunnableConfig, config)


def task_of(config: Mapping[str, Any] | None) -> TaskContext | None:
    """Return the task that `config` was made for, if any."""
    if type(config) is LazyConfig:
        return config.task
    return None if config is None else (config.get(CONF) or {}).get(CONFIG_KEY_TASK)


def current_task(caller: str) -> TaskContext:
    """Return the task that is running, or explain that `caller` needs one."""
    task = task_of(var_child_runnable_config.get())
    if task is None:
        raise RuntimeError(f"{caller} works only inside a node of a running graph.")
    return task
