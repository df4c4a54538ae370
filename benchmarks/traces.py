"""What OpenTelemetry adds to a step: `python -m benchmarks traces`.

It counts the interpreter's instructions, which, unlike times, show a difference of one.
"""

import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.table import Table

STEPS = 100
MODES = ("not installed", "off", "on")


def instructions(work) -> int:
    counted = 0

    def count(frame, event, argument):
        nonlocal counted
        frame.f_trace_opcodes = True
        counted += event == "opcode"
        return count

    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(None)
    return counted


def measure(mode: str) -> tuple[float, float]:
    """Return the instructions of a step of a loop, and those of the rest of its run."""
    gc.disable()
    if mode == "not installed":
        sys.modules["opentelemetry"] = None  # Importing it then fails.
    else:
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        if mode == "on":
            trace.set_tracer_provider(TracerProvider())
    from stepgraph.graph import END, START, StateGraph

    builder = StateGraph(int).add_node("down", lambda left: left - 1).add_edge(START, "down")
    graph = builder.add_conditional_edges("down", lambda left: "down" if left else END).compile()

    def run(steps: int) -> None:
        assert graph.invoke(steps, {"recursion_limit": steps + 1}) == 0

    _, short, long = (instructions(lambda n=n: run(n)) for n in (1, STEPS, 2 * STEPS))
    return (long - short) / STEPS, 2 * short - long


def main() -> int:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        costs = dict(zip(MODES, processes.map(measure, MODES), strict=True))
    table = Table("OpenTelemetry", "A run", "Each step", "Step ratio", "Target")
    for mode, (step, rest) in costs.items():
        ratio, target = step / costs["not installed"][0], 1 if mode == "off" else None
        table.add(mode, f"{rest:,.0f}", f"{step:,.0f}", figure=ratio, at_most=target)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
