"""How code inside a node finds the task it runs in."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable, ItemsView, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from stepgraph.constants import CONF, CONFIG_KEY_TASK

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from stepgraph.runtime import Runtime

T = TypeVar("T")


class Part(Protocol):
    """A piece of a node's work that has its own interrupts and, once finished, is not repeated."""

    def run(self, config: RunnableConfig, work: Callable[[RunnableConfig], T]) -> T:
        """Return the saved result, or call `work` with the part's form of `config` and save it."""

    async def arun(
        self, config: RunnableConfig, work: Callable[[RunnableConfig], Awaitable[T]]
    ) -> T:
        """Async form of `run`."""


class TaskContext(Mapping[str, Any]):
    """All that a running node may ask of the engine.

    A context is also a read-only view of its config. That lets it stand as LangChain's ambient
    config, so a node that never looks at its config never pays for building one.
    """

    __slots__ = ()

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    @abstractmethod
    def config(self) -> RunnableConfig:
        """The config that the node receives."""

    @property
    @abstractmethod
    def runtime(self) -> Runtime[Any]:
        """The runtime that the node receives."""

    @abstractmethod
    def ask(self, value: Any, response_schema: Any) -> Any:
        """Return the answer to the task's next question, or raise `GraphInterrupt`."""

    @abstractmethod
    def read(self, keys: str | Sequence[str], fresh: bool = False) -> Any:
        """Return one key's value, or a dict of several. `fresh` includes the task's own writes."""

    @abstractmethod
    def read_state(self) -> Any:
        """Return the state as the node would have received it along an edge."""

    @abstractmethod
    def send(self, writes: Sequence[tuple[str, Any]]) -> None:
        """Add `(key, value)` pairs to the task's writes."""

    @abstractmethod
    def emit(self, mode: str, data: Any) -> None:
        """Send a chunk to every stream that asked for `mode` and covers this task's graph."""

    @abstractmethod
    def publish(self, message: BaseMessage) -> None:
        """Send a message to the `messages` streams now, and not again when the node returns it."""

    @abstractmethod
    def parts(self, keys: Sequence[str]) -> Sequence[Part]:
        """Split the work into one part per key. A rerun that gives the same keys finds them."""

    def __getitem__(self, key: str) -> Any:
        return self.config[key]  # type: ignore[literal-required]

    def __iter__(self) -> Iterator[str]:
        return iter(self.config)

    def __len__(self) -> int:
        return len(self.config)

    def __bool__(self) -> bool:
        return True

    def items(self) -> ItemsView[str, Any]:
        """The config's items."""
        return self.config.items()


def task_of(config: Mapping[str, Any] | None) -> TaskContext | None:
    """Return the task that `config` was made for, if any."""
    if config is None:
        return None
    if type(config) is not dict and isinstance(config, TaskContext):
        return config
    task: TaskContext | None = (config.get(CONF) or {}).get(CONFIG_KEY_TASK)
    return task


def current_task(caller: str) -> TaskContext:
    """Return the task that is running, or explain that `caller` needs one."""
    task = task_of(var_child_runnable_config.get())
    if task is None:
        raise RuntimeError(f"{caller} works only inside a node of a running graph.")
    return task
