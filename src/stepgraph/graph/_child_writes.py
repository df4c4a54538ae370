"""`add_node(..., returns="writes")`: a subgraph whose result is what its nodes wrote."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepgraph._runnable import RunnableCallable
from stepgraph.channels.binop import Reduced, is_overwrite
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.engine.commands import update_of
from stepgraph.engine.plan import Write
from stepgraph.engine.ports import Driver
from stepgraph.engine.run import Run
from stepgraph.errors import ParentCommand
from stepgraph.graph._schema import Channels
from stepgraph.pregel import Pregel, calls
from stepgraph.types import Command, Overwrite


def returning_writes(child: Pregel, parent_channels: Channels) -> RunnableCallable:
    """Return a node that runs `child` and repeats its writes in the parent."""

    async def run_child(driver: Driver, input: Any, config: RunnableConfig) -> Command[Any]:
        options = calls.Options(logs_writes=True)
        run = calls.new_run(child, driver, config, options, child.output_channels)
        try:
            await calls.conduct(child, run, input, None)
        except ParentCommand as handoff:
            command = handoff.args[0]
            if run.parent is not None and command.graph == run.parent.task.ns:
                update = _written(run, parent_channels, update_of(command))
                handoff.args = (replace(command, update=update),)
            raise
        return Command(update=_written(run, parent_channels, ()))

    def call(input: Any, config: RunnableConfig) -> Command[Any]:
        return complete(run_child(BlockingDriver(), input, config))

    async def acall(input: Any, config: RunnableConfig) -> Command[Any]:
        return await run_child(AsyncDriver(), input, config)

    return RunnableCallable(call, acall, name=child.name, trace=False)


def _written(run: Run, parent_channels: Channels, handed_off: Iterable[Write]) -> list[Write]:
    """Return what does to the parent's state, in one step, what the child did in several."""
    keys = (
        [run.settings.output_keys]
        if isinstance(run.settings.output_keys, str)
        else run.settings.output_keys
    )
    own: dict[str, list[Any]] = {}
    last: dict[str, list[Any]] = {}
    for key, value in run.position.state.log or ():
        if key in parent_channels and key in keys:
            own.setdefault(key, []).append(value)
    for key, value in handed_off:
        last.setdefault(key, []).append(value)
    update: list[Write] = []
    for key in {**own, **last}:
        channel, values, later = parent_channels.get(key), own.get(key, []), last.get(key, [])
        if not isinstance(channel, Reduced):
            values = later or [run.position.state.read(key)]
        elif any(map(is_overwrite, values)):  # it would beat the writes that followed it
            merged = channel.from_checkpoint(run.position.state.read(key))
            merged.update(later)
            values = [Overwrite(merged.get())]
        else:
            values = values + later
        update += [(key, value) for value in values]
    return update
