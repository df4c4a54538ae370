"""Parts: pieces of one node's work, such as tool calls, that are each durable by themselves."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from stepgraph.constants import CONF, NS_SEP, PUSH, RETURN
from stepgraph.engine.plan import Write

if TYPE_CHECKING:
    from stepgraph.engine.task import Task

T = TypeVar("T")


def split(task: Task, keys: Sequence[str]) -> list[DurablePart]:
    """Return a part of `task` for each key."""
    batch = task.count("split")
    parts = []
    for position, key in enumerate(keys):
        piece = task.below(task.node, None, task.path, f"part{batch}:{key}")
        # Numbers, so that `get_state` still finds a tool's subgraph by its node's name.
        piece._ns = f"{task.ns}{NS_SEP}{batch}{NS_SEP}{position}"
        # Numbered as if the node had called one graph for each part, in order.
        slot = task.count("subgraph")
        piece.first_subgraph_ns = f"{task.ns}{NS_SEP}{slot}" if slot else task.ns
        piece.attempt, piece.timeout = task.attempt, None
        parts.append(DurablePart(task, piece, (PUSH, task.path, position, True)))
    return parts


class DurablePart:
    """Runs work in a task of its own that no stream or trace shows."""

    def __init__(self, whole: Task, piece: Task, path: tuple[Any, ...]) -> None:
        self._whole = whole
        self._piece = piece
        piece._path = path

    def run(self, config: RunnableConfig, work: Callable[[RunnableConfig], T]) -> T:
        """Return the saved result, or do the work and save it."""
        if not self._restored():
            with self._attempt(config) as own_config:
                self._piece.writes.append((RETURN, work(own_config)))
            if (ledger := self._piece.run.ledger) is not None and ledger.saves_each_step:
                ledger.journal.flush()
        return self._result()  # type: ignore[no-any-return]

    async def arun(
        self, config: RunnableConfig, work: Callable[[RunnableConfig], Awaitable[T]]
    ) -> T:
        """Async form of `run`."""
        if not self._restored():
            with self._attempt(config) as own_config:
                self._piece.writes.append((RETURN, await work(own_config)))
            if (ledger := self._piece.run.ledger) is not None:
                await ledger.save()
        return self._result()  # type: ignore[no-any-return]

    def _restored(self) -> bool:
        outcome = self._piece.outcome
        self._piece.writes = list(outcome.writes) if outcome is not None else []
        return bool(self._piece.writes)

    @contextmanager
    def _attempt(self, config: RunnableConfig) -> Iterator[RunnableConfig]:
        piece = self._piece
        piece._runtime = self._whole.runtime
        own_config: RunnableConfig = {**config, CONF: config.get(CONF, {}) | piece.own_keys()}
        token = var_child_runnable_config.set(own_config)
        try:
            yield own_config
        except BaseException as error:
            piece.error = error
            raise
        finally:
            var_child_runnable_config.reset(token)
            piece.run.record(piece)

    def _result(self) -> Any:
        sent: list[Write] = [write for write in self._piece.writes if write[0] != RETURN]
        self._whole.send(sent)
        return dict(self._piece.writes)[RETURN]
