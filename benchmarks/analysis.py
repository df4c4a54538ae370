"""Whether the analysis tools grow linearly: `python -m benchmarks.analysis`.

Each line compares the processor time for a large job with that for a tenth of it. The two are
measured in turn, and the best of a few rounds counts. Linear growth gives 10, and quadratic 100.
Under `timeit` the garbage collector is off: only the large job would pay for a full pass.
"""

import operator
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from time import process_time
from timeit import timeit
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage

from benchmarks.table import Table, milliseconds
from stepgraph.analysis import blame, check, record, replay
from stepgraph.checkpoint import Saver, open_saver
from stepgraph.graph import END, START, StateGraph

NODES, STEPS = 1_000, 10_000
ROUNDS = 3
LIMIT = 15.0

Job = Callable[[], bool]  # It tells whether its result is right.

HEAD = """\
import operator
from typing import Annotated, TypedDict
from stepgraph.graph import END, START, StateGraph

class State(TypedDict):
    log: Annotated[list, operator.add]
    total: int

builder = StateGraph(State).add_edge(START, "fork0")
"""
NODE = """
@builder.add_node
def {name}(state):
    return {{"log": [state["total"]]}}
"""
# A fork, a join that waits, and a router that may loop. One block's `extra` runs `close` twice.
BLOCK = """
builder.add_edge("fork{n}", "left{n}").add_edge("fork{n}", "right{n}")
builder.add_edge("right{n}", "far{n}")
builder.add_edge(["left{n}", "far{n}"], "close{n}"){extra}
builder.add_conditional_edges("close{n}", lambda s: "fork{n}" if s["total"] else {following})
"""


def checking(folder: Path, nodes: int) -> Job:
    """Check a program in which each node has its own function."""
    parts, blocks = [HEAD], nodes // 5
    for n in range(blocks):
        parts += [
            NODE.format(name=f"{role}{n}") for role in ("fork", "left", "right", "far", "close")
        ]
        following = f'"fork{n + 1}"' if n + 1 < blocks else "END"
        extra = '.add_edge("left7", "close7")' if n == 7 else ""
        parts.append(BLOCK.format(n=n, following=following, extra=extra))
    file = folder / f"graph{nodes}.py"
    file.write_text("".join(parts))
    graph = runpy.run_path(str(file))["builder"].compile()
    return lambda: [(f.kind, f.nodes[0]) for f in check(graph)] == [("join-runs-twice", "close7")]


class Log(TypedDict):
    count: int
    log: Annotated[list[Any], operator.add]


def loop(steps: int, item: Callable[[int], list[Any]]) -> Any:
    def add(state: Log) -> dict[str, Any]:
        return {"count": state["count"] + 1, "log": item(state["count"] + 1)}

    builder = StateGraph(Log).add_node(add).add_edge(START, "add")
    return builder.add_conditional_edges("add", lambda s: "add" if s["count"] < steps else END)


def run(builder: Any, saver: Saver, thread_id: str) -> None:
    config = {"configurable": {"thread_id": thread_id}, "recursion_limit": 2 * STEPS}
    builder.compile(saver).invoke({"count": 0}, config)


def blaming(saver: Saver, steps: int) -> Job:
    """Blame a list that gained a text in each step."""
    run(loop(steps, lambda count: [f"entry {count} " * 12]), saver, thread := f"blame{steps}")
    return lambda: (
        [by.step for by in blame(saver, thread)["log"].items or ()] == [*range(1, steps + 1)]
    )


def replaying(saver: Saver, steps: int) -> Job:
    """Record and replay a loop whose state stays small, as a step's own cost grows with it."""
    builder = loop(steps, lambda count: [AIMessage("Begun.")] if count == 1 else [])
    run(builder, saver, thread := f"replay{steps}")
    return lambda: replay(builder.compile(), record(saver, thread)).matched == steps + 1


def jobs(folder: Path, saver: Saver) -> Iterator[tuple[str, Job, Job]]:
    yield f"check, {NODES:,} nodes", checking(folder, NODES // 10), checking(folder, NODES)
    yield f"blame, {STEPS:,} steps", blaming(saver, STEPS // 10), blaming(saver, STEPS)
    yield (
        f"record and replay, {STEPS:,} steps",
        replaying(saver, STEPS // 10),
        replaying(saver, STEPS),
    )


def timed(job: Job) -> tuple[float, bool]:
    results = []
    return timeit(lambda: results.append(job()), timer=process_time, number=1), results[0]


def main() -> int:
    table = Table("Analysis", "A tenth", "The whole", "Ratio", "Target")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        saver = stack.enter_context(open_saver(str(folder / "threads.db")))
        for name, *pair in jobs(folder, saver):
            rounds = [[timed(job) for job in pair] for _ in range(ROUNDS)]
            small, large = (min(each[side][0] for each in rounds) for side in (0, 1))
            assert all(result for each in rounds for _, result in each), f"{name}: wrong result"
            table.add(name, *map(milliseconds, (small, large)), figure=large / small, at_most=LIMIT)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
