"""The server as the official SDK sees it: `python -m benchmarks server`.

Client and server are on this machine, and every commit is synced to disk. Each result is checked.
"""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.table import Table
from tests import services
from tests.server.harness import Server, metric, together, until

GRAPHS = "graphs.py:echo", "graphs.py:gate", "graphs.py:steps"
CALLS, CLIENTS, STREAMS = 300, 20, 500
WINDOW_SECONDS = 8
SLEEPS, SLEEP_SECONDS, JOBS = 60, 1, 5

Call = Callable[[], Awaitable[None]]


@asynccontextmanager
async def clients(server: Server, count: int) -> AsyncIterator[list[Any]]:
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(server.async_client()) for _ in range(count)]


async def shout(client: Any, thread: str | None) -> None:
    output = await client.runs.wait(thread, "echo", input={"text": "hi"})
    assert output["out"] == "HI", output


async def sleep(client: Any) -> None:
    given = {"tag": "a", "steps": 1, "i": 0, "delay": SLEEP_SECONDS}
    output = await client.runs.wait(None, "steps", input=given)
    assert output["log"] == ["a0"], output


async def trivial_call(client: Any, on_thread: bool) -> Call:
    thread = (await client.threads.create())["thread_id"] if on_thread else None
    return partial(shout, client, thread)


async def median_ms(server: Server, on_thread: bool) -> float:
    async with clients(server, 1) as [client]:
        call, times = await trivial_call(client, on_thread), []
        for _ in range(CALLS):
            started = perf_counter()
            await call()
            times.append(perf_counter() - started)
    return median(times) * 1000


async def per_second(calls: list[Call]) -> float:
    """Repeat each call as fast as it returns, and count those that end inside a window."""
    opens = perf_counter() + 2
    closes, count = opens + WINDOW_SECONDS, 0

    async def repeat(call: Call) -> None:
        nonlocal count
        while perf_counter() < closes:
            await call()
            count += opens <= perf_counter() < closes

    await asyncio.gather(*map(repeat, calls))
    return count / WINDOW_SECONDS


async def trivial_per_second(server: Server, on_thread: bool) -> float:
    async with clients(server, CLIENTS) as many:
        return await per_second([await trivial_call(each, on_thread) for each in many])


async def streams_served(server: Server) -> int:
    """Count the streams that get their own output after all were open at once."""

    async def follow(client: Any, text: str) -> bool:
        parts = [part async for part in client.runs.stream(None, "gate", input={"text": text})]
        return bool(parts[-2].data["out"] == text and parts[-1].event == "end")

    async with clients(server, CLIENTS) as many:
        following = asyncio.gather(*(follow(many[n % CLIENTS], str(n)) for n in range(STREAMS)))
        with server.http() as http:
            await asyncio.to_thread(
                until, lambda: metric(http, "stepgraph_streams_open") == STREAMS
            )
        await follow(many[0], "open")
        return sum(await following)


async def sleeping_per_second(server: Server) -> float:
    async def take_from(work: Iterator[int], client: Any) -> None:
        for _ in work:
            await sleep(client)

    async with clients(server, CLIENTS) as many:
        await asyncio.gather(*map(sleep, many))  # Opens the connections.
        work, started = iter(range(SLEEPS)), perf_counter()
        await asyncio.gather(*(take_from(work, each) for each in many))
        return SLEEPS / (perf_counter() - started)


def on_sqlite(table: Table) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("serve", *GRAPHS, "--db", Path(folder, "bench.db")) as server,
    ):
        for on_thread, kind in (False, "stateless"), (True, "on a thread"):
            latency = asyncio.run(median_ms(server, on_thread))
            table.add(f"trivial `runs.wait`, {kind}: median ms", figure=latency, at_most=40)
            rate = asyncio.run(trivial_per_second(server, on_thread))
            table.add(f"the same from {CLIENTS} clients: runs/s", figure=rate, at_least=150)
        served = asyncio.run(streams_served(server))
        table.add("open streams served", figure=served, at_least=STREAMS)


def on_postgres(postgres: services.Postgres, table: Table) -> None:
    with postgres, postgres.database() as url, ExitStack() as stack:
        rates, api = [], Server("serve", *GRAPHS, "--db", url, "--jobs", 0)
        together(stack, api)
        for _ in range(2):
            together(stack, Server("worker", *GRAPHS, "--db", url, "--jobs", JOBS))
            rates.append(asyncio.run(sleeping_per_second(api)))
    what = "runs that two workers finish, divided by one's"
    table.add(what, figure=rates[1] / rates[0], at_least=1.8)


def main() -> int:
    table = Table("Server", "Result", "Target")
    on_sqlite(table)
    try:
        on_postgres(services.Postgres(fsync=True), table)
    except services.MissingProgram as error:
        print(f"Workers were not measured: {error}", file=sys.stderr)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
