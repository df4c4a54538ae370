"""`DeltaChannel` values in a checkpoint that LangGraph left in a saver that is not one of ours.

Such a checkpoint has the value only now and then; otherwise its ancestors have the writes. Our own
savers settle that when they import a thread.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from stepgraph.channels.delta import SEED, STEPS, DeltaChannel
from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.records import copy_checkpoint
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.serde.types import _DeltaSnapshot
from stepgraph.engine.ports import Driver
from stepgraph.engine.settings import Settings


async def with_deltas(
    settings: Settings, driver: Driver, saved: CheckpointTuple
) -> CheckpointTuple:
    """Return `saved` with a value or a backlog in each of the plan's delta channels."""
    plan, saver = settings.plan, settings.saver
    if isinstance(saver, Saver):
        return saved
    versions = saved.checkpoint["channel_versions"]
    names = [name for name in versions if isinstance(plan.channels.get(name), DeltaChannel)]
    if not names:
        return saved
    checkpoint = copy_checkpoint(saved.checkpoint)
    values = checkpoint["channel_values"]
    values.update({name: _whole(values[name]) for name in names if name in values})
    if missing := [name for name in names if name not in values]:
        methods = saver.get_delta_channel_history, saver.aget_delta_channel_history
        read, aread = (partial(each, config=saved.config, channels=missing) for each in methods)
        for name, history in (await driver.io(read, aread)).items():
            values[name] = {STEPS: [[value] for _, _, value in history["writes"]]}
            if SEED in history:
                values[name][SEED] = _whole(history[SEED])
    return saved._replace(checkpoint=checkpoint)


def _whole(stored: Any) -> Any:
    return stored.value if type(stored) is _DeltaSnapshot else stored
