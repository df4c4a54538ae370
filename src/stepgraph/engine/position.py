"""Where a run is in its thread: the part of a run that changes with each step."""

from __future__ import annotations

from collections.abc import Mapping

from xxhash import xxh3_64_hexdigest

from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.id import new_checkpoint_id
from stepgraph.constants import FIRST_NAMES, NULL_TASK_ID
from stepgraph.engine.outcomes import Outcome, read_outcomes
from stepgraph.engine.settings import Settings
from stepgraph.engine.state import State, Versions


class Position:
    """The current checkpoint of one namespace. Call `take` before reading `state`.

    Attributes:
        step: The step whose tasks run next. Taking the input is step -1.
        stop: The last step that the recursion limit allows.
        checkpoint_id: `None` in a run that stores nothing.
        outcomes: What is known of this checkpoint's tasks from earlier runs and attempts, by id.
        first_names: For each node that a migration renamed, its first name in this thread.
        is_passing: Whether the next step goes through its breakpoints, as a continued one does.
        is_held: Whether a recovered run must stop at once, at an `interrupt_after` breakpoint.
    """

    state: State

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.step = -1
        self.stop = 0
        self.checkpoint_id: str | None = None
        self.outcomes: dict[str, Outcome] = {}
        self.first_names: Mapping[str, str] | None = None
        self.is_passing = self.is_held = False
        self._id_prefix: str | None = None

    def take(self, saved: CheckpointTuple | None, *, keeps_versions: bool = True) -> None:
        """Move to a checkpoint as it was stored, or with `None` to an empty state."""
        settings = self.settings
        versions = Versions(settings.saver.get_next_version) if keeps_versions else None
        self.state = State(settings.plan, versions, saved and saved.checkpoint)
        if saved is not None:
            self.checkpoint_id = saved.checkpoint["id"]
            self.step = saved.metadata.get("step", -1) + 1
            self.first_names = saved.checkpoint["channel_values"].get(FIRST_NAMES)
            self.outcomes = read_outcomes(saved.pending_writes)
            if NULL_TASK_ID in self.outcomes:  # the writes of a caller's `Command`
                self.state.write(self.outcomes[NULL_TASK_ID].writes)
        self.stop = self.step + settings.recursion_limit + 1

    def unsaved_checkpoint_id(self, step: int) -> str:
        """Name a checkpoint that is not stored. A subgraph gets the same names when it reruns."""
        if self._id_prefix is None:
            ns = self.settings.ns
            h = xxh3_64_hexdigest(ns.encode("utf-8", "surrogatepass"))
            fixed = f"{h[:8]}-{h[8:12]}-6{h[12:15]}-8000-"
            self._id_prefix = fixed if ns else new_checkpoint_id(0)[:24]
        return f"{self._id_prefix}{step + 1:012x}"
