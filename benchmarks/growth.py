"""What ten times the work costs stepgraph, for each unit of work."""

import sys
import tracemalloc
from collections.abc import Callable
from statistics import median
from typing import TypedDict

from benchmarks.table import Table
from benchmarks.trials import Cost, engine, rounds
from stepgraph.graph import END, START, StateGraph

SECONDS = 4


def _growth(measure: Callable[..., Cost], name: str, size: int) -> float:
    """Divide the time of a workload at ten times `size` by its time at `size`."""
    sides = rounds(lambda: [measure(name, None, n).seconds for n in (size, 10 * size)], SECONDS)
    return median(large / small for small, large in zip(*sides, strict=True))


def _peak_memory(steps: int) -> int:
    class Counter(TypedDict):
        count: int

    builder = StateGraph(Counter).add_edge(START, "work")
    builder.add_node("work", lambda state: {"count": state["count"] + 1})
    builder.add_conditional_edges("work", lambda state: "work" if state["count"] < steps else END)
    graph = builder.compile()
    graph.invoke({"count": steps - 1})
    tracemalloc.start()
    try:
        assert graph.invoke({"count": 0}, {"recursion_limit": 2 * steps}) == {"count": steps}
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main() -> int:
    with engine("stepgraph") as measure:
        chat = [measure("agents.sqlite_chat", None, turns).bytes for turns in (100, 1000)]
        lines = [
            ("time a step, 2,000 to 20,000 steps", _growth(measure, "flow.loop", 2000) / 10, 1.3),
            ("the same, in memory", _growth(measure, "flow.memory_loop", 2000) / 10, 1.3),
            ("time a Send, 1,000 to 10,000 Sends", _growth(measure, "flow.sends", 1000) / 10, 1.3),
            (
                "time a step, 100 to 1,000 idle nodes",
                _growth(measure, "flow.loop_beside_idle_nodes", 100),
                1.3,
            ),
            ("bytes on disk, 100 to 1,000 chat turns", chat[1] / chat[0], 12),
        ]
    memory = _peak_memory(100_000) / _peak_memory(1000)
    lines.append(("peak memory, 1,000 to 100,000 steps", memory, 1.1))
    table = Table("As the work grows", "Ratio", "Target")
    for title, growth, limit in lines:
        table.add(title, figure=growth, at_most=limit)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
