"""The table of how a call starts."""

import pytest

from stepgraph.engine.decision import Call, Start, Stored, decide

INPUT, CONTINUE, ANSWER = Call("input"), Call("continue"), Call("answer")
INPUT_AT, CONTINUE_AT, ANSWER_AT = (Call(kind, True) for kind in ("input", "continue", "answer"))
CALLS = (INPUT, CONTINUE, ANSWER, INPUT_AT, CONTINUE_AT, ANSWER_AT)

# One row for each kind of checkpoint, and one column for each of `CALLS`. A call that names no
# checkpoint never loads a past one.
TABLE = {
    None: "NEW_TURN NEW_TURN NOT_FOUND NOT_FOUND NOT_FOUND NOT_FOUND",
    Stored(is_empty=True): "NEW_TURN NEW_TURN RESUME NEW_TURN NEW_TURN RESUME",
    Stored(): "NEW_TURN RESUME RESUME NEW_TURN FORK RESUME",
    Stored(is_edit=True): "NEW_TURN RESUME RESUME NEW_TURN RESUME RESUME",
    Stored(is_own=True): "RESUME RESUME RESUME FORK FORK RESUME",
    Stored(is_taken=True): "NEW_TURN CONFLICT CONFLICT NEW_TURN CONFLICT CONFLICT",
    Stored(is_own=True, is_taken=True): "CONFLICT CONFLICT CONFLICT CONFLICT CONFLICT CONFLICT",
    Stored(is_answered=True): "NEW_TURN RESUME CONFLICT NEW_TURN FORK CONFLICT",
    Stored(is_past=True): "- - - NEW_TURN FORK REANSWER",
    Stored(is_past=True, is_edit=True): "- - - NEW_TURN FORK REANSWER",
    Stored(is_past=True, is_taken=True, is_answered=True): "- - - NEW_TURN FORK REANSWER",
}


@pytest.mark.parametrize("stored", TABLE, ids=str)
def test_how_a_call_starts(stored):
    row = zip(CALLS, TABLE[stored].split(), strict=True)
    expected = {call: Start[name] for call, name in row if name != "-"}
    assert {call: decide(stored, call) for call in expected} == expected
