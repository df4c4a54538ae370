"""Reading and editing a thread, in the graph or subgraph that a config points to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base.records import get_checkpoint_id
from stepgraph.checkpoint.opening import open_journal
from stepgraph.constants import CONF, CONFIG_KEY_CHECKPOINTER, NS_SEP
from stepgraph.engine.deltas import with_deltas
from stepgraph.engine.edit import edit
from stepgraph.engine.ledger import Ledger
from stepgraph.engine.run import Run
from stepgraph.engine.snapshot import snapshot
from stepgraph.engine.stored import without_task_ids
from stepgraph.observers import tracing
from stepgraph.pregel import configs
from stepgraph.pregel.calls import thread_of
from stepgraph.pregel.subgraphs import walk
from stepgraph.types import PregelTask, StateSnapshot, StateUpdate, ensure_valid_checkpointer

if TYPE_CHECKING:
    from stepgraph.checkpoint.base import CheckpointTuple
    from stepgraph.engine.ports import Driver
    from stepgraph.pregel.main import Pregel


class Place:
    """One namespace of one thread, with the graph that runs there and the saver that holds it.

    Attributes:
        is_known: False for a subgraph that cannot be found, such as one a tool calls. Its
            checkpoints are then read through the root graph's keys.
    """

    def __init__(self, graph: Pregel, driver: Driver, given: RunnableConfig) -> None:
        config = configs.merged(graph.config, given)
        configurable = config[CONF]
        passed_down = configurable.get(CONFIG_KEY_CHECKPOINTER)
        self.saver: Any = ensure_valid_checkpointer(passed_down or graph.checkpointer)
        if self.saver is None or isinstance(self.saver, bool):
            raise ValueError("No checkpointer set: compile the graph with one to keep threads.")
        configurable["thread_id"] = thread_of(config)
        self.ns: str = configurable.get("checkpoint_ns") or ""
        self.is_known = True
        if self.ns and passed_down is None:
            found = walk(graph.nodes, without_task_ids(self.ns), recurse=True)
            subgraph = next((each for _, each in found if hasattr(each, "_plan")), None)
            graph, self.is_known = subgraph or graph, subgraph is not None
        if self.ns and graph.checkpointer is True:
            last = self.ns.rpartition(NS_SEP)[2]
            self.ns = without_task_ids(self.ns) + (f"{NS_SEP}{last}" if last.isdigit() else "")
            configurable["checkpoint_ns"] = self.ns
        self.graph, self.driver, self.config = graph, driver, config

    @property
    def history_config(self) -> RunnableConfig:
        """The config under which a saver lists this namespace alone."""
        return configs.merged(self.config, {CONF: {"checkpoint_ns": self.ns}})

    def _new_run(self, config: RunnableConfig) -> Run:
        run = Run(self.graph._plan, self.driver, config)
        run.ns, run.saver, run.strict = self.ns, self.saver, self.graph.strict
        run.output_keys, run.store = self.graph.stream_channels_asis, self.graph.store
        return run

    def snapshot(self, saved: CheckpointTuple, *, is_live: bool = False) -> StateSnapshot:
        """Describe a checkpoint of this namespace."""
        return snapshot(self._new_run(self.config), saved, is_live=is_live)

    async def filled(self, saved: CheckpointTuple) -> CheckpointTuple:
        """Add to a checkpoint the values that LangGraph left among its ancestors."""
        return await with_deltas(self.graph._plan, self.saver, self.driver, saved)

    async def state(self, subgraphs: bool) -> StateSnapshot:
        """Describe the checkpoint that the config names, or the namespace as it stands."""
        saved = await self.driver.io(self.saver.get_tuple, self.saver.aget_tuple, self.config)
        if saved is None:
            return StateSnapshot({}, (), self.config, None, None, None, (), ())
        saved = await self.filled(saved)
        found = self.snapshot(saved, is_live=get_checkpoint_id(self.config) is None)
        if subgraphs:
            found = found._replace(tasks=tuple([await self._opened(task) for task in found.tasks]))
        return found

    async def _opened(self, task: PregelTask) -> PregelTask:
        """Put the state of a task's subgraph in place of the config that points to it."""
        if not isinstance(task.state, dict):
            return task
        [child] = self.graph.nodes[task.name].subgraphs
        config = configs.merged(task.state, {CONF: {CONFIG_KEY_CHECKPOINTER: self.saver}})
        read = partial(child.get_state, subgraphs=True), partial(child.aget_state, subgraphs=True)
        return task._replace(state=await self.driver.io(*read, config))

    async def update(self, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        """Make one checkpoint for each list of updates."""
        if not supersteps:
            raise ValueError("No supersteps provided: give at least one list of updates.")
        if not all(supersteps):
            raise ValueError("No updates provided: each superstep needs at least one.")
        if not self.is_known:
            raise ValueError(
                f"Subgraph {without_task_ids(self.ns)} not found, so its state cannot be edited. A "
                "node's subgraph is known if the node is that graph, or if its function names it."
            )
        run = self._new_run(self.config)
        tracing.connect(run, self.graph.name, ())
        run.tracer = None  # routers may call models, but an edit is no run of the graph
        journal = open_journal(self.saver, self.config[CONF]["thread_id"], "", self.config)
        if self.ns:
            await self.driver.io(journal.load, journal.aload)  # notes the thread's head
            journal = journal.child(self.ns)
        run.ledger = Ledger(run, journal, "sync")
        return await edit(run, supersteps)
