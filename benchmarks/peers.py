"""The loop beside other graph libraries, and the chat beside LangGraph's `DeltaChannel`."""

import sys
from statistics import median

from benchmarks.trials import engine

ROUNDS = 5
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
    with engine("stepgraph") as ours, engine("langgraph") as theirs:
        measures = {"stepgraph": ours, "langgraph": theirs}
        for group in GROUPS:
            rounds = [[measures[by](name) for _, by, name in group] for _ in range(ROUNDS + 1)]
            sides = list(zip(*rounds[1:], strict=True))
            times = [median(cost.seconds for cost in side) for side in sides]
            for (title, *_), seconds, side in zip(group, times, sides, strict=True):
                size = f"{side[0].bytes / 1e6:>8.2f} MB" if side[0].bytes else ""
                print(f"{title:<46}{seconds * 1e3:>10.1f} ms{seconds / times[0]:>8.1f}×{size}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
