"""Long chats on a saver with `immutable_messages`, compared with LangGraph and crashed.

The option shares only a list's older messages, so these cases open with a history. Some of its
messages have the names of nodes as ids, and those nodes replace them.
"""

from dataclasses import replace

from stepgraph.checkpoint.memory import InMemorySaver
from tests.differential.compare import compare
from tests.differential.crash import crash_everywhere
from tests.differential.widen import Widener

OPENING = 30


def immutable_messages(case, seed):
    if not case.saves:
        return {"cases with no saver": 1}, None
    widener = Widener(seed)
    widener.features = {"messages", "schema"}
    case = replace(widener.case(case), opening=OPENING)
    verdict = compare(case, saver=InMemorySaver(immutable_messages=True))
    report = crash_everywhere(case, "immutable")
    counts = {"cases": 1, "calls compared": verdict.calls, "crash points": report.points}
    return counts, verdict.difference or report.fault
