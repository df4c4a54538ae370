"""The loop beside other graph libraries, and the chat beside LangGraph's `DeltaChannel`."""

import sys
from statistics import median

from benchmarks.table import Table, megabytes, milliseconds
from benchmarks.trials import engine, rounds

SECONDS = 6
# In each group, the first line is stepgraph's, to which the others are compared.
GROUPS = (
    (
        ("loop: stepgraph", "stepgraph", "flow.loop"),
        ("loop: Burr", "langgraph", "others.burr_loop"),
        ("loop: pydantic-graph", "langgraph", "others.pydantic_graph_loop"),
        ("loop: LangGraph", "langgraph", "flow.loop"),
    ),
    (
        ("chat: stepgraph", "stepgraph", "agents.sqlite_chat"),
        ("chat: LangGraph with DeltaChannel", "langgraph", "agents.delta_chat"),
        ("chat: LangGraph", "langgraph", "agents.sqlite_chat"),
    ),
)


def main() -> int:
    table = Table("Workload and library", "Time", "On disk", "Ratio")
    with engine("stepgraph") as ours, engine("langgraph") as theirs:
        measures = {"stepgraph": ours, "langgraph": theirs}
        for group in GROUPS:
            sides = rounds(lambda group=group: [measures[by](of) for _, by, of in group], SECONDS)
            times = [median(cost.seconds for cost in side) for side in sides]
            for (title, *_), seconds, side in zip(group, times, sides, strict=True):
                size = megabytes(side[0].bytes) if side[0].bytes else "none"
                table.add(title, milliseconds(seconds), size, figure=seconds / times[0])
    return 0


if __name__ == "__main__":
    sys.exit(main())
