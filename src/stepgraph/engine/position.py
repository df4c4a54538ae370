"""Where a run is in its thread: the part of a run that changes with each step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xxhash import xxh3_64_hexdigest

from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.id import new_checkpoint_id
from stepgraph.constants import BRANCHES, EARLY_WORK, FIRST_NAMES, NULL_TASK_ID
from stepgraph.engine.outcomes import Outcome, read_outcomes
from stepgraph.engine.plan import Write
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
        before_command: The state as it was before a caller's `Command` wrote to it, if one did.
        anchor: For a branch that may run ahead, its split's checkpoint. Unlike `checkpoint_id`,
            that does not depend on when the task starts.
    """

    state: State
    before_command: State | None = None
    anchor: str | None = None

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
            self.before_command = None
            if NULL_TASK_ID in self.outcomes:
                self.apply_command(self.outcomes[NULL_TASK_ID].writes)
        self.stop = self.step + settings.recursion_limit + 1

    def apply_command(self, writes: Sequence[Write]) -> None:
        """Apply the writes of a caller's `Command`."""
        self.before_command = self.before_command or self.state.isolated()
        self.state.write(writes)

    def drop_early_work(self, *, is_copy: bool) -> None:
        """Forget the tasks that ran ahead. An exact copy still knows what each branch has seen."""
        self.state.put_hidden(EARLY_WORK, None)
        if not is_copy or NULL_TASK_ID in self.outcomes:
            self.state.put_hidden(BRANCHES, None)
        self.before_command = None

    def unsaved_checkpoint_id(self, step: int) -> str:
        """Name a checkpoint that is not stored. A subgraph gets the same names when it reruns."""
        if self._id_prefix is None:
            ns = self.settings.ns
            h = xxh3_64_hexdigest(ns.encode("utf-8", "surrogatepass"))
            fixed = f"{h[:8]}-{h[8:12]}-6{h[12:15]}-8000-"
            self._id_prefix = fixed if ns else new_checkpoint_id(0)[:24]
        return f"{self._id_prefix}{step + 1:012x}"
