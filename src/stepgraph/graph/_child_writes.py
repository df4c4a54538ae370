"""`add_node(..., returns="writes")`: a subgraph whose result is what its nodes wrote."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig

from stepgraph._runnable import RunnableCallable
from stepgraph.channels.binop import Reduced, is_overwrite
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.engine.plan import Write
from stepgraph.graph._schema import Channels
from stepgraph.pregel import calls
from stepgraph.types import Command, Overwrite

if TYPE_CHECKING:
    from stepgraph.engine.ports import Driver
    from stepgraph.pregel import Pregel


def returning_writes(child: Pregel, parent_channels: Channels) -> RunnableCallable:
    """Return a node that runs `child` and repeats its writes in the parent."""

    async def run_child(driver: Driver, input: Any, config: RunnableConfig) -> Command[Any]:
        options = calls.Options(None, None, (), None, None, None, None, None, "v1", {})
        run = calls.new_run(child, driver, config, options, child.output_channels)
        run.logs_writes = True
        await calls.conduct(child, run, input, None)
        keys = child.output_channels
        by_key: dict[str, list[Any]] = {}
        for key, value in run.state.log or ():
            if key in parent_channels and (key == keys or key in keys):
                by_key.setdefault(key, []).append(value)
        update: list[Write] = []
        for key, values in by_key.items():
            if not isinstance(parent_channels[key], Reduced):
                update.append((key, run.state.read(key)))
            elif any(map(is_overwrite, values)):  # it would beat the writes that followed it
                update.append((key, Overwrite(run.state.read(key))))
            else:
                update += [(key, value) for value in values]
        return Command(update=update)

    def call(input: Any, config: RunnableConfig) -> Command[Any]:
        return complete(run_child(BlockingDriver(), input, config))

    async def acall(input: Any, config: RunnableConfig) -> Command[Any]:
        return await run_child(AsyncDriver(), input, config)

    return RunnableCallable(call, acall, name=child.name, trace=False)
