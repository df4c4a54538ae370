"""Reading and editing a thread, in the graph or subgraph that a config points to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepgraph._namespace import Namespace
from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.records import get_checkpoint_id
from stepgraph.checkpoint.opening import open_journal
from stepgraph.constants import CONF, CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_RUNTIME
from stepgraph.engine.answers import Answers
from stepgraph.engine.deltas import with_deltas
from stepgraph.engine.edit import edit
from stepgraph.engine.ports import Driver
from stepgraph.engine.recorder import Recorder
from stepgraph.engine.run import Run
from stepgraph.engine.settings import Settings
from stepgraph.engine.snapshot import snapshot
from stepgraph.engine.stranded import refuse_stranded
from stepgraph.engine.upgrade import restore
from stepgraph.engine.waits import refuse_late
from stepgraph.observers import tracing
from stepgraph.pregel import configs
from stepgraph.pregel.base import GraphBase
from stepgraph.pregel.calls import thread_of
from stepgraph.pregel.subgraphs import walk
from stepgraph.runtime import DEFAULT_RUNTIME
from stepgraph.types import (
    Interrupt,
    PregelTask,
    StateSnapshot,
    StateUpdate,
    ensure_valid_checkpointer,
)


class ThreadView:
    """One namespace of one thread, with the graph that runs there and the saver that holds it.

    Attributes:
        is_known: False for a subgraph that cannot be found, such as one a tool calls. Its
            checkpoints are then read through the root graph's keys.
    """

    def __init__(self, graph: GraphBase, driver: Driver, given: RunnableConfig) -> None:
        config = configs.merged(graph.config, given)
        configurable = config[CONF]
        passed_down = configurable.get(CONFIG_KEY_CHECKPOINTER)
        self.saver: Any = passed_down or graph.checkpointer
        # Programs assign a wrapper of a saver after compiling, and it need not be a subclass.
        if not (hasattr(self.saver, "get_tuple") or hasattr(self.saver, "aget_tuple")):
            ensure_valid_checkpointer(self.saver)
        if self.saver is None or isinstance(self.saver, bool):
            raise ValueError("No checkpointer set: compile the graph with one to keep threads.")
        configurable["thread_id"] = thread_of(config)
        self.ns: str = configurable.get("checkpoint_ns") or ""
        self.is_known, namespace = True, Namespace.parse(self.ns)
        if self.ns and passed_down is None:
            found = walk(graph.nodes, str(namespace.nodes), recurse=True)
            subgraph = next((each for _, each in found if hasattr(each, "_plan")), None)
            graph, self.is_known = subgraph or graph, subgraph is not None
        if self.ns and graph.checkpointer is True:
            self.ns = configurable["checkpoint_ns"] = str(namespace.stateful)
        self.graph, self.driver, self.config = graph, driver, config
        runtime = configurable.get(CONFIG_KEY_RUNTIME) or DEFAULT_RUNTIME  # for an edit's routers
        self.settings = Settings(
            graph._plan, config, graph.stream_channels_asis, self.saver, self.ns,
            context=runtime.context, server_info=runtime.server_info,
            strict=graph.strict, store=graph.store, name=graph.get_name(),
        )  # fmt: skip

    @property
    def history_config(self) -> RunnableConfig:
        """The config under which a saver lists this namespace alone."""
        return configs.merged(self.config, {CONF: {"checkpoint_ns": self.ns}})

    def snapshot(self, saved: CheckpointTuple, *, is_live: bool = False) -> StateSnapshot:
        """Describe a checkpoint of this namespace."""
        return snapshot(Run.alone(self.settings, self.driver), saved, is_live=is_live)

    async def filled(self, saved: CheckpointTuple) -> CheckpointTuple:
        """Add to a checkpoint the values that LangGraph left among its ancestors."""
        return await with_deltas(self.settings, self.driver, saved)

    async def state(self, subgraphs: bool) -> StateSnapshot:
        """Describe the checkpoint that the config names, or the namespace as it stands."""
        read: Any = getattr(self.saver, "aget_tuple" if self.driver.is_async else "get_tuple")
        saved: Any = await self.driver.io(read, read, self.config)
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

    async def _loaded(self) -> tuple[Run, Recorder]:
        run = Run.alone(self.settings, self.driver)
        journal = open_journal(self.saver, self.settings.thread_id, "", self.config)
        recorder = Recorder(run.position, self.driver, journal)
        restore(run, await recorder.load())  # the run has no recorder, so an upgrade is not stored
        return run, recorder

    async def check_can_continue(self) -> None:
        """Raise the `MigrationError` that continuing the thread would, without continuing it."""
        run, recorder = await self._loaded()
        if run.position.checkpoint_id is not None:
            await refuse_stranded(run, recorder.journal)

    async def check_in_time(self, pending: Sequence[Interrupt], resume: Any) -> None:
        """Raise the `LateAnswerError` that giving this answer now would, without giving it."""
        run, _ = await self._loaded()
        refuse_late(run, Answers(run.position.outcomes), pending, resume)

    async def release_claim(self) -> None:
        """Close the claim of a run that died and will not be recovered, as its cancel would have.

        The caller must know that the run is dead. Its unspent answers' questions are open again.
        """
        run, recorder = await self._loaded()
        if (answers := Answers(run.position.outcomes)).is_open:
            # A crash leaves no record of which answers were spent, but a finished task shows it.
            finished = (each for each in run.position.outcomes.values() if each.writes)
            answers.spent.update(question.id for each in finished for question in each.interrupts)
            recorder.claim(answers)
            await recorder.close(None)

    async def update(self, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        """Make one checkpoint for each list of updates."""
        if not supersteps:
            raise ValueError("No supersteps provided: give at least one list of updates.")
        if not all(supersteps):
            raise ValueError("No updates provided: each superstep needs at least one.")
        if not self.is_known:
            raise ValueError(
                f"Subgraph {Namespace.parse(self.ns).nodes} not found, so its state cannot be "
                "edited. A node's subgraph is known if the node is that graph, or if its function "
                "names it."
            )
        run = Run.alone(self.settings, self.driver)
        # Routers may call models, so they need callbacks. But an edit is no run, to be traced.
        tracing.connect(run, self.graph.name, ())
        journal = open_journal(self.saver, self.config[CONF]["thread_id"], "", self.config)
        root = None
        if self.ns:
            root = await self.driver.io(journal.load, journal.aload)  # notes the thread's head
            journal = journal.child(self.ns)
        run.recorder = run.root.recorder = Recorder(run.position, self.driver, journal)
        return await edit(run, supersteps, root)
