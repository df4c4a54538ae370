"""Gives nodes new names wherever a checkpoint holds them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.constants import BRANCH_PREFIX, FIRST_NAMES, JOIN_PREFIX, TASKS
from stepgraph.engine.stored import arrivals, join_of
from stepgraph.types import Send


class Renaming(dict[str, str]):
    """New names of nodes, by their old ones."""

    @classmethod
    def composed(cls, steps: Sequence[Mapping[str, str]]) -> Renaming:
        """Return the renaming that does each of `steps` in turn."""
        names = cls()
        for step in steps:
            taken = set(names.values())
            fresh = {old: new for old, new in step.items() if old not in taken}
            names = cls(fresh | {old: step.get(new, new) for old, new in names.items()})
        return names

    def undone(self) -> Renaming:
        """Return the renaming that leads back."""
        return Renaming({new: old for old, new in self.items()})

    def node(self, name: str) -> str:
        """Return a node's new name."""
        return self.get(name, name)

    def channel(self, name: str) -> str:
        """Return a channel's new name."""
        if name.startswith(BRANCH_PREFIX):
            return BRANCH_PREFIX + self.node(name.removeprefix(BRANCH_PREFIX))
        if name.startswith(JOIN_PREFIX):
            sources, node = join_of(name)
            return f"{JOIN_PREFIX}{'+'.join(map(self.node, sources.split('+')))}:{self.node(node)}"
        return name

    def changed_channels(self, names: Iterable[str]) -> set[str]:
        """Return both names of each channel that is renamed, or whose value may be."""
        pairs = ((name, self.channel(name)) for name in names)
        return {name for pair in pairs if pair[0] != pair[1] or TASKS in pair for name in pair}

    def of_checkpoint(self, saved: CheckpointTuple) -> CheckpointTuple:
        """Return a copy with the new names, which notes the name that each node had first."""
        checkpoint = saved.checkpoint.copy()
        values = dict(map(self._entry, checkpoint["channel_values"].items()))
        first = Renaming.composed([Renaming(values.pop(FIRST_NAMES, {})).undone(), self]).undone()
        checkpoint["channel_values"] = values | ({FIRST_NAMES: dict(first)} if first else {})
        checkpoint["channel_versions"] = self._keys(checkpoint["channel_versions"])
        seen = checkpoint["versions_seen"]
        checkpoint["versions_seen"] = {self.node(n): self._keys(row) for n, row in seen.items()}
        writes = [(write[0], *self._entry(write[1:])) for write in saved.pending_writes or ()]
        return saved._replace(checkpoint=checkpoint, pending_writes=writes)

    def _keys(self, by_channel: Mapping[str, Any]) -> dict[str, Any]:
        moved = {new: v for old, v in by_channel.items() if (new := self.channel(old)) != old}
        return {**by_channel, **moved}

    def _entry(self, entry: tuple[str, Any]) -> tuple[str, Any]:
        """Rename a channel's value, or one write to it."""
        channel, value = entry
        if channel == TASKS:
            value = self._send(value) if isinstance(value, Send) else [*map(self._send, value)]
        elif channel.startswith(JOIN_PREFIX) and isinstance(value, str):
            value = self.node(value)
        elif channel.startswith(JOIN_PREFIX):
            seen = {*map(self.node, arrivals(value))}
            value = seen if isinstance(value, set) else (seen, value[1])
        return self.channel(channel), value

    def _send(self, send: Send) -> Send:
        renamed = copy(send)
        renamed.node = self.node(send.node)
        return renamed
