"""How a call starts, decided from plain facts. `start` gathers the facts and acts on the result.

The first row that fits wins:

| The call | The checkpoint | Start |
|---|---|---|
| names a checkpoint, or answers | there is none | `NOT_FOUND` |
| anything but an answer | there is none, or it is empty | `NEW_TURN` |
| new input | not made by this same call | `NEW_TURN` |
| an answer | in the past | `REANSWER` |
| any | in the past | `FORK` |
| any | another run of this process is working from it | `CONFLICT` |
| an answer | another run has taken the question | `CONFLICT` |
| names it, and is no answer | the newest, and not an edit or a fork | `FORK` |
| any | the newest | `RESUME` |

A call does not count as naming the newest checkpoint if its step has waits or at-most-once work.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal, NamedTuple


class Start(Enum):
    """The ways in which a call can start."""

    NOT_FOUND = auto()  # Raise `CheckpointNotFoundError`.
    CONFLICT = auto()  # Raise `ThreadConflictError`.
    NEW_TURN = auto()  # Drop any unfinished tasks, and write the input.
    RESUME = auto()  # Run the checkpoint's unfinished tasks.
    FORK = auto()  # Copy the checkpoint, and run all its tasks again from the copy.
    REANSWER = auto()  # Copy the checkpoint as it was while paused, and answer it again.


class Call(NamedTuple):
    """What the caller asks for. `"continue"` is `None`, or a `Command` that has no answer."""

    kind: Literal["input", "continue", "answer"]
    names_checkpoint: bool = False


class Stored(NamedTuple):
    """What is known of the checkpoint that the call loaded.

    Attributes:
        is_empty: Nothing was ever written to it.
        is_past: It is not the newest of its namespace.
        is_edit: `update_state` or a fork made it, so it is a new branch already.
        is_own: This same call made it, and is being repeated after a crash, pause or retry.
        is_taken: A live run of this process is working from it.
        is_answered: A run that is live or dead has taken the question that this answer is for.
    """

    is_empty: bool = False
    is_past: bool = False
    is_edit: bool = False
    is_own: bool = False
    is_taken: bool = False
    is_answered: bool = False


def decide(stored: Stored | None, call: Call) -> Start:
    """Return how `call` starts, as the table above says."""
    is_answer = call.kind == "answer"
    if stored is None:
        return Start.NOT_FOUND if call.names_checkpoint or is_answer else Start.NEW_TURN
    if (stored.is_empty and not is_answer) or (call.kind == "input" and not stored.is_own):
        return Start.NEW_TURN
    if stored.is_past:
        return Start.REANSWER if is_answer else Start.FORK
    if stored.is_taken or (is_answer and stored.is_answered):
        return Start.CONFLICT
    is_replay = call.names_checkpoint and not is_answer and not stored.is_edit
    return Start.FORK if is_replay else Start.RESUME
