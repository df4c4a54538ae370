"""LangGraph's cost divided by stepgraph's, workload by workload.

`python -m benchmarks.ratios --help` shows how to run only some, or to draw the chart.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psycopg

from benchmarks import chart
from benchmarks.table import Table, megabytes, milliseconds
from benchmarks.trials import Cost, engine, rounds
from tests import services


class Workload(NamedTuple):
    name: str
    title: str
    time_target: float
    bytes_target: float | None = None


WORKLOADS = (
    Workload("flow.loop", "2,000-step loop with a router", 25),
    Workload("flow.async_loop", "the same under ainvoke, sync router", 15),
    Workload("flow.async_router", "the same under ainvoke, async router", 15),
    Workload("flow.short_calls", "300 calls of a three-node chain", 15),
    Workload("flow.long_chain", "build and run a 500-node chain", 10),
    Workload("flow.sends", "1,000 Sends to an async node", 10),
    Workload("flow.memory_loop", "1,000-step loop, in memory", 12),
    Workload("flow.subgraphs", "60 subgraphs in a row, in memory", 12),
    Workload("agents.tool_agent", "100 tool calls through ToolNode, in memory", 8),
    Workload("flow.sqlite_loop", "300-step loop, SQLite", 2),
    Workload("agents.sqlite_chat", "200-turn chat, SQLite", 6, 80),
    Workload("flow.postgres_loop", "300-step loop, Postgres", 2),
    Workload("agents.postgres_chat", "200-turn chat, Postgres", 4, 30),
    Workload("flow.wide_model", "50-key pydantic state, in memory", 1),
    Workload("agents.carried_document", "1 MB document through 100 steps, SQLite", 1),
    Workload("agents.streamed_tokens", "10,000 streamed tokens", 1),
    Workload("agents.langchain_agent", "create_agent, 50 tool calls, in memory", 1),
    Workload("agents.concurrent_chats", "200 chats at once under ainvoke, SQLite", 1),
    Workload("flow.long_history", "read 1,000 checkpoints, SQLite", 1),
)
_TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


class Line(NamedTuple):
    title: str
    theirs: float
    ours: float
    shown: Callable[[float], str]
    target: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def _cost(measure: Callable[..., Cost], name: str, postgres: services.Postgres | None) -> Cost:
    if postgres is None:
        return measure(name)
    with postgres.database() as url:
        cost = measure(name, url)
        with psycopg.connect(url) as connection:
            return cost._replace(bytes=int(connection.execute(_TABLE_BYTES).fetchone()[0]))


def _costs(engines: list[Callable[..., Cost]], *workload: Any) -> list[Cost]:
    return [_cost(measure, *workload) for measure in engines]


def compare(workloads: Sequence[Workload], seconds: float, clock: str) -> Iterator[Line]:
    """Run each workload on the two engines in turn, for about `seconds`, and give the medians."""
    with ExitStack() as stack:
        engines = [stack.enter_context(engine(name)) for name in ("langgraph", "stepgraph")]
        postgres = None
        for name, title, time_target, bytes_target in workloads:
            needs_postgres = "postgres" in name
            if needs_postgres and postgres is None:
                try:
                    postgres = stack.enter_context(services.Postgres(fsync=True))
                except services.MissingProgram as error:
                    print(f"{title}: skipped, as {error}", file=sys.stderr)
                    continue
            server = postgres if needs_postgres else None
            sides = rounds(partial(_costs, engines, name, server), seconds)
            times = [median(getattr(cost, clock) for cost in side) for side in sides]
            yield Line(title, *times, milliseconds, time_target)
            if bytes_target is not None:
                sizes = [median(cost.bytes for cost in side) for side in sides]
                yield Line(f"{title}: bytes", *sizes, megabytes, bytes_target)


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run the workloads whose names end so")
    parser.add_argument("--seconds", type=float, default=4, help="to spend on each workload")
    parser.add_argument("--processor", action="store_true", help="processor time, not wall clock")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args(argv)
    chosen = [each for each in WORKLOADS if each.name.endswith(tuple(options.names or [""]))]
    if not chosen:
        parser.error(f"the workloads are {', '.join(each.name for each in WORKLOADS)}")
    clock = "processor_seconds" if options.processor else "seconds"
    table, lines = Table("Workload", "LangGraph", "stepgraph", "Ratio", "Target"), []
    for line in compare(chosen, options.seconds, clock):
        costs = map(line.shown, (line.theirs, line.ours))
        table.add(line.title, *costs, figure=line.ratio, at_least=line.target)
        lines.append(line)
    if options.chart:
        options.chart.write_text(chart.bars([(line.title, line.ratio) for line in lines]), "utf-8")
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
